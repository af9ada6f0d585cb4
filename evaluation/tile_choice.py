"""Decides from a data set's labels whether its photos need tiles."""

from typing import NamedTuple, Optional, Tuple

import numpy as np

from fruitjet.evaluation.datasets import Dataset
from fruitjet.runtime.tiling import MIN_TILE, resolve_tile

_SMALLEST_FOUND = 10  # input pixels: a little over the stride of a YOLO's finest head
_AMPLE = 48  # input pixels: objects that are twice this size lose nothing in tiles of twice the side


class TileChoice(NamedTuple):
    tile: Optional[int]  # None where photos run whole
    note: Optional[str] = None  # tells the user of a choice that the labels made


def choose_tile(dataset: Dataset, size: int, asked: Optional[int] = None, trained: Optional[int] = None) -> TileChoice:
    """`asked` (0 for no tiles) comes first, then the tile that the model was `trained` on, then the labels.

    They call for tiles when most objects would be too small to find at an input whose long side is `size`.
    """
    if asked is not None or trained:
        return TileChoice(resolve_tile(asked, trained))
    tile, reason = _needed_tile(dataset, size)
    note = f"{reason}, so the photos are cut into tiles of {tile} pixels. Give --tile 0 to use them whole."
    return TileChoice(tile, note if tile else None)


def small_objects_note(dataset: Dataset, size: int) -> Optional[str]:
    """A warning for photos that are run whole although their labels call for tiles."""
    tile, reason = _needed_tile(dataset, size)
    return f"{reason}, which is too small to find. Try --tile {tile}." if tile else None


def _needed_tile(dataset: Dataset, size: int) -> Tuple[Optional[int], str]:
    counted = [(sample.labels.sizes[~sample.labels.ignored], max(sample.shape)) for sample in dataset.samples]
    sizes = np.concatenate([sizes for sizes, _ in counted])
    shrinks = np.concatenate([np.full(len(sizes), long_side / size) for sizes, long_side in counted])
    lost = (sizes / shrinks < _SMALLEST_FOUND) & (shrinks > 1)
    if 2 * lost.sum() <= len(lost):
        return None, ""
    tile = max(MIN_TILE, size * max(1, int(np.median(sizes) // _AMPLE)))
    return tile, f"{lost.mean():.0%} of the labelled objects are under {_SMALLEST_FOUND} pixels at input size {size}"
