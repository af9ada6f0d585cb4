"""Blocks that weigh a map's cells or channels by what the map holds."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn


class SpatialAttention(nn.Module):
    """Self-attention between a map's cells; `position` adds a local view of the values.

    With several `areas`, the cells are cut into that many equal runs, and each attends to its own only.
    """

    areas = 1

    def __init__(
        self,
        query: nn.Module,
        key: nn.Module,
        value: nn.Module,
        position: nn.Module | None,
        heads: int,
        scale: float,
        areas: int = 1,
    ) -> None:
        super().__init__()
        self.query = query
        self.key = key
        self.value = value
        self.position = position
        self.heads = heads
        self.scale = scale
        self.areas = areas

    def forward(self, x: Tensor) -> Tensor:
        values = self.value(x)
        queries, keys = self._by_head(self.query(x)), self._by_head(self.key(x))
        weights = (queries.transpose(2, 3) * self.scale @ keys).softmax(3)
        attended = self._by_head(values) @ weights.transpose(2, 3)
        attended = (attended if self.areas == 1 else attended.permute(0, 2, 1, 3)).reshape_as(values)
        return attended if self.position is None else attended + self.position(values)

    def _by_head(self, x: Tensor) -> Tensor:
        """The last two axes are a head's channels and the cells that attend to each other."""
        batch, _, height, width = x.shape
        if self.areas == 1:
            return x.reshape(batch, self.heads, -1, height * width)
        return x.reshape(batch * self.heads, -1, self.areas, height * width // self.areas).permute(0, 2, 1, 3)


class Gate(nn.Module):
    """Scales its input by weights that are computed from it."""

    def __init__(self, weights: nn.Module) -> None:
        super().__init__()
        self.weights = weights

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weights(x)


class CoarseGate(nn.Module):
    """Scales what `body` gives by weights that are computed at a lower resolution."""

    def __init__(self, body: nn.Module, weights: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.weights = weights

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) * F.interpolate(self.weights(x), x.shape[2:])


class ChannelAttention(nn.Module):
    """A weight for each channel, from the channels' means and maxima."""

    def __init__(self, score: nn.Module) -> None:
        super().__init__()
        self.score = score

    def forward(self, x: Tensor) -> Tensor:
        return (self.score(x.mean((2, 3), keepdim=True)) + self.score(x.amax((2, 3), keepdim=True))).sigmoid()


class GuidedFusion(nn.Module):
    """Adds a guide to a map, after the guide has chosen which of the map's channels matter."""

    def __init__(self, lateral: nn.Module, attention: nn.Module) -> None:
        super().__init__()
        self.lateral = lateral
        self.attention = attention

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        x, guide = maps
        return self.lateral(x) * self.attention(guide) + guide
