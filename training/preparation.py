"""From what the user names to a network that is ready to train."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fruitjet.core.errors import ModelError
from fruitjet.core.images import read_image
from fruitjet.core.letterbox import fit_shape, to_tensor
from fruitjet.evaluation.datasets import Dataset
from fruitjet.evaluation.names import are_neutral
from fruitjet.export.trainable_torch import load_trainable
from fruitjet.networks.catalogue import NAMES, build_network, is_spec
from fruitjet.networks.checkpoint import Checkpoint
from fruitjet.networks.designs.yolov8 import with_fresh_head
from fruitjet.networks.heads import AnchorHead, Level
from fruitjet.networks.network import Network
from fruitjet.networks.surgery import insert_batch_norm, with_classes
from fruitjet.runtime.bundled import locate_model
from fruitjet.training.splits import load_splits

_STAGES = 4
_MEASURED_PHOTOS = 16


class Outputs(NamedTuple):
    raw: list[Level]
    stages: list[Tensor]  # the backbone's last map at each of its coarsest strides


class Tapped(nn.Module):
    """Gives what losses need from `forward`, which is where mixed precision and gradient sharing attach."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Outputs:
        maps: list[Tensor] = []
        hooks = [layer.register_forward_hook(lambda _, __, x: maps.append(x)) for layer in self.network.layers]
        try:
            raw = self.network.raw(images)
        finally:
            for hook in hooks:
                hook.remove()
        pictures = [maps[layer] for layer in self.network.feature_layers(maps)]
        return Outputs([tuple(x.float() for x in level) for level in raw], _stage_ends(pictures))


def _stage_ends(maps: Sequence[Tensor]) -> list[Tensor]:
    """The backbone ends where the maps start to grow again."""
    ends = []
    for x, following in pairwise(maps):
        if following.shape[3] != x.shape[3]:
            ends.append(x)
        if following.shape[3] > x.shape[3]:
            break
    return ends[-_STAGES:]


def starting_point(network: str, data: Path, seed: int = 0, code: Path | None = None) -> Checkpoint:
    """`network` is a model's path, or a name such as "melon:width=0.25", which gets seeded random weights."""
    if not is_spec(network):
        return _from_file(locate_model(Path(network)), code)
    names = load_splits(data).train.names
    torch.manual_seed(seed)
    built = build_network(network, len(names)).eval()
    return Checkpoint(built, max(built.head.strides), len(names), names, None, origin=network)


def _from_file(path: Path, code: Path | None) -> Checkpoint:
    if not path.is_file():
        raise ModelError(
            f"{path} is neither a checkpoint nor a network's name. The names are {', '.join(NAMES)}, "
            "and strawberry for the bundled model. "
            "Give the network before the data. A checkpoint must be a file here: fruitjet downloads none."
        )
    checkpoint = load_trainable(path, code)
    return replace(checkpoint, origin=checkpoint.origin or f"the checkpoint {path.name}")


def anchor_free(checkpoint: Checkpoint, seed: int = 0) -> Checkpoint:
    """With an untrained anchor-free head in place of one that has anchors."""
    network = checkpoint.trainable
    if not isinstance(network.head, AnchorHead):
        return checkpoint
    torch.manual_seed(seed)
    return replace(checkpoint, network=with_fresh_head(network, checkpoint.classes))


def network_for(checkpoint: Checkpoint, names: Sequence[str]) -> Network:
    """A copy of the checkpoint's network that has these classes. It keeps what it knows of any of them."""
    network = copy.deepcopy(checkpoint.trainable)
    if checkpoint.names == tuple(names) or (are_neutral(checkpoint.names) and checkpoint.classes == len(names)):
        return network
    return with_classes(network, checkpoint.names or [""] * checkpoint.classes, names)


def restore_batch_norm(network: Network, dataset: Dataset, size: int, stride: int) -> None:
    """For a network whose BatchNorms were folded away, as in an ONNX file. Any other is left as it is."""
    samples = dataset.samples[:: math.ceil(len(dataset.samples) / _MEASURED_PHOTOS)]
    photos = (to_tensor(read_image(sample.image), fit_shape(sample.shape, size, stride)) for sample in samples)
    insert_batch_norm(network, map(torch.from_numpy, photos))
