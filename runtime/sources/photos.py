"""One photo, or a folder of them."""

import itertools
import logging
import threading
from collections import defaultdict
from pathlib import Path
from typing import Dict, List

from fruitjet.core.errors import SourceError
from fruitjet.core.images import FORMATS, IMAGE_SUFFIXES, holds_picture, list_files, read_image
from fruitjet.runtime.ahead import SharedGenerator
from fruitjet.runtime.frames import Frame
from fruitjet.runtime.sources.base import Frames, Source, paced
from fruitjet.runtime.sources.options import CaptureOptions

_PHOTO_FPS = 10.0  # often enough for a changed setting to show at once
_FOLDER_FPS = 1.0
_FAILURES_LISTED = 20
_SIDECAR_SUFFIXES = {".aae", ".cache", ".csv", ".db", ".ini", ".json", ".jsonl", ".md", ".txt", ".xml", ".xmp", ".yaml"}

log = logging.getLogger(__name__)


def is_photo(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in (".mjpg", ".mjpeg"):  # JPEGs end to end
        return False
    return (suffix in IMAGE_SUFFIXES and suffix != ".gif") or holds_picture(path)


class Photo(Source):
    kind = "photo"
    frame_count = 1

    def __init__(self, path: Path, options: CaptureOptions) -> None:
        self.name, self.path = path.name, path
        self._image = options.orient(read_image(path))

    def frames(self) -> Frames:
        yield Frame(self._image, self.name)

    def live(self, stop: threading.Event) -> Frames:
        return paced((frame for frame in itertools.cycle(self.frames())), _PHOTO_FPS, stop)


class Folder(Source):
    kind = "folder"

    def __init__(self, path: Path, options: CaptureOptions) -> None:
        self.name, self.path = str(path), path
        self._options = options
        files = {file.relative_to(path).as_posix(): file for file in list_files(path)}
        self._photos = {name: file for name, file in files.items() if file.suffix.lower() in IMAGE_SUFFIXES}
        _name_skipped([name for name in files if name not in self._photos])
        self.frame_count = len(self._photos)
        if not self._photos:
            raise SourceError(f"{path} holds no photos. Give a folder of {FORMATS} files.")

    def frames(self) -> Frames:
        """A photo is decoded only when it is asked for, because it may be very large."""
        return SharedGenerator(self._all())

    def live(self, stop: threading.Event) -> Frames:
        return paced(self._slide_show(), _FOLDER_FPS, stop)

    def _all(self) -> Frames:
        failures: Dict[str, str] = {}
        yield from self._readable(failures)
        if failures:
            raise self._error(failures)

    def _slide_show(self) -> Frames:
        reported: Dict[str, str] = {}
        while True:
            failures: Dict[str, str] = {}
            yield from self._readable(failures)
            if len(failures) == len(self._photos):
                raise self._error(failures)
            if failures and failures != reported:
                log.warning("%s", self._error(failures))
            reported = failures

    def _readable(self, failures: Dict[str, str]) -> Frames:
        for name, photo in self._photos.items():
            try:
                yield Frame(self._options.orient(read_image(photo)), name)
            except SourceError as error:
                failures[name] = str(error)

    def _error(self, failures: Dict[str, str]) -> SourceError:
        lines = [f"{len(failures)} of the {len(self._photos)} photos in {self.name} could not be read:"]
        lines += list(failures.values())[:_FAILURES_LISTED]
        if len(failures) > _FAILURES_LISTED:
            lines.append(f"and {len(failures) - _FAILURES_LISTED} more.")
        return SourceError("\n  ".join(lines))


def _name_skipped(names: List[str]) -> None:
    """Raw photos and videos must not be passed over in silence. Labels and the like are expected."""
    kinds = defaultdict(list)
    for name in names:
        kinds[Path(name).suffix.lower()].append(name)
    for suffix, (first, *others) in kinds.items():
        if suffix not in _SIDECAR_SUFFIXES:
            more = f" and {len(others)} more like it" if others else ""
            log.warning("Skipped %s%s: a folder is read for its %s files only.", first, more, FORMATS)
