"""fruitjet's own checkpoint: one safetensors file, with the network's description as JSON in its metadata."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from fruitjet.core.card import CARD_KEY
from fruitjet.core.errors import ModelError
from fruitjet.core.files import replacing
from fruitjet.core.letterbox import Shape
from fruitjet.networks.checkpoints.json_description import assemble, describe
from fruitjet.networks.network import Network

# 2 added `tile`, the graph form and area attention. A reader of format 1 would skip the first and the last unnoticed.
FORMAT_VERSION = 2
DEFAULT_SIZE = 640


@dataclass(frozen=True)
class Checkpoint:
    network: nn.Module  # FP32, in eval mode, from images to boxes and scores; a `Network` unless it runs its own code
    stride: int
    classes: int
    names: tuple[str, ...]  # as stored: may be empty
    trained_size: int | None
    # Export carries these three to the card.
    origin: str = ""  # how it was made and whom to credit, in words
    accuracy: dict[str, Any] | None = None  # of these very weights at `trained_size`: whoever changes them clears it
    tile: int | None = None  # the side of the tiles that it was trained on

    @property
    def trainable(self) -> Network:
        if not isinstance(self.network, Network):
            raise ModelError("This network runs on its own code. Load it with load_trainable to train or prune it.")
        return self.network

    @property
    def fixed_shape(self) -> Shape | None:
        """The only input that the network's layers take, if that is known."""
        side = self.network.side if isinstance(self.network, Network) else None
        return Shape(side, side) if side else None

    def input_size(self, asked: int | None = None) -> int:
        """The long side asked for, else the trained one, rounded up to the stride."""
        if self.fixed_shape and asked not in (None, self.fixed_shape.width):
            raise ModelError(f"This network runs at {self.fixed_shape} only. Leave out --size.")
        return math.ceil((asked or self.trained_size or DEFAULT_SIZE) / self.stride) * self.stride


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    record = {"format_version": FORMAT_VERSION, **vars(checkpoint), "network": describe(checkpoint.network)}
    tensors = {name: _plain(tensor) for name, tensor in checkpoint.network.state_dict().items()}
    with replacing(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, {CARD_KEY: json.dumps(record, separators=(",", ":"))}))


def read_stored(path: Path) -> Checkpoint:
    """Users' paths go through `load_checkpoint`, which also tries the network out."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            record = json.loads(file.metadata()[CARD_KEY])
            tensors = {name: _plain(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
        if record["format_version"] > FORMAT_VERSION:
            raise ModelError(
                f"{path} has format {record['format_version']}, and this fruitjet reads up to {FORMAT_VERSION}. "
                "Upgrade fruitjet."
            )
        network = assemble(record["network"], tensors).eval()
        facts = {name: record[name] for name in ("stride", "classes", "trained_size", "origin", "accuracy")}
        return Checkpoint(network, names=tuple(record["names"]), tile=record.get("tile"), **facts)
    except (safetensors.SafetensorError, AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{path} is damaged or cut short ({str(error)[:200]}). Copy it again.") from error


def _plain(tensor: Tensor) -> Tensor:
    """A copy that shares no memory with a file or another tensor."""
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
