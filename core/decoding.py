"""Turns a picture that Pillow has opened into 8-bit BGR, with as few copies of it in memory as its format allows."""

from typing import Any, BinaryIO, Optional

import cv2
import numpy as np
from PIL import Image

_LARGE_PIXELS = 25_000_000  # above this, memory matters more than speed
_STRIP_PIXELS, _STRIP_COLUMNS = 500_000, 64
_FOUR_BYTE_MODES = ("RGB", "RGBA", "CMYK", "LA", "I")  # as Pillow stores them
_JPEG_END = b"\xff\xd9"
# The most memory that decoding a large picture takes.
_BYTES_PER_PIXEL = {"JPEG": 4, "PNG": 4, "BMP": 7, "GIF": 7, "HEIF": 12, "AVIF": 20, "TIFF": 20, "WEBP": 20}
_COEFFICIENT_BYTES = 2  # for each sample of a progressive JPEG, all of which are held until its last scan


def bytes_per_pixel(picture: Any) -> int:
    if picture.format == "JPEG" and picture.info.get("progressive"):
        return 4 + _COEFFICIENT_BYTES * picture.layers
    return _BYTES_PER_PIXEL[picture.format]


def to_bgr(picture: Any, file: BinaryIO) -> np.ndarray:
    """The pixels as they are stored. The picture cannot be used afterwards."""
    if picture.width * picture.height > _LARGE_PIXELS:
        if picture.format in ("JPEG", "PNG") and picture.mode in _FOUR_BYTE_MODES:
            return _decode_in_place(picture)
        if picture.format == "HEIF" and picture.mode == "RGB":
            return _decode_heif(file)
    elif picture.format == "JPEG" and picture.mode == "RGB":
        image = _decode_whole_jpeg(file)
        if image is not None:
            return image
    picture.load()  # a TIFF's size can change here
    image = np.empty((picture.height, picture.width, 3), np.uint8)
    _convert(picture, image)
    picture.im = None
    return image


def transposed(image: np.ndarray) -> np.ndarray:
    """A large image is overwritten. Each channel keeps its places in memory, so one can be turned at a time."""
    height, width = image.shape[:2]
    if height * width <= _LARGE_PIXELS:
        return cv2.transpose(image)
    turned, plane = image.reshape(width, height, 3), np.empty((height, width), np.uint8)
    for channel in range(3):
        cv2.extractChannel(image, channel, plane)
        for left in range(0, width, _STRIP_COLUMNS):
            strip = slice(left, left + _STRIP_COLUMNS)
            cv2.insertChannel(cv2.transpose(plane[:, strip]), turned[strip], channel)
    return turned


def _decode_whole_jpeg(file: BinaryIO) -> Optional[np.ndarray]:
    """OpenCV is faster, and gives the pixels that models are trained on; the Nano's Pillow blends colours otherwise."""
    file.seek(0)
    data = file.read()
    if not data.endswith(_JPEG_END):  # perhaps cut short, which only Pillow would notice
        return None
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)


def _decode_in_place(picture: Any) -> np.ndarray:
    """Pillow decodes into our memory, at four bytes a pixel, and the three-byte result overwrites that from the top."""
    width, height = picture.size
    memory = np.zeros(4 * width * height, np.uint8)
    # Image.frombuffer, the public form of this call, copies RGB. That would take seven bytes a pixel.
    picture.im = Image.core.map_buffer(memory, picture.size, "raw", 0, (picture.mode, 4 * width, 1))
    picture.load()
    _convert(picture, memory[: 3 * width * height].reshape(height, width, 3))
    picture.im = None
    memory.resize((height, width, 3), refcheck=False)  # gives the last quarter back; nothing points into it now
    return memory


def _decode_heif(file: BinaryIO) -> np.ndarray:
    """Converts from libheif's own memory, which spares Pillow's copy."""
    from pillow_heif import open_heif

    file.seek(0)
    heif = open_heif(file)
    rows = np.frombuffer(heif.data, np.uint8).reshape(-1, heif.stride)
    width, height = heif.size
    return cv2.cvtColor(rows[:height, : 3 * width].reshape(height, width, 3), cv2.COLOR_RGB2BGR)


def _convert(picture: Image.Image, image: np.ndarray) -> None:
    """A strip at a time, because each step copies what it is given."""
    rows = max(1, _STRIP_PIXELS // picture.width)
    for top in range(0, picture.height, rows):
        strip = picture.crop((0, top, picture.width, min(top + rows, picture.height)))
        # Not np.asarray, which on the Nano's Pillow leaves each strip for the garbage collector.
        image[top : top + rows].ravel()[:] = np.frombuffer(_as_rgb(strip).tobytes("raw", "BGR"), np.uint8)


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # 16-bit grey, which Pillow would clip rather than scale
        levels = np.frombuffer(picture.convert("I").tobytes(), np.int32) >> 8
        picture = Image.frombytes("L", picture.size, levels.astype(np.uint8).tobytes())
    elif picture.mode == "F":  # floating-point grey, from 0 to 1
        picture = picture.point(lambda value: value * 255)
    if picture.mode in ("RGBA", "LA", "PA") or "transparency" in picture.info:
        # Transparent pixels keep colours that nobody saw when labelling.
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
