"""The files of a recording: for each source and minute, one of detections and one of video."""

import logging
import re
from contextlib import ExitStack, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Dict, Iterable, List, NamedTuple, Optional, Tuple

from fruitjet.runtime.outputs.growing_files import LineFile, VideoFile

VIDEO_FPS, VIDEO_SIDE = 10, 960  # modest, because an Orin Nano encodes on its CPU
_STAMP = "%Y%m%dT%H%M%SZ"
# Version 0.1 left .unfinished.mp4 files after a power cut. They do not play, but they count towards the cap.
_OWN_FILE = re.compile(r"fruitjet-(\d+)-source(\d+)-(\d{8}T\d{6}Z)(\.jsonl|\.mp4|\.unfinished\.mp4)")

log = logging.getLogger(__name__)


class Segment:
    """An open segment. Its `number` gives its order, since a board with no clock may boot in the past."""

    def __init__(self, folder: Path, number: int, source_index: int, unix_time: float, bit_rate: int) -> None:
        self.number = number
        stamp = datetime.fromtimestamp(unix_time, timezone.utc).strftime(_STAMP)
        name = folder / f"fruitjet-{number:06}-source{source_index}-{stamp}"
        with ExitStack() as files:
            self.lines = LineFile(name.with_suffix(".jsonl"))
            files.callback(self.lines.close)
            self.video = VideoFile(name.with_suffix(".mp4"), VIDEO_FPS, bit_rate)
            files.callback(self.video.close)
            self.close = files.pop_all().close

    def size(self) -> int:
        return self.lines.size() + self.video.size()

    def is_in_place(self) -> bool:
        """Whether nobody has deleted or moved its files."""
        return self.lines.path.exists() and self.video.path.exists()

    def sync(self) -> None:
        self.lines.sync()
        self.video.sync()


class StoredFile(NamedTuple):
    number: int
    source_index: int
    stamp: str
    suffix: str
    path: Path
    size: int


class Recording(NamedTuple):
    """One segment. Either file may be missing, and video is deleted first."""

    number: int
    source_index: int
    started: str  # ISO 8601, in UTC
    video: Optional[Path]
    detections: Optional[Path]


def stored_files(folder: Path) -> List[StoredFile]:
    """The recording's own files, oldest first."""
    found = []
    for path in folder.iterdir() if folder.is_dir() else ():
        match = _OWN_FILE.fullmatch(path.name)
        if match:
            number, source_index, stamp, suffix = match.groups()
            with suppress(FileNotFoundError):  # deleted since the listing
                found.append(StoredFile(int(number), int(source_index), stamp, suffix, path, path.lstat().st_size))
    return sorted(found)


def list_recordings(folder: Path) -> List[Recording]:
    """Newest first, with the segments that are still being written."""
    segments: Dict[Tuple[int, int, str], Dict[str, Path]] = {}
    for file in reversed(stored_files(folder)):
        if file.size and file.suffix in (".mp4", ".jsonl"):
            started = re.sub(r"(....)(..)(..)T(..)(..)(..)Z", r"\1-\2-\3T\4:\5:\6+00:00", file.stamp)
            segments.setdefault((file.number, file.source_index, started), {})[file.suffix] = file.path
    return [Recording(*key, paths.get(".mp4"), paths.get(".jsonl")) for key, paths in segments.items()]


def delete_until_within(files: Iterable[StoredFile], max_bytes: int) -> None:
    """Deletes the oldest video first, and detections only when no video is left."""
    doomed = sorted(files, key=lambda file: (file.suffix == ".jsonl", file.number))
    excess = sum(file.size for file in doomed) - max_bytes
    for file in doomed:
        if excess <= 0:
            break
        with suppress(FileNotFoundError):
            file.path.unlink()
            log.info("Deleted %s (%.1f MB) to stay under --record-cap.", file.path, file.size / 1e6)
        excess -= file.size
