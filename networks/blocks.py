"""The blocks that detectors are made of.

Each is built from ready layers and keeps no channel count of its own, so pruning a layer needs no change to the block
around it. Most named YOLO blocks are a few of these nested: see `checkpoints/stock_blocks.py`.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ConvUnit(nn.Module):
    """Convolution, normalisation, activation."""

    def __init__(self, conv: nn.Conv2d, norm: nn.Module | None = None, act: nn.Module | None = None) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.Identity() if norm is None else norm
        self.act = nn.Identity() if act is None else act

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.norm(self.conv(x)))


class Residual(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class Concat(nn.Module):
    """Joins maps along their channels."""

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(maps), 1)


class Add(nn.Module):
    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return sum(maps[1:], maps[0])


class GatedAdd(nn.Module):
    """Adds maps, each after the first with a learned weight between 0 and 2."""

    def __init__(self, logits: Tensor) -> None:
        super().__init__()
        self.logits = nn.Parameter(logits)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        weights = 2 * self.logits.sigmoid()
        return sum((x * weights[index] for index, x in enumerate(maps[1:])), maps[0])


class Branches(nn.Module):
    """Gives one input to every branch, and joins what they return."""

    def __init__(self, join: nn.Module, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.join = join

    def forward(self, x: Tensor) -> Tensor:
        return self.join([branch(x) for branch in self.branches])


class ParallelConvs(Branches):
    """A sum of linear branches, which trains as several convolutions and is deployed as one."""

    def __init__(self, *branches: ConvUnit | nn.BatchNorm2d) -> None:
        super().__init__(Add(), *branches)


class Cascade(nn.Module):
    """Runs stages one after another, and concatenates the input with the output of each."""

    def __init__(self, *stages: nn.Module) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)

    def taps(self, x: Tensor) -> list[Tensor]:
        maps = [x]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(self.taps(x), 1)


class C2f(nn.Module):
    """YOLOv8's stage, with two input convolutions: one that is cut in half could not be pruned."""

    def __init__(self, bypass: nn.Module, entry: nn.Module, units: Sequence[nn.Module], output: nn.Module) -> None:
        super().__init__()
        self.bypass = bypass
        self.entry = entry
        self.units = Cascade(*units)
        self.output = output

    def forward(self, x: Tensor) -> Tensor:
        return self.output(torch.cat([self.bypass(x), *self.units.taps(self.entry(x))], 1))


class SpaceToDepth(nn.Module):
    """Stacks the pixels of each square as channels, in the order of their (row, column) `offsets`."""

    def __init__(self, offsets: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.offsets = tuple(offsets)

    def forward(self, x: Tensor) -> Tensor:
        side = max(row for row, _ in self.offsets) + 1
        return torch.cat([x[:, :, row::side, column::side] for row, column in self.offsets], 1)


class DepthToSpace(nn.Module):
    """Spreads equal runs of channels over the pixels of a square, row by row."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        squares = x.reshape(batch, self.side, self.side, -1, height, width).permute(0, 3, 4, 1, 5, 2)
        return squares.reshape(batch, -1, height * self.side, width * self.side)


class PartialResidual(nn.Module):
    """Adds the input to the first output channels only. These have their own layer: a slice could not be pruned."""

    def __init__(self, body: nn.Module, first: nn.Module, rest: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.first = first
        self.rest = rest

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.body(x)
        return torch.cat([self.first(hidden) + x, self.rest(hidden)], 1)


class Fork(nn.Module):
    """Keeps its branches' maps apart, as a list."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [branch(x) for branch in self.branches]


class PartialConv(nn.Module):
    """FasterNet's residual block, on a map that is kept in two parts. Only the first passes through `spatial`."""

    def __init__(self, spatial: nn.Module, body: nn.Module) -> None:
        super().__init__()
        self.spatial = spatial
        self.body = body

    def forward(self, parts: Sequence[Tensor]) -> list[Tensor]:
        changes = self.body(torch.cat([self.spatial(parts[0]), parts[1]], 1))
        return [part + change for part, change in zip(parts, changes, strict=True)]


class PickAndAdd(nn.Module):
    """YOLOv9's fusion: takes one map from each list, brings it to the size of the last input, and adds them all."""

    def __init__(self, picks: Sequence[int]) -> None:
        super().__init__()
        self.picks = tuple(picks)

    def forward(self, inputs: Sequence[Any]) -> Tensor:
        *lists, x = inputs
        return sum((F.interpolate(maps[pick], x.shape[2:]) for maps, pick in zip(lists, self.picks, strict=True)), x)


class Grey(nn.Module):
    """Gives an RGB picture to a network that was trained on one channel."""

    def forward(self, images: Tensor) -> Tensor:
        red, green, blue = images.split(1, 1)
        return 0.299 * red + 0.587 * green + 0.114 * blue  # as OpenCV reads a photo in grey
