"""Decides which files `detect` writes, so that none replaces an input, an original photo or a camera's results."""

import codecs
import os
import struct
import zlib
from itertools import count
from pathlib import Path
from typing import Container, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from fruitjet.core.errors import FruitjetError
from fruitjet.core.images import JPEG_SUFFIXES, list_images
from fruitjet.runtime.outputs.encoders import CONTAINERS
from fruitjet.runtime.sources import Source

MARK = "annotated-by-fruitjet"  # in every photo and video that can be made again, and so may be replaced
_PHOTO_SUFFIXES = (*JPEG_SUFFIXES, ".png", ".bmp", ".tif", ".tiff", ".webp")
_VIDEO_SUFFIXES = tuple(CONTAINERS)
_MARK_WITHIN_BYTES = 16384  # of a video's start, or a photo's end
_LONGEST_LINE_BYTES = 2**22  # of a result; a label file can be one much longer line


class Destination(NamedTuple):
    """A file is written under a visible temporary name, so that a kill leaves both it and any earlier file usable."""

    growing: Path
    final: Path

    def settle(self, may_replace: bool) -> Path:
        """Gives it its final name if that is free or may be taken, and says where it is."""
        if self.growing == self.final or (self.final.exists() and not may_replace):
            return self.growing
        self.growing.replace(self.final)
        return self.final


def plan_destinations(source: Source, paths: Sequence[Path]) -> List[Destination]:
    """The files of one run share a number. A camera's cannot be made again, so they never replace earlier ones."""
    for path in paths:
        if path.exists() and not path.is_file():
            raise FruitjetError(f"Cannot write {path}: it exists and is not an ordinary file. Give a file name.")
    finals = [Path(os.path.realpath(path)) if path.is_symlink() else path for path in paths]
    for number in count(1):
        ending = f"-incomplete-{number}" if not source.is_live else f"-{number}" if number > 1 else ""
        growing = [path.with_name(path.stem + ending + path.suffix) for path in finals]
        if not any(map(os.path.lexists, growing)):
            break
    return list(map(Destination, growing, growing if source.is_live else finals))


def input_files(source: Source) -> Dict[str, Path]:
    """The files that a source reads, by the name that their frames carry."""
    if source.path is None:
        return {}
    if source.is_folder:
        return {photo.relative_to(source.path).as_posix(): photo for photo in list_images(source.path)}
    return {source.name: source.path}


def plan_annotated(source: Source, output: Path) -> Dict[str, Path]:
    """Where each input's annotated copy goes, by the name that its frames carry."""
    inputs = input_files(source)
    targets = _in_folder(inputs, output) if source.is_folder else {source.name: _lone_target(source, output)}
    _protect_inputs(source, inputs, targets)
    for target in () if source.is_live else targets.values():
        if _is_original(target):
            raise FruitjetError(
                f"Saving would replace {target}, which may be an original or a camera's only recording. "
                "Choose another place with -o, or delete the old files if you no longer need them."
            )
    return targets


def protect_json(path: Path) -> None:
    """Refuses to replace a camera's results, which cannot be made again, or other JSON, such as labels."""
    if path.is_file():
        with path.open("rb") as file:
            line = file.readline(_LONGEST_LINE_BYTES).lstrip(codecs.BOM_UTF8).lstrip()
        is_from_camera = b'"offset": null' in line and b'"too_fast"' in line
        if line.startswith((b"{", b"[")) and (is_from_camera or not line.startswith(b'{"source": ')):
            what = "a camera's results" if is_from_camera else "JSON that detect did not write"
            raise FruitjetError(f"{path} holds {what}. Choose another name with --json.")


def refuse_inside(source: Source, target: Path, option: str) -> None:
    if source.is_folder and source.path:
        folders = Path(os.path.realpath(target)).parents
        if _identity(source.path) in map(_identity, folders):
            raise FruitjetError(
                f"{target} is inside {source.path}, so the next run would take it for an input. "
                f"Choose a folder outside it with {option}."
            )


def numbered(path: Path) -> Iterator[Path]:
    """The path, and then the same with -2, -3 and so on."""
    yield path
    for number in count(2):
        yield path.with_name(f"{path.stem}-{number}{path.suffix}")


def marked(photo: bytes) -> bytes:
    """Adds MARK to an encoded photo: as a comment in JPEG and PNG, and after the end of the other formats."""
    mark = MARK.encode()
    if photo.startswith(b"\xff\xd8"):
        return b"".join((memoryview(photo)[:-2], b"\xff\xfe", struct.pack(">H", len(mark) + 2), mark, photo[-2:]))
    if photo.startswith(b"\x89PNG"):
        text = b"tEXtComment\0" + mark
        chunk = struct.pack(">I", len(text) - 4) + text + struct.pack(">I", zlib.crc32(text))
        return b"".join((memoryview(photo)[:-12], chunk, photo[-12:]))
    return photo + mark


def _lone_target(source: Source, output: Path) -> Path:
    suffixes = _PHOTO_SUFFIXES if source.is_photo else _VIDEO_SUFFIXES
    if output.is_dir() or not (output.suffix or output.exists()):
        return output / _saveable(Path(source.path.name if source.path else "camera"), suffixes, suffixes[0])
    if output.suffix.lower() not in suffixes:
        raise FruitjetError(f"Cannot save a {source.kind} as {output}. End the name in {', '.join(suffixes)}.")
    return output


def _in_folder(inputs: Dict[str, Path], folder: Path) -> Dict[str, Path]:
    """Numbers the names that differ only in case, which a memory stick would take for one."""
    if folder.is_file() or (folder.suffix.lower() in _PHOTO_SUFFIXES + _VIDEO_SUFFIXES and not folder.is_dir()):
        raise FruitjetError(f"A folder's photos are saved in a folder, and {folder} names a file. Try -o annotated")
    taken = set()
    targets = {}
    for name in inputs:
        wanted = folder / _saveable(Path(name), _PHOTO_SUFFIXES, ".jpg")
        targets[name] = next(path for path in numbered(wanted) if str(path).casefold() not in taken)
        taken.add(str(targets[name]).casefold())
    return targets


def _saveable(name: Path, suffixes: Container[str], otherwise: str) -> Path:
    return name if name.suffix.lower() in suffixes else name.with_suffix(otherwise)


def _protect_inputs(source: Source, inputs: Dict[str, Path], targets: Dict[str, Path]) -> None:
    originals = set(map(_identity, inputs.values())) - {None}
    for target in targets.values():
        if _identity(target) in originals:
            raise FruitjetError(f"Saving {target} would replace an input. Choose another place with -o.")
        refuse_inside(source, target, "-o")


def _is_original(path: Path) -> bool:
    """Whether it holds binary data, as every photo and video does, without our mark."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_MARK_WITHIN_BYTES)
        file.seek(max(0, path.stat().st_size - _MARK_WITHIN_BYTES))
        return b"\0" in start and MARK.encode() not in start + file.read()


def _identity(path: Path) -> Optional[Tuple[int, int]]:
    """The same for every spelling of a file's name, and every link to it."""
    try:
        status = Path(os.path.realpath(path)).stat()  # realpath sees through folders that are yet to be made
    except OSError:
        return None
    return status.st_dev, status.st_ino
