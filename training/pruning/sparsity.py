"""Sparse training: it presses weak channels towards zero, so that pruning by group norm costs less."""

import math
from pathlib import Path

import torch

from fruitjet.core.errors import FruitjetError
from fruitjet.core.progress import Progress, no_progress
from fruitjet.networks.checkpoint import Checkpoint
from fruitjet.networks.network import Network
from fruitjet.training.loop import Trained, TrainOptions, train
from fruitjet.training.pruning.tracing import find_groups

DEFAULT_STRENGTH = 0.0005
_WEAKEST_FACTOR = 16  # how much harder a group's weakest channel decays than its strongest


class GroupPenalty:
    """DepGraph's penalty, as the `before_step` of training."""

    def __init__(self, checkpoint: Checkpoint, strength: float = DEFAULT_STRENGTH) -> None:
        if not 0 < strength < math.inf:
            raise FruitjetError(f"The penalty must be above 0, not {strength}.")
        self._groups = find_groups(checkpoint.trainable)
        self._strength = strength

    def __repr__(self) -> str:
        return f"GroupPenalty({self._strength})"

    @torch.no_grad()
    def __call__(self, network: Network) -> None:
        for group in self._groups:
            norms = group.total(network, torch.square).sqrt()
            weakness = ((norms.max() - norms) / (norms.max() - norms.min())).nan_to_num()  # all equal gives 0 / 0
            decay = self._strength * _WEAKEST_FACTOR**weakness
            for part in group.slices:
                weight = part.weight(network)
                if weight.grad is not None:
                    rows = part.by_channel(network, weight)[part.indices]
                    pull = rows * decay[part.channels].reshape(-1, *[1] * (rows.ndim - 1))
                    part.by_channel(network, weight.grad)[part.indices] += pull


def train_sparse(
    checkpoint: Checkpoint,
    data: Path,
    output: Path,
    epochs: int,
    *,
    strength: float = DEFAULT_STRENGTH,
    size: int | None = None,
    progress: Progress = no_progress,
) -> Trained:
    # Adam would rescale the penalty, and the most accurate epoch would be an early one that is not yet sparse.
    options = TrainOptions(epochs, size, optimizer="sgd", validations=1)
    return train(checkpoint, data, output, options, before_step=GroupPenalty(checkpoint, strength), progress=progress)
