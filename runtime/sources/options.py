"""What to ask of a camera, and which way up its pictures go."""

import math
from dataclasses import dataclass
from typing import Optional, Tuple

import cv2
import numpy as np

from fruitjet.core.errors import SourceError

_FLIPS = {"horizontal": 1, "vertical": 0}
_ROTATIONS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


@dataclass(frozen=True)
class CaptureOptions:
    """USB and CSI cameras are asked for `size` and `fps`, and USB ones for `format`. Any source can be turned."""

    size: Optional[Tuple[int, int]] = None  # width, height
    fps: Optional[float] = None
    format: Optional[str] = None  # "mjpg" or "yuyv"
    flip: Optional[str] = None  # "horizontal" or "vertical"
    rotate: int = 0  # degrees clockwise, after the flip
    needed_side: Optional[int] = None  # the longest side that any consumer uses; None if one needs every pixel

    def __post_init__(self) -> None:
        for valid, rule, value in (
            (self.size is None or min(self.size) > 0, "size must be a width and a height above 0", self.size),
            (self.fps is None or 1 <= self.fps < math.inf, "rate must be 1 or more", self.fps),
            (self.format in (None, "mjpg", "yuyv"), "format must be mjpg or yuyv", self.format),
            (self.flip in (None, *_FLIPS), "flip must be horizontal or vertical", self.flip),
            (self.rotate in (0, *_ROTATIONS), "rotation must be 0, 90, 180 or 270", self.rotate),
        ):
            if not valid:
                raise SourceError(f"The camera's {rule}, not {value}.")

    def orient(self, image: np.ndarray) -> np.ndarray:
        if self.flip:
            image = cv2.flip(image, _FLIPS[self.flip])
        return cv2.rotate(image, _ROTATIONS[self.rotate]) if self.rotate else image
