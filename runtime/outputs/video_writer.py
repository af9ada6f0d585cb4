"""Writes pictures as a video that plays at true speed."""

import os
from pathlib import Path
from typing import Optional

import cv2
import numpy as np

from fruitjet.core.errors import FruitjetError
from fruitjet.core.letterbox import Letterbox, Shape, shape_of

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi")
_MPEG4 = int.from_bytes(b"mp4v", "little")  # OpenCV's wheels have no H.264 encoder


class VideoFile:
    """It takes the size of its first picture; a later one of another size is fitted into that."""

    def __init__(self, path: Path, fps: float) -> None:
        self._name = os.fsencode(path.absolute()).decode(errors="replace")  # OpenCV takes UTF-8, whatever the locale
        self._fps = round(fps, 2)  # MPEG-4's time base cannot hold a finer rate
        self._writer = cv2.VideoWriter()
        self._last: Optional[np.ndarray] = None
        self._frames = 0

    def is_due(self, seconds: float) -> bool:
        """Whether a picture taken this long after the first would be shown, or its moment is filled already."""
        return round(seconds * self._fps) >= self._frames

    def write_at(self, picture: np.ndarray, seconds: float) -> None:
        """Holds the last picture until then, for a source that skips some."""
        while self._last is not None and self._frames < round(seconds * self._fps):
            self.write(self._last)
        self.write(picture)

    def write(self, picture: np.ndarray) -> None:
        shape = self._open(shape_of(picture)) if self._last is None else shape_of(self._last)
        self._last = _fitted(picture, shape)
        self._writer.write(self._last)
        self._frames += 1

    def close(self) -> None:
        """OpenCV hides failed writes, so the file is read back."""
        self._writer.release()
        if self._frames and cv2.VideoCapture(self._name, cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FRAME_COUNT) != self._frames:
            raise self._error()

    def _open(self, picture: Shape) -> Shape:
        shape = Shape(*(side + side % 2 for side in picture))  # the encoder would cut an odd row or column off
        if not self._writer.open(self._name, cv2.CAP_FFMPEG, _MPEG4, self._fps, shape[::-1]):
            raise self._error()
        return shape

    def _error(self) -> FruitjetError:
        return FruitjetError(f"Cannot write a video in {Path(self._name).parent}. Check its space and permissions.")


def _fitted(picture: np.ndarray, shape: Shape) -> np.ndarray:
    if shape_of(picture) == shape:
        return picture
    place = Letterbox.fit(shape_of(picture), shape)
    canvas = np.zeros((*shape, 3), np.uint8)
    height, width = place.scaled
    canvas[place.top : place.top + height, place.left : place.left + width] = cv2.resize(picture, (width, height))
    return canvas
