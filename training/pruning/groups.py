"""Channels that must leave a network together, and how to silence or remove them."""

import copy
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeGuard

import torch
import torch_pruning as tp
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
        transposed = isinstance(network.get_submodule(self.layer), nn.ConvTranspose2d)
        return values.transpose(0, 1) if (self.side == "in") != transposed else values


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
        _remover(layer, side)(layer, indices)
    return network


def is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels == layer.out_channels > 1


def is_dense(layer: nn.Module) -> TypeGuard[Convolution]:
    """Whether it is a convolution in which every output reads every input."""
    return isinstance(layer, Convolution) and layer.groups == 1


def _remover(layer: nn.Module, side: Side) -> Callable[[Any, list[int]], Any]:
    if isinstance(layer, Select):
        return _renumber
    if isinstance(layer, nn.BatchNorm2d):
        return tp.prune_batchnorm_out_channels
    if is_depthwise(layer):
        return tp.prune_depthwise_conv_out_channels
    return tp.prune_conv_in_channels if side == "in" else tp.prune_conv_out_channels


def _renumber(layer: Select, dropped: list[int]) -> None:
    gone = sorted(dropped)
    layer.channels = tuple(old - bisect_left(gone, old) for old in layer.channels if old not in gone)
