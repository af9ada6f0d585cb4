"""A detector's output as a table, one row for each candidate box, and what its values show."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Optional, Tuple

import numpy as np

from fruitjet.core.letterbox import Shape

_STRIDES = (4, 8, 16, 32, 64, 128)
_ROUNDING = 1e-3


class Grid(NamedTuple):
    """Rows run level by level, then by anchor, then down and across the picture."""

    shape: Shape
    strides: Tuple[int, ...]
    anchors: int  # for each cell

    @classmethod
    def with_rows(cls, rows: int, shape: Shape) -> Optional["Grid"]:
        levels = [_STRIDES[first:last] for last in range(len(_STRIDES) + 1) for first in range(last - 1)]
        grids = (cls(shape, strides, anchors) for strides in levels for anchors in (1, 3))
        return next((grid for grid in grids if grid.anchors * sum(map(grid._cell_count, grid.strides)) == rows), None)

    def cells(self) -> np.ndarray:
        """Each row's cell, as [rows, 3]: its column, its line and its stride."""
        levels = []
        for stride in self.strides:
            _, lines, columns = np.indices((self.anchors, *self._cells_across(stride))).reshape(3, -1)
            levels.append(np.stack([columns, lines, np.full_like(lines, stride)], axis=1))
        return np.concatenate(levels).astype(np.float32)

    def _cells_across(self, stride: int) -> Tuple[int, ...]:
        return tuple(-(-side // stride) for side in self.shape)

    def _cell_count(self, stride: int) -> int:
        return int(np.prod(self._cells_across(stride)))


@dataclass(frozen=True, eq=False)
class Table:
    tensor: str
    values: np.ndarray  # float32 [rows, columns], from a trial run
    channels_first: bool
    shape: Shape  # of the input
    grid: Optional[Grid]
    had_logits: bool = False  # the graph leaves the sigmoid to its user, and `values` have been through it

    @classmethod
    def of(cls, tensor: str, output: np.ndarray, shape: Shape, spare_columns: int = 0) -> "Table":
        """`output` has three axes. Its rows lie along the one that counts grid cells, or else the longer one."""
        first, second = ((Grid.with_rows(length, shape) is not None, length) for length in output.shape[1:])
        values = (output[0].T if second > first else output[0]).astype(np.float32)
        kept = max(values.shape[1] - spare_columns, 0)
        return cls(tensor, values[:, :kept], second > first, shape, Grid.with_rows(len(values), shape))

    def with_probabilities(self) -> "Table":
        """For a graph that ends without a sigmoid. Most cells are background, where the first logit is negative."""
        scores = self.values[:, 4:]
        if self.grid is None or not scores.size or np.median(scores[:, 0]) >= -_ROUNDING:
            return self
        probabilities = 0.5 + 0.5 * np.tanh(scores / 2)
        return replace(self, values=np.hstack([self.values[:, :4], probabilities]), had_logits=True)

    @property
    def columns(self) -> int:
        return self.values.shape[1]

    @property
    def anchors(self) -> Optional[int]:
        return self.grid.anchors if self.grid else None

    @property
    def in_pixels(self) -> bool:
        """Rather than in cells or in shares of the picture. Rows that are all padding prove nothing."""
        largest = np.abs(self.values[:, :4]).max()
        return bool(largest == 0 or largest > min(32, min(self.shape) / 4))

    @property
    def could_be_corners(self) -> bool:
        boxes = self.values[self.values[:, :4].any(axis=1), :4]
        inside_out = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)  # as background boxes can be, in YOLO26
        return self.moves_with_cell(2) or bool(inside_out.sum() <= len(boxes) / 4)

    def are_probabilities(self, columns: slice) -> bool:
        return bool((np.abs(self.values[:, columns] - 0.5) <= 0.5 + _ROUNDING).all())

    def moves_with_cell(self, column: int) -> bool:
        """Whether a column is a position across the picture, rather than a size or an offset."""
        if self.grid is None or self.values[:, column].std() == 0:
            return False
        cells = self.grid.cells()
        return bool(np.corrcoef(self.values[:, column], cells[:, 0] * cells[:, 2])[0, 1] > 0.8)
