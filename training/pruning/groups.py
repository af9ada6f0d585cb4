"""Channels that must leave a network together, and how to silence or remove them."""

import copy
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeGuard

import torch
from torch import Tensor, nn

from fruitjet.networks.graph.layers import Select
from fruitjet.networks.network import Network

Convolution = nn.Conv2d | nn.ConvTranspose2d
Side = Literal["in", "out"]
Kept = Sequence[Tensor]  # for each group, the channels that stay
Dropped = dict[tuple[str, Side], list[int]]  # for each layer and side, the indices that leave


class Slice(NamedTuple):
    """A group's share of one layer. The layer goes by name, so that a group fits any copy of its network."""

    layer: str
    side: Side
    indices: Tensor  # among the layer's inputs or outputs
    channels: Tensor  # for each of those, the group's channel that it belongs to

    def outside(self, kept: Tensor) -> Tensor:
        """The indices whose channels are not among those `kept`."""
        return self.indices[~torch.isin(self.channels, kept)]

    def weight(self, network: nn.Module) -> Tensor:
        return network.get_parameter(f"{self.layer}.weight")

    def by_channel(self, network: nn.Module, values: Tensor) -> Tensor:
        """A view of `values`, which are shaped like the layer's weight, that has this side's channels first."""
        return values.movedim(_weight_axis(network.get_submodule(self.layer), self.side), 0)


@dataclass(frozen=True, eq=False)
class Group:
    width: int
    slices: tuple[Slice, ...]
    selections: tuple[Slice, ...] = ()  # the inputs of `Select` layers, which hold channel numbers and no weights

    def total(self, network: nn.Module, measure: Callable[[Tensor], Tensor]) -> Tensor:
        """For each channel, the sum of `measure` over every weight that would leave with it."""
        parts = []
        for part in self.slices:
            values = part.by_channel(network, measure(part.weight(network)))
            sums = values.reshape(len(values), -1).sum(1)[part.indices]
            parts.append(sums.new_zeros(self.width).index_add(0, part.channels.to(sums.device), sums))
        return torch.stack(parts).sum(0)


def dropped_indices(groups: Sequence[Group], kept: Kept) -> Dropped:
    dropped: Dropped = defaultdict(list)
    for group, channels in zip(groups, kept, strict=True):
        for part in (*group.slices, *group.selections):
            dropped[part.layer, part.side] += part.outside(channels).tolist()
    return dropped


@torch.no_grad()
def silenced(network: Network, groups: Sequence[Group], kept: Kept) -> Network:
    """A copy of the same shape, in which the other channels have zero weights and so reach no layer."""
    network = copy.deepcopy(network)
    for group, channels in zip(groups, kept, strict=True):
        for part in group.slices:
            part.by_channel(network, part.weight(network))[part.outside(channels)] = 0
    return network


def narrowed(network: Network, groups: Sequence[Group], kept: Kept) -> Network:
    """A copy without the other channels."""
    network = copy.deepcopy(network)
    for (name, side), indices in dropped_indices(groups, kept).items():
        layer = network.get_submodule(name)
        if isinstance(layer, Select):
            _renumber(layer, indices)
        else:
            _remove(layer, side, indices)
    return network


def is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels == layer.out_channels > 1


def is_dense(layer: nn.Module) -> TypeGuard[Convolution]:
    """Whether it is a convolution in which every output reads every input."""
    return isinstance(layer, Convolution) and layer.groups == 1


def _weight_axis(layer: nn.Module, side: Side) -> int:
    return int((side == "in") != isinstance(layer, nn.ConvTranspose2d))


def _remove(layer: nn.Module, side: Side, dropped: list[int]) -> None:
    """Takes channels out of one side of a convolution, or out of a BatchNorm."""
    axis = _weight_axis(layer, side)
    staying = torch.tensor(sorted(set(range(layer.get_parameter("weight").shape[axis])) - set(dropped)))
    for name in ("weight", "bias", "running_mean", "running_var") if side == "out" else ("weight",):
        if (values := getattr(layer, name, None)) is not None:
            values.data = values.data.index_select(axis if name == "weight" else 0, staying.to(values.device))
    counts = ("in_channels", "out_channels", "groups") if is_depthwise(layer) else (f"{side}_channels",)
    for name in ("num_features",) if isinstance(layer, nn.BatchNorm2d) else counts:
        setattr(layer, name, len(staying))


def _renumber(layer: Select, dropped: list[int]) -> None:
    gone = sorted(dropped)
    layer.channels = tuple(old - bisect_left(gone, old) for old in layer.channels if old not in gone)
