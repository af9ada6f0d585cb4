"""The files of a recording: for each source and minute, one of detections and one of video."""

import json
import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from fruitjet.runtime.drawing import annotate
from fruitjet.runtime.frames import Result
from fruitjet.runtime.outputs.video_writer import VideoFile

_VIDEO_FPS, _VIDEO_SIDE = 10, 960  # modest, because the CPU encodes it
_OWN_FILE = re.compile(r"fruitjet-(\d+)-source\d+-\d{8}T\d{6}Z\.(jsonl|mp4|unfinished\.mp4)")


class Segment:
    """An open segment. Its `number` gives its order, since a board with no clock may boot in the past."""

    def __init__(self, folder: Path, number: int, source_index: int, clock: datetime, captured: float) -> None:
        self.number = number
        self.started = self.latest = captured
        self._name = folder / f"fruitjet-{number:06}-source{source_index}-{clock:%Y%m%dT%H%M%SZ}"
        self._unfinished = self._name.with_suffix(".unfinished.mp4")
        self._video = VideoFile(self._unfinished, _VIDEO_FPS)
        self._lines = self._name.with_suffix(".jsonl").open("xb", buffering=0)
        self._line_bytes = 0

    def size(self) -> int:
        with suppress(FileNotFoundError):
            return self._line_bytes + self._unfinished.stat().st_size
        return self._line_bytes

    def write_line(self, line: Dict[str, Any], captured: float) -> None:
        rest = data = (json.dumps(line) + "\n").encode()
        while rest:  # a disk that fills takes part of it, and says why only at the next try
            rest = rest[self._lines.write(rest) :]
        self._line_bytes += len(data)
        self.latest = captured

    def write_picture(self, result: Result) -> None:
        seconds = result.frame.captured - self.started
        if self._video.is_due(seconds):
            self._video.write_at(annotate(result, _VIDEO_SIDE), seconds)

    def finish(self) -> None:
        """Leaves whole lines and a playable video safely on the disk, or else no such file."""
        try:
            with self._lines:
                self._lines.truncate(self._line_bytes)
                os.fsync(self._lines.fileno())
            if not self._line_bytes:
                self._name.with_suffix(".jsonl").unlink()
            self._video.close()
            with suppress(FileNotFoundError), self._unfinished.open("rb") as video:
                os.fsync(video.fileno())
                self._unfinished.replace(self._name.with_suffix(".mp4"))
        finally:
            with suppress(FileNotFoundError):
                self._unfinished.unlink()


def stored_files(folder: Path) -> List[Tuple[int, Path]]:
    """The recording's own files, oldest first, each with its segment's number."""
    matches = ((_OWN_FILE.fullmatch(path.name), path) for path in folder.iterdir())
    return sorted((int(match.group(1)), path) for match, path in matches if match)


def delete_oldest(files: List[Tuple[int, Path]], max_bytes: int) -> None:
    """Deletes whole segments until the rest fit."""
    sizes = [path.lstat().st_size for _, path in files]
    excess, deleting = sum(sizes) - max_bytes, None
    for (number, path), size in zip(files, sizes):
        if excess <= 0 and number != deleting:
            break
        path.unlink()
        excess, deleting = excess - size, number


class Recording(NamedTuple):
    """One segment. Either file may be missing: video is deleted first."""

    number: int
    source_index: int
    started: str  # ISO 8601, in UTC
    video: Optional[Path]
    detections: Optional[Path]


def list_recordings(folder: Path) -> List[Recording]:
    """Newest first, with the segments that are still being written."""
    found: Dict[Tuple[int, int, str], Dict[str, Path]] = {}
    for number, path in stored_files(folder) if folder.is_dir() else ():
        _, _, source, stamp = path.name.partition(".")[0].split("-")
        started = datetime.strptime(stamp, "%Y%m%dT%H%M%SZ").isoformat() + "+00:00"
        found.setdefault((number, int(source[6:]), started), {})["".join(path.suffixes)] = path
    return [Recording(*key, files.get(".mp4"), files.get(".jsonl")) for key, files in sorted(found.items())[::-1]]
