"""Saves annotated photos and videos, on a thread of its own."""

import logging
import os
import shutil
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Callable, ContextManager, Deque, Dict, Iterator, Optional, Tuple

from fruitjet.core.errors import FruitjetError, SourceError
from fruitjet.core.files import replacing
from fruitjet.core.images import list_images
from fruitjet.runtime.drawing import annotate, encode_image, encode_jpeg
from fruitjet.runtime.frames import Result
from fruitjet.runtime.outputs.video_writer import VIDEO_SUFFIXES, VideoFile
from fruitjet.runtime.sources import Source
from fruitjet.runtime.sources.video import USUAL_FPS

Save = Callable[[Result], None]

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
_OTHER_PHOTO_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".webp")
_PHOTO_SUFFIXES = _JPEG_SUFFIXES + _OTHER_PHOTO_SUFFIXES
_MAX_WAITING = 3

log = logging.getLogger(__name__)


def input_files(source: Source) -> Dict[str, Path]:
    """The files that a source reads, by the name that their frames carry."""
    if source.path is None:
        return {}
    if source.kind == "folder":
        return {photo.relative_to(source.path).as_posix(): photo for photo in list_images(source.path)}
    return {source.name: source.path}


def plan_outputs(source: Source, output: Path) -> Dict[str, Path]:
    """Where each input's annotated copy goes, by the name that its frames carry. Refuses what would harm an input."""
    inputs = input_files(source)
    is_file = output.suffix.lower() in _PHOTO_SUFFIXES + VIDEO_SUFFIXES and not output.is_dir()
    if source.kind == "folder":
        if is_file or output.is_file():
            raise FruitjetError(f"A folder's photos are saved in a folder, and {output} names a file. Try -o annotated")
        targets = _distinct({name: output / name for name in inputs})
    else:
        suffixes = _PHOTO_SUFFIXES if source.kind == "photo" else VIDEO_SUFFIXES
        if output.is_dir() or not (output.suffix or output.exists()):
            name = source.path or Path("camera")
            output /= name.name if name.suffix.lower() in suffixes else name.stem + suffixes[0]
        elif output.suffix.lower() not in suffixes:
            raise FruitjetError(f"Cannot save a {source.kind} as {output}. End the name in {', '.join(suffixes)}.")
        targets = {source.name: output}
    _protect_inputs(source, inputs, targets)
    return targets


def media_saver(source: Source, targets: Dict[str, Path]) -> ContextManager[Save]:
    """Lends a function that takes each of the source's results in turn."""
    if source.kind in ("video", "camera"):
        return _video_saver(source, targets[source.name])
    return _in_background(lambda result: _save_photo(result, targets[result.frame.source]))


@contextmanager
def output_file(path: Path, source: Source) -> Iterator[Path]:
    """Like `replacing`, but one bad photo or a pulled cable does not cost all that a folder or a camera gave."""
    with replacing(path) as partial:
        try:
            yield partial
        except SourceError:
            if source.kind in ("folder", "camera") and partial.exists() and partial.stat().st_size:
                names = (path.with_name(f"{path.stem}-incomplete-{number}{path.suffix}") for number in count(1))
                kept = next(name for name in chain([path], names) if not name.exists())
                shutil.move(str(partial), str(kept))
                log.warning("The results for what could be read are in %s.", kept)
            raise


@contextmanager
def _video_saver(source: Source, path: Path) -> Iterator[Save]:
    """A file's every frame, at the file's rate; a camera's frames at the moments when they were taken."""
    started: Optional[float] = None

    def write(result: Result) -> None:
        nonlocal started
        started = started or result.frame.captured
        seconds = result.frame.captured - started
        if source.kind == "video":
            video.write(annotate(result))
        elif video.is_due(seconds):
            video.write_at(annotate(result), seconds)

    with output_file(path, source) as partial:
        video = VideoFile(partial, source.fps or USUAL_FPS)
        with closing(video), _in_background(write) as save:
            yield save


@contextmanager
def _in_background(save: Save) -> Iterator[Save]:
    """Saves in order, a few results behind the caller, who is given any error."""
    waiting: Deque[Future] = deque()
    with ThreadPoolExecutor(1, "fruitjet-saver") as thread:

        def submit(result: Result) -> None:
            waiting.append(thread.submit(save, result))
            if len(waiting) > _MAX_WAITING:
                waiting.popleft().result()

        try:
            yield submit
        finally:
            for saved in waiting:
                saved.result()


def _save_photo(result: Result, path: Path) -> None:
    picture, suffix = annotate(result), path.suffix.lower()
    data = encode_image(picture, suffix) if suffix in _OTHER_PHOTO_SUFFIXES else encode_jpeg(picture)
    # Waiting for the disk is slow, and only matters where there is an older picture to lose.
    with replacing(path, durable=path.exists()) as partial:
        partial.write_bytes(data)


def _distinct(targets: Dict[str, Path]) -> Dict[str, Path]:
    """Numbers the names that differ only in case, which a memory stick would take for one."""
    taken = set()
    distinct = {}
    for name, wanted in targets.items():
        path, copy = wanted, 1
        while str(path).casefold() in taken:
            copy += 1
            path = wanted.with_name(f"{wanted.stem}-{copy}{wanted.suffix}")
        taken.add(str(path).casefold())
        distinct[name] = path
    return distinct


def _protect_inputs(source: Source, inputs: Dict[str, Path], targets: Dict[str, Path]) -> None:
    originals = set(map(_identity, inputs.values())) - {None}
    folder = _identity(source.path) if source.kind == "folder" and source.path else None
    for target in targets.values():
        if _identity(target) in originals:
            raise FruitjetError(f"Saving {target} would replace an input. Choose another place with -o.")
        if folder and folder in map(_identity, Path(os.path.realpath(target)).parents):
            raise FruitjetError(
                f"{target} is inside {source.path}, so the next run would take it for an input. "
                "Choose a folder outside it with -o."
            )


def _identity(path: Path) -> Optional[Tuple[int, int]]:
    """The same for every spelling of a file's name, and every link to it."""
    try:
        status = Path(os.path.realpath(path)).stat()  # realpath sees through folders that are yet to be made
    except OSError:
        return None
    return status.st_dev, status.st_ino
