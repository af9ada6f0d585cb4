"""A picture in the pixel format that its camera gave: BGR, BGRx or NV12."""

from functools import lru_cache
from typing import Callable, NamedTuple, Optional, Tuple, Union

import cv2
import numpy as np

from fruitjet.core.errors import SourceError


class Shape(NamedTuple):
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.height}x{self.width}"


class Colorimetry(NamedTuple):
    """What a YUV picture's values mean. The defaults are BT.601 in limited range."""

    red_weight: float = 0.299  # in luma
    blue_weight: float = 0.114
    is_full_range: bool = False


_BT601 = Colorimetry()  # what nvvidconv gives, and all that OpenCV converts


@lru_cache(maxsize=16)
def yuv_to_bgr(colorimetry: Colorimetry) -> np.ndarray:
    """The float32 [3, 4] matrix that takes 8-bit (Y, U, V, 1) to 8-bit (B, G, R)."""
    red, blue, is_full_range = colorimetry
    green = 1 - red - blue
    from_u, from_v = 2 * (1 - blue), 2 * (1 - red)
    matrix = np.array([[1, from_u, 0], [1, -from_u * blue / green, -from_v * red / green], [1, 0, from_v]])
    if not is_full_range:
        matrix *= (255 / 219, 255 / 224, 255 / 224)
    offset = -matrix @ (0 if is_full_range else 16, 128, 128)
    return np.column_stack([matrix, offset]).astype(np.float32)


class Pixels:
    """The planes are never changed, and their rows may be padded.

    BGR has one plane of [H, W, 3], and BGRx one of [H, W, 4]. NV12 has luma of [H, W] and chroma of [H/2, W/2, 2], with
    the halves rounded up.
    """

    __slots__ = ("colorimetry", "planes", "shape")

    def __init__(self, planes: Tuple[np.ndarray, ...], colorimetry: Optional[Colorimetry] = None) -> None:
        self.planes = planes
        self.colorimetry = colorimetry  # NV12 only
        self.shape = Shape(*planes[0].shape[:2])

    @classmethod
    def of(cls, image: "Image") -> "Pixels":
        """Wraps a BGR array, without copying it."""
        if isinstance(image, Pixels):
            return image
        is_array = isinstance(image, np.ndarray)
        if not is_array or image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            given = f"{image.dtype} {image.shape}" if is_array else type(image).__name__
            raise SourceError(f"An image must be a uint8 BGR array of shape (height, width, 3), not {given}.")
        return cls((image,))

    @property
    def format(self) -> str:
        return "NV12" if self.colorimetry else "BGR" if self.planes[0].shape[2] == 3 else "BGRx"

    @property
    def nbytes(self) -> int:
        return sum(plane.size for plane in self.planes)

    def pack(self, buffer: np.ndarray) -> np.ndarray:
        """Copies the planes end to end, with no padding, into a flat byte array. Returns the part that they fill."""
        end = 0
        for plane in self.planes:
            start, end = end, end + plane.size
            np.copyto(buffer[start:end].reshape(plane.shape), plane)
        return buffer[:end]

    def bgr(self, shape: Optional[Tuple[int, int]] = None) -> np.ndarray:
        """As BGR, scaled to (height, width) before it is converted. The result may be the plane itself."""
        shape = shape or self.shape
        if self.colorimetry == _BT601 and shape == self.shape and not (shape[0] % 2 or shape[1] % 2):
            return cv2.cvtColorTwoPlane(self.planes[0], self.planes[1], cv2.COLOR_YUV2BGR_NV12)  # many times faster
        if self.colorimetry:
            yuv = cv2.merge([_scaled(plane, shape) for plane in self.planes])
            return cv2.transform(yuv, yuv_to_bgr(self.colorimetry))
        image = _scaled(self.planes[0], shape)
        return image if image.shape[2] == 3 else cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)

    def luma(self, shape: Optional[Tuple[int, int]] = None) -> np.ndarray:
        """As 8-bit grey, scaled to (height, width) before it is converted. The result may be the plane itself."""
        image = _scaled(self.planes[0], shape or self.shape)
        return image if self.colorimetry else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)

    def transformed(self, transform: Callable[[np.ndarray], np.ndarray]) -> "Pixels":
        """Flips or rotates every plane."""
        return Pixels(tuple(map(transform, self.planes)), self.colorimetry)


Image = Union[Pixels, np.ndarray]  # an array is 8-bit BGR


def _scaled(plane: np.ndarray, shape: Tuple[int, int]) -> np.ndarray:
    """Bilinear, so its cost follows the size of the result."""
    return plane if plane.shape[:2] == shape else cv2.resize(plane, shape[::-1], interpolation=cv2.INTER_LINEAR)
