"""Finds a network's groups, and tries each before trusting it.

Code can depend on a width in ways that following the channels does not show. Such a network would still run after
pruning, but would have lost more than the chosen channels.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fruitjet.networks.network import Network
from fruitjet.training.pruning.channels import traced_groups
from fruitjet.training.pruning.groups import Group, Kept, narrowed, silenced

_TRIAL_TOLERANCE = 1e-7  # rounding in float64 stays far below this


def find_groups(network: Network) -> list[Group]:
    """Every group that can be narrowed rightly. The layers of any other stay whole."""
    return _sound(_trial_copy(network), traced_groups(copy.deepcopy(network).cpu().eval()))


def removes_rightly(network: Network, groups: Sequence[Group], kept: Kept) -> bool:
    """Whether removing channels gives the same outputs as silencing them."""
    return _agree(_trial_copy(network), groups, kept)


def _sound(trial: Network, groups: list[Group]) -> list[Group]:
    """Tries them all at once, and halves the list only where that fails."""
    generator = torch.Generator().manual_seed(0)
    shuffled = (torch.randperm(group.width, generator=generator) for group in groups)
    # Unequal cuts, or two halves that must stay equal would pass.
    kept = [order[: max(2, len(order) - 1 - index % 5)] for index, order in enumerate(shuffled)]
    if _agree(trial, groups, kept):
        return groups
    half = len(groups) // 2
    return _sound(trial, groups[:half]) + _sound(trial, groups[half:]) if half else []


def _trial_copy(network: Network) -> Network:
    trial = copy.deepcopy(network).cpu().double().eval()
    for layer in trial.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train()  # with its stored statistics, an untrained network's signal fades to nothing
    return trial


@torch.no_grad()
def _agree(trial: Network, groups: Sequence[Group], kept: Kept) -> bool:
    images = trial.probe().double()
    try:
        expected, found = (_maps(change(trial, groups, kept), images) for change in (silenced, narrowed))
    except (AssertionError, IndexError, RuntimeError, ValueError):  # widths that no longer fit together
        return False
    return all(
        a.shape == b.shape and a.allclose(b, _TRIAL_TOLERANCE, _TRIAL_TOLERANCE)
        for a, b in zip(expected, found, strict=True)
    )


def _maps(network: Network, images: Tensor) -> list[Tensor]:
    return [x for level in network.raw(images) for x in level]
