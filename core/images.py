"""Reads photos as a viewer would show them: upright, 8-bit BGR, whatever the file is named."""

import importlib.util
import io
import os
import struct
import warnings
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Container, Iterator, List, NamedTuple, Optional, Union

import cv2
import numpy as np
from PIL import BmpImagePlugin, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin

from fruitjet.core.decoding import bytes_per_pixel, to_bgr, transposed
from fruitjet.core.errors import SourceError, TooLargeError
from fruitjet.core.letterbox import Shape

MAX_PIXELS = 120_000_000  # above a 108-megapixel phone
MAX_SIDE = 65_535  # as in JPEG; decoders need extra memory for each row, and for one whole row
# What decoding one photo may take. A 2 GB Nano needs the rest for its system and TensorRT.
_MAX_DECODING_BYTES = round(0.3 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
IMAGE_SUFFIXES = frozenset(
    {*JPEG_SUFFIXES, ".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".mpo", ".png", ".tif", ".tiff", ".webp"}
)
FORMATS = "JPEG, PNG, HEIC, AVIF, WebP, TIFF, BMP or GIF"
_READERS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    TiffImagePlugin.TiffImageFile,
    WebPImagePlugin.WebPImageFile,
    GifImagePlugin.GifImageFile,
)
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1", b"avif", b"avis")
_SYSTEM_PREFIXES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")
_ORIENTATION_TAG, _HEIGHT_TAG, _WIDTH_TAG = 274, 257, 256

# Pillow warns of damaged metadata, which leaves the pixels whole, and of sizes that MAX_PIXELS rules on.
warnings.filterwarnings("ignore", module=r"PIL\.")


class Turn(NamedTuple):
    """What sets stored pixels upright: swap the axes, then mirror them."""

    swap: bool = False
    mirror_x: bool = False
    mirror_y: bool = False


_TURNS = {code: Turn(code > 4, code in (2, 3, 6, 7), code in (3, 4, 7, 8)) for code in range(1, 9)}  # by EXIF code


class Header(NamedTuple):
    stored: Shape
    turn: Turn

    @property
    def upright(self) -> Shape:
        return Shape(*self.stored[::-1]) if self.turn.swap else self.stored


def list_files(folder: Path, suffixes: Optional[Container[str]] = None) -> List[Path]:
    """The files in a folder and below it, or those of some kinds, without the hidden ones that systems leave."""
    found: List[Path] = []
    visited = set()  # data sets often link to their photos, and a link can lead in a circle
    for parent, folders, files in os.walk(folder, followlinks=True):
        if os.path.realpath(parent) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if not name.startswith(_SYSTEM_PREFIXES))
        found += [Path(parent, name) for name in files if not name.startswith(_SYSTEM_PREFIXES)]
    return sorted(path for path in found if suffixes is None or path.suffix.lower() in suffixes)


def list_images(folder: Path) -> List[Path]:
    return list_files(folder, IMAGE_SUFFIXES)


def holds_picture(path: Path) -> bool:
    """Goes by the content. An animated GIF is a video."""
    with _open_file(path) as file:
        reader = _reader_for(file)
        if reader is not GifImagePlugin.GifImageFile:
            return reader is not None
        with _open_picture(file, str(path), MAX_PIXELS) as picture:
            return not picture.is_animated


def read_header(path: Path) -> Header:
    """A photo's size and rotation, without decoding it."""
    with _open_file(path) as file, _open_picture(file, str(path), MAX_PIXELS) as picture:
        if picture.format == "TIFF":  # newer Pillows give a TIFF's size already turned
            tags = picture.getexif()
            return Header(Shape(tags[_HEIGHT_TAG], tags[_WIDTH_TAG]), _turn(picture))
        return Header(Shape(picture.height, picture.width), _turn(picture))


def read_image(path: Path) -> np.ndarray:
    with _open_file(path) as file, _open_picture(file, str(path), MAX_PIXELS) as picture:
        _require_room(picture, str(path), _MAX_DECODING_BYTES)
        return _decode(picture, file)


def decode_image(
    data: Union[bytes, BinaryIO], max_pixels: int = MAX_PIXELS, max_bytes: Optional[int] = None
) -> np.ndarray:
    """`max_bytes` limits the memory that decoding takes, so a costly format gets fewer pixels than a JPEG."""
    file = io.BytesIO(data) if isinstance(data, bytes) else data
    file.seek(0)
    with _open_picture(file, "The picture", max_pixels) as picture:
        _require_room(picture, "The picture", max_bytes or _MAX_DECODING_BYTES)
        return _decode(picture, file)


def _require_room(picture: Any, name: str, max_bytes: int) -> None:
    affordable = max_bytes // bytes_per_pixel(picture)
    if picture.width * picture.height > affordable:
        kind = f"progressive {picture.format}" if picture.info.get("progressive") else picture.format
        advice = "" if kind == "JPEG" else ", or save it as a baseline JPEG"
        raise TooLargeError(
            f"{name} has more than {affordable // 10**6} megapixels, which is all that there is memory for in {kind}. "
            f"Scale it down{advice}."
        )


def _open_file(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise SourceError(f"Cannot read {path}: {error.strerror}.") from error


def _reader_for(file: BinaryIO) -> Any:
    """Not Image.open: importing Ultralytics replaces it with one that runs pip for any file that it does not know."""
    start = file.read(16)
    file.seek(0)
    if start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS:
        return _heif_reader(start[8:12])
    registry: Any = Image.OPEN  # for each format, its opener and a test of a file's first bytes
    return next((reader for reader in _READERS if registry[reader.format][1](start)), None)


def _heif_reader(brand: bytes) -> Any:
    """AVIF moved from pillow-heif to Pillow itself. Both are slow to import."""
    if brand.startswith(b"avi") and importlib.util.find_spec("PIL.AvifImagePlugin"):
        from PIL.AvifImagePlugin import AvifImageFile

        return AvifImageFile
    from pillow_heif import HeifImageFile

    return HeifImageFile


@contextmanager
def _open_picture(file: BinaryIO, name: str, max_pixels: int) -> Iterator[Any]:
    too_large = TooLargeError(f"{name} has more than {max_pixels // 10**6} megapixels. Scale it down.")
    try:
        reader = _reader_for(file)
        if reader is None:
            raise SourceError(f"{name} is not a {FORMATS} image. Save it as one of these.")
        picture = reader(file)
        if picture.width * picture.height > max_pixels:
            raise too_large
        if max(picture.size) > MAX_SIDE:
            raise TooLargeError(f"{name} has a side of more than {MAX_SIDE} pixels. Scale it down.")
        yield picture
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (EOFError, OSError, RuntimeError, SyntaxError, TypeError, ValueError) as error:  # all seen from decoders
        raise SourceError(f"{name} is damaged or cut short ({error}). Copy it again.") from error


def _turn(picture: Image.Image) -> Turn:
    try:
        code = Image.Image.getexif(picture).get(_ORIENTATION_TAG, 1)  # a PNG's own getexif decodes the whole picture
    except (SyntaxError, struct.error):  # viewers show a photo with unreadable EXIF as it is stored
        return Turn()
    return _TURNS.get(code, Turn())


def _decode(picture: Image.Image, file: BinaryIO) -> np.ndarray:
    turn = Turn() if picture.format == "TIFF" else _turn(picture)  # Pillow turns a TIFF as it loads
    image = to_bgr(picture, file)
    if turn.swap:
        image = transposed(image)
    if turn.mirror_x:
        cv2.flip(image, 1, image)
    return cv2.flip(image, 0, image) if turn.mirror_y else image
