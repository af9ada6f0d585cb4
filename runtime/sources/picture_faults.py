"""Notices a camera that sends pictures which are of no use: black, badly blurred, frozen or plain green."""

from typing import Optional

import cv2
import numpy as np

from fruitjet.core.pixels import Pixels
from fruitjet.runtime.frames import Frame

PICTURE_FAULTS = {
    "black": "The picture is black. Check the lens cap and the light.",
    "blurred": "The picture is badly blurred. Clean the lens, and check the focus.",
    "frozen": "The camera keeps sending the same picture. Restart the camera.",
}

_LASTING_S = {"black": 2.0, "blurred": 2.0, "frozen": 8.0}  # before each is reported
# H.264 and H.265 repeat a still scene exactly until the next key frame, and cameras space those out when nothing moves.
_FROZEN_BETWEEN_KEY_FRAMES_S = 60.0
_THUMBNAIL = (180, 320)
_CAPTION_ROWS = 18  # at the top and at the bottom, where a camera writes its name and the time
_BLACK = 25  # grey levels, which nothing in the picture exceeds
_CELL, _FAR = 16, 6  # thumbnail pixels: the side of the cells that are judged, and the distance of the wide step
_CONTRAST = 20  # grey levels over the wide step, without which a cell has no edge to judge
_SOFT = 0.35  # the steepest step to the next pixel, as a share of the steepest wide step
_FEWEST_CELLS, _SHARP_SHARE = 18, 0.05


class PictureCheck:
    """Is given a frame about once a second. `fault` is a key of PICTURE_FAULTS, or None."""

    def __init__(self, can_freeze: bool, has_key_frames: bool = False) -> None:
        self.fault: Optional[str] = None
        self._can_freeze = can_freeze
        self._lasting_s = {**_LASTING_S, "frozen": _FROZEN_BETWEEN_KEY_FRAMES_S} if has_key_frames else _LASTING_S
        self._previous: Optional[np.ndarray] = None
        self._suspected: Optional[str] = None
        self._since = 0.0

    def update(self, frame: Frame) -> None:
        suspected = _poor_quality(frame.pixels) or ("frozen" if self._is_repeat(frame.pixels) else None)
        self._previous = frame.pixels.planes[0]
        if suspected != self._suspected:
            self._suspected, self._since = suspected, frame.captured
        self.fault = suspected if suspected and frame.captured - self._since >= self._lasting_s[suspected] else None

    def _is_repeat(self, pixels: Pixels) -> bool:
        previous, plane = self._previous, pixels.planes[0]
        if not self._can_freeze or previous is None or previous.shape != plane.shape:
            return False
        return cv2.norm(plane, previous, cv2.NORM_INF) == 0


def is_plain_green(pixels: Pixels) -> bool:
    """Zeroed or misread YUV looks like this; no real scene is so even."""
    if pixels.planes[-1].item(0, 0, 0) > 100:  # blue, or U, its counterpart in YUV: one look settles most frames
        return False
    blue, green, red = pixels.bgr((1, 1))[0, 0].tolist()
    return green > 100 and max(blue, red) < 30 and np.ptp(pixels.bgr(_THUMBNAIL), axis=(0, 1)).max() <= 4


def _poor_quality(pixels: Pixels) -> Optional[str]:
    height, width = _THUMBNAIL
    grey = cv2.resize(pixels.luma((2 * height, 2 * width)), (width, height), interpolation=cv2.INTER_AREA)
    grey = grey[_CAPTION_ROWS:-_CAPTION_ROWS]
    black_level = 16 if pixels.colorimetry and not pixels.colorimetry.is_full_range else 0
    if grey.max() < black_level + _BLACK:
        return "black"
    if pixels.shape.width < width / 2:  # enlarging it has softened every edge
        return None
    # A blurred edge is still an edge, but a soft one. A plain scene has no edges, so it is not taken for a blurred one.
    near, far = _steepest(grey, 1), _steepest(grey, _FAR)
    has_edge = far >= _CONTRAST
    is_blurred = has_edge.sum() >= _FEWEST_CELLS and (near > _SOFT * far)[has_edge].mean() <= _SHARP_SHARE
    return "blurred" if is_blurred else None


def _steepest(grey: np.ndarray, distance: int) -> np.ndarray:
    """In each cell, the largest difference between pixels that are up to `distance` apart along each axis."""
    steps = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((distance + 1, distance + 1), np.uint8))
    return cv2.dilate(steps, np.ones((_CELL, _CELL), np.uint8))[_CELL // 2 :: _CELL, _CELL // 2 :: _CELL]
