"""Files that are usable at every moment while they are written: JSON lines, and video."""

import json
import os
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, Dict, Optional

import cv2
import numpy as np

from fruitjet.core.letterbox import Letterbox, Shape, shape_of
from fruitjet.runtime.outputs.encoders import CONTAINERS, Encoder, Encoding, choose_encoder


class GrowingFile:
    """It never replaces a file, and it is removed if it is closed while empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("xb", buffering=0)

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def sync(self) -> None:
        """Makes what has been written survive a power cut."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file:
            self.sync()
            if not self.size():
                with suppress(FileNotFoundError):
                    self.path.unlink()


class LineFile(GrowingFile):
    def write_json(self, value: Dict[str, Any]) -> None:
        self.write(json.dumps(value) + "\n")

    def write(self, lines: str) -> None:
        """Adds all of them or nothing."""
        rest = data = lines.encode()
        try:
            while rest:  # a disk that fills takes part of it, and says why only at the next try
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.truncate(self._file.seek(len(rest) - len(data), os.SEEK_CUR))
            raise


class VideoFile(GrowingFile):
    """H.264 at the size of its first picture; a later picture of another size is fitted into that."""

    def __init__(self, path: Path, fps: float, bit_rate: Optional[int] = None, comment: str = "") -> None:
        rate = Fraction(fps).limit_denominator(1001)
        self._encoding = Encoding(CONTAINERS[path.suffix.lower()], rate, bit_rate, comment)
        self._encoder_type = choose_encoder()
        self._encoder: Optional[Encoder] = None
        self._fps = fps
        self._next_index = 0
        super().__init__(path)

    def is_due(self, seconds: float) -> bool:
        """Whether a picture taken this long after the first would be shown, or its moment is filled already."""
        return round(seconds * self._fps) >= self._next_index

    def write(self, picture: np.ndarray, seconds: Optional[float] = None) -> None:
        """Shows a BGR picture at that time, or else as the next frame."""
        if self._encoder is None:
            self._shape = height, width = shape_of(picture)
            self._padding = (0, height % 2, 0, -width % self._encoder_type.width_multiple)
            padded = Shape(height + self._padding[1], width + self._padding[3])
            self._encoder = self._encoder_type(self._file.fileno(), padded, self._encoding)
        picture = _fitted(picture, self._shape)
        if any(self._padding):
            picture = cv2.copyMakeBorder(picture, *self._padding, cv2.BORDER_REPLICATE)
        index = self._next_index if seconds is None else round(seconds * self._fps)
        self._encoder.write(cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420), index)
        self._next_index = index + 1

    def close(self) -> None:
        try:
            if self._encoder:
                self._encoder.close()
        finally:
            super().close()


def _fitted(picture: np.ndarray, shape: Shape) -> np.ndarray:
    if shape_of(picture) == shape:
        return picture
    place = Letterbox.fit(shape_of(picture), shape)
    canvas = np.zeros((*shape, 3), np.uint8)
    height, width = place.scaled
    canvas[place.top : place.top + height, place.left : place.left + width] = cv2.resize(picture, (width, height))
    return canvas
