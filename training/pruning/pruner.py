"""Prunes a checkpoint: to a FLOPs ratio as the papers do, or by where its time goes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fruitjet.core.errors import FruitjetError, ModelError
from fruitjet.core.progress import Progress, no_progress
from fruitjet.evaluation.datasets import Dataset
from fruitjet.networks.checkpoint import Checkpoint
from fruitjet.networks.network import Network
from fruitjet.training.pruning.costs import CostModel
from fruitjet.training.pruning.groups import Convolution, Group, Kept, dropped_indices, narrowed, silenced
from fruitjet.training.pruning.photos import labelled_photos, unlabelled_photos
from fruitjet.training.pruning.planning import Planner, everything, widths_of
from fruitjet.training.pruning.refitting import Refitter
from fruitjet.training.pruning.scores import GRADIENT_METHODS, METHODS, channel_scores
from fruitjet.training.pruning.sensitivity import channel_losses
from fruitjet.training.pruning.tracing import find_groups, removes_rightly
from fruitjet.training.splits import load_splits

_GRADIENT_ROUNDS = 4  # gradients go stale as channels leave
# ONNX Runtime's convolutions work in blocks of 16 channels, or of 8, which 16 also suits, as it does tensor cores.
# A part of a block takes the time of a whole one, and costs a change of layout at each concatenation.
_BLOCK = 16
_OUTPUT_FLOPS = 30  # what a value's activation and copying take, in FLOPs of a convolution: early layers write most


class LayerWidth(NamedTuple):
    name: str
    before: int
    after: int


@dataclass(frozen=True)
class Pruned:
    checkpoint: Checkpoint
    gflops_before: float  # at 640x640
    gflops_after: float
    layers: tuple[LayerWidth, ...]  # each convolution's output channels
    left_whole: tuple[str, ...]  # the convolutions before the outputs that could not be narrowed safely

    @property
    def ratio(self) -> float:
        return self.gflops_before / self.gflops_after

    @property
    def whole_note(self) -> str:
        names = ", ".join(self.left_whole)
        return names and f"These layers cannot be pruned safely, and keep all their output channels: {names}"


def prune(
    checkpoint: Checkpoint,
    data: Path | None = None,
    *,
    method: str = "lamp",
    ratio: float,
    align: int = 8,
    refit: bool = False,
    size: int | None = None,
    progress: Progress = no_progress,
) -> Pruned:
    """A copy with at most 1 / `ratio` of the FLOPs. Each layer that is cut keeps a multiple of `align` channels.

    Taylor, Hessian and `refit` look at training photos from `data`, at a long side of `size`.
    """
    if method not in METHODS:
        raise FruitjetError(f"The method must be one of {', '.join(METHODS)}, not {method}.")
    if data is None and (refit or method in GRADIENT_METHODS):
        raise FruitjetError(f"{'Refitting' if refit else f'The {method} method'} needs photos. Give DATA.")
    network = checkpoint.trainable
    progress("Tracing channels", 0, 0)
    groups = find_groups(network)
    planner = Planner(groups, CostModel(network, groups), align)
    if not 1 < ratio <= planner.highest_ratio:
        raise FruitjetError(
            f"The ratio must be above 1 and at most {math.floor(100 * planner.highest_ratio) / 100}, not {ratio:g}: "
            f"this network can go no further in multiples of {align} channels."
        )
    photos = labelled_photos(checkpoint, data, size) if data and method in GRADIENT_METHODS else []
    rounds = _GRADIENT_ROUNDS if photos else 1
    kept = everything(groups)
    for done in range(rounds):
        progress("Ranking channels", done, rounds)
        scores = channel_scores(silenced(network, groups, kept), groups, kept, method, photos)
        kept = planner.drop_weakest(kept, scores, ratio ** ((done + 1) / rounds))
    refitter = None
    if data and refit:
        progress("Refitting", 0, 0)
        refitter = Refitter(network, unlabelled_photos(checkpoint, load_splits(data).train, size))
    return _cut(checkpoint, groups, kept, refitter)


class TimePruner:
    """Removes the channels that change the detections least for the time that they take, and refits the rest."""

    def __init__(self, checkpoint: Checkpoint, photos: Dataset, size: int) -> None:
        network = checkpoint.trainable
        self._checkpoint = checkpoint
        self._groups = find_groups(network)
        self._planner = Planner(self._groups, CostModel(network, self._groups, _OUTPUT_FLOPS), _BLOCK, by_saving=True)
        self._refitter = Refitter(network, unlabelled_photos(checkpoint, photos, size))
        self._losses = [channel_losses(group, self._refitter.readings) for group in self._groups]
        self.highest_ratio = self._planner.highest_ratio

    def prune(self, ratio: float) -> Pruned:
        """`ratio` is the estimated gain in the speed of the layers. Only a measurement gives the true one."""
        kept = self._planner.drop_weakest(everything(self._groups), self._losses, ratio)
        return _cut(self._checkpoint, self._groups, kept, self._refitter)


def _cut(checkpoint: Checkpoint, groups: Sequence[Group], kept: Kept, refitter: Refitter | None) -> Pruned:
    network = checkpoint.trainable
    if not removes_rightly(network, groups, kept):
        raise ModelError("This network ties channels in a way that pruning would break. Prune it with its own tools.")
    pruned = narrowed(network, groups, kept)
    if refitter:
        refitter.refit(pruned, dropped_indices(groups, kept))
    flops = CostModel(network, groups)
    before, after = (float(flops(widths_of(channels))) for channels in (everything(groups), kept))
    layers = tuple(
        LayerWidth(network.label(name), old.out_channels, new.out_channels)
        for (name, old), new in zip(network.named_modules(), pruned.modules(), strict=True)
        if isinstance(old, Convolution) and isinstance(new, Convolution)
    )
    return Pruned(replace(checkpoint, network=pruned, accuracy=None), before, after, layers, _whole(network, groups))


def _whole(network: Network, groups: Sequence[Group]) -> tuple[str, ...]:
    free = {network.get_submodule(part.layer) for group in groups for part in group.slices if part.side == "out"}
    free.update(*network.head.output_convs())
    layers = ((name, layer) for name, layer in network.named_modules() if isinstance(layer, Convolution))
    labels = (network.label(name) for name, layer in layers if layer not in free and layer.out_channels > 1)
    return tuple(dict.fromkeys(labels))
