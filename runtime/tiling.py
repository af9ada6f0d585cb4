"""Finds small objects in a large frame: runs overlapping tiles and the whole frame, then merges their boxes."""

import math
import threading
import time
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache
from typing import Callable, Iterable, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from fruitjet.core.errors import FruitjetError, TooLargeError
from fruitjet.core.letterbox import Letterbox, Shape
from fruitjet.core.pixels import Pixels
from fruitjet.runtime.frames import Frame, Result, StageTimes
from fruitjet.runtime.seams import merge_tiles

MIN_TILE = 64
MAX_TILES = 4096  # of one frame
# Pieces of an object are joined across a seam, so the overlap need not hold a whole object.
_OVERLAP_SHARE, _LEAST_OVERLAP = 1 / 16, 32
_NOTABLE_SHRINK = 3


class Window(NamedTuple):
    """A tile's place in the frame's pixels."""

    left: int
    top: int
    right: int
    bottom: int

    def crop(self, image: np.ndarray) -> np.ndarray:
        return image[self.top : self.bottom, self.left : self.right]


def resolve_tile(asked: Optional[int], trained: Optional[int]) -> Optional[int]:
    """The tile to run with, or None for no tiling. None asks for the model's own tile, and 0 for none."""
    tile = trained if asked is None else asked
    if tile and tile < MIN_TILE:
        raise FruitjetError(f"A tile's side must be at least {MIN_TILE} pixels, or 0 for no tiles, not {tile}.")
    return tile or None


@lru_cache(maxsize=64)
def windows(frame: Shape, tile: Optional[int]) -> Tuple[Window, ...]:
    """Equal tiles that cover the frame, row by row. A frame that fits in one tile is its own window."""
    rows, columns = (_spans(side, tile or side) for side in frame)
    if len(rows) * len(columns) > MAX_TILES:
        raise TooLargeError(
            f"A {frame.width}x{frame.height} picture needs {len(rows) * len(columns)} tiles of {tile} pixels, "
            f"and the limit is {MAX_TILES}. Give a larger --tile."
        )
    return tuple(Window(left, top, right, bottom) for top, bottom in rows for left, right in columns)


def inferences(frame: Shape, tile: Optional[int]) -> int:
    """How many times the engine runs for one frame: once for each tile, and once for the whole."""
    count = len(windows(frame, tile))
    return count + (count > 1)


def tile_shapes(frames: Iterable[Shape], tile: Optional[int]) -> Tuple[Shape, ...]:
    """The shapes that the engine's one input should suit. The whole frame is letterboxed into the same input."""
    return tuple(Shape(*(min(side, tile or side) for side in frame)) for frame in frames)


def shrink_note(frame: Shape, input_shape: Shape) -> Optional[str]:
    """A hint for a photo that is run whole, if it is shrunk enough to lose small objects."""
    scaled = Letterbox.fit(frame, input_shape).scaled
    factor = max(frame) / max(scaled)
    if factor <= _NOTABLE_SHRINK:
        return None
    return (
        f"A {frame.width}x{frame.height} photo is shrunk {factor:.1f} times to fit the model, so small objects may be "
        f"missed. To search it at full resolution, add --tile {max(input_shape)}."
    )


def submit_tiles(frame: Frame, tile: int, submit: Callable[[Frame], "Future[Result]"], iou: float) -> "Future[Result]":
    """Queues all of a frame's tiles at once, so that the engine never waits. `submit` runs one picture whole.

    The result's stage times are sums over the tiles.
    """
    places = windows(frame.shape, tile)
    if len(places) == 1:
        return submit(frame)
    pixels = frame.pixels if frame.pixels.shape == frame.shape else Pixels.of(frame.image)
    pictures = [*(Frame(_cut(pixels, place)) for place in places), frame]
    return _when_all(list(map(submit, pictures)), lambda results: _combine(results, places, iou))


def _spans(side: int, tile: int) -> List[Tuple[int, int]]:
    """The fewest tiles that overlap enough, spread evenly. All but the last start on even pixels, for NV12's sake."""
    if side <= tile:
        return [(0, side)]
    steps = math.ceil((side - tile) / (tile - max(tile * _OVERLAP_SHARE, _LEAST_OVERLAP)))
    starts = [(side - tile) * step // steps // 2 * 2 for step in range(steps)]
    return [(start, start + tile) for start in (*starts, side - tile)]


def _cut(pixels: Pixels, place: Window) -> Pixels:
    """A view, with no copy. NV12's second plane has half the resolution."""
    first, *chroma = pixels.planes
    left, top, right, bottom = place
    halved = Window(left // 2, top // 2, left // 2 + (right - left + 1) // 2, top // 2 + (bottom - top + 1) // 2)
    return Pixels((place.crop(first), *map(halved.crop, chroma)), pixels.colorimetry)


def _when_all(parts: List["Future[Result]"], combine: Callable[[List[Result]], Result]) -> "Future[Result]":
    combined: Future[Result] = Future()
    combined.set_running_or_notify_cancel()
    others = threading.Semaphore(len(parts) - 1)

    def finished(part: "Future[Result]") -> None:
        if not others.acquire(blocking=False):
            try:
                combined.set_result(combine([each.result() for each in parts]))
            except BaseException as error:
                combined.set_exception(error)
            parts.clear()  # they refer back to this function, and would keep the frame until a garbage collection

    for part in list(parts):
        part.add_done_callback(finished)
    return combined


def _combine(results: Sequence[Result], places: Tuple[Window, ...], iou: float) -> Result:
    started = time.perf_counter()
    *tiles, whole = results
    detections = merge_tiles([result.detections for result in tiles], whole.detections, places, iou)
    preprocess_ms, inference_ms, postprocess_ms = map(sum, zip(*(result.times for result in results)))
    times = StageTimes(preprocess_ms, inference_ms, postprocess_ms + (time.perf_counter() - started) * 1e3)
    return replace(whole, detections=detections, times=times)
