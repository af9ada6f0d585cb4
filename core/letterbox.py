"""How a frame is scaled and padded to a network's input, and how boxes find their way back."""

import math
from functools import lru_cache
from typing import NamedTuple, Tuple

import cv2
import numpy as np

from fruitjet.core.pixels import Image, Pixels, Shape

PADDING = 114  # the grey that YOLO models are trained with
_TO_UNIT = 1 / 255


def shape_of(image: np.ndarray) -> Shape:
    return Shape(*image.shape[:2])


@lru_cache(maxsize=64)
def fit_shape(frame: Shape, size: int, stride: int) -> Shape:
    """The smallest input, in whole strides, that holds the frame scaled to a long side of `size`."""
    scaled = Letterbox.fit(frame, Shape(size, size)).scaled
    return Shape(*(math.ceil(side / stride) * stride for side in scaled))


class Letterbox(NamedTuple):
    """A frame, `scaled` with its aspect kept, placed at `top` and `left` in a network input of `shape`."""

    frame: Shape
    shape: Shape
    scaled: Shape
    top: int
    left: int

    @classmethod
    @lru_cache(maxsize=64)
    def fit(cls, frame: Shape, shape: Shape) -> "Letterbox":
        scale = min(shape.height / frame.height, shape.width / frame.width)
        scaled = Shape(*(max(1, round(side * scale)) for side in frame))
        return cls(frame, shape, scaled, (shape.height - scaled.height) // 2, (shape.width - scaled.width) // 2)

    def fill(self, image: Image, tensor: np.ndarray) -> None:
        """Writes a frame into a float32 [1, 3, H, W] tensor as RGB, 0 to 1."""
        bgr = Pixels.of(image).bgr(self.scaled)
        bottom, right = self.top + self.scaled.height, self.left + self.scaled.width
        planes = tensor[0]
        for border in (planes[:, : self.top], planes[:, bottom:], planes[:, :, : self.left], planes[:, :, right:]):
            border.fill(PADDING * _TO_UNIT)
        for plane, channel in zip(planes[::-1], cv2.split(bgr)):
            # The quickest way, in OpenCV or NumPy, to convert and scale in one pass.
            cv2.addWeighted(channel, _TO_UNIT, channel, 0, 0, plane[self.top : bottom, self.left : right], cv2.CV_32F)

    def restore(self, boxes: np.ndarray) -> np.ndarray:
        """Maps corner boxes from input pixels to the frame's, clipped to the frame."""
        offset, scale, limit = self._mapping()
        return np.minimum(np.maximum((boxes - offset) * scale, 0), limit)

    @lru_cache(maxsize=64)  # noqa: B019 (a letterbox is a few numbers)
    def _mapping(self) -> Tuple[np.ndarray, np.ndarray, np.ndarray]:
        limit = np.array(self.frame[::-1] * 2, np.float32)
        scale = limit / np.array(self.scaled[::-1] * 2, np.float32)
        return np.array([self.left, self.top] * 2, np.float32), scale, limit


def to_tensor(image: Image, shape: Shape) -> np.ndarray:
    """The network input for a frame, in a new array."""
    tensor = np.empty((1, 3, *shape), np.float32)
    pixels = Pixels.of(image)
    Letterbox.fit(pixels.shape, shape).fill(pixels, tensor)
    return tensor
