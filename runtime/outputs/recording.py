"""Keeps a live run's detections and video in segments, under a cap on disk space."""

import math
import shutil
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Dict, List, Optional

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.drawing import Style, annotate
from fruitjet.runtime.fieldlog.records import timestamp
from fruitjet.runtime.frames import Result
from fruitjet.runtime.outputs.base import QueuedOutput
from fruitjet.runtime.outputs.encoders import choose_encoder
from fruitjet.runtime.outputs.segments import VIDEO_SIDE, Segment, StoredFile, delete_until_within, stored_files

_MAX_OPEN_BYTES = 256_000_000
_FAR_ABOVE_CAP = 1.1  # recording never passes its own cap, so such a folder was made under a larger one
_SPARE_BYTES = 1_000_000  # left free on the disk, so that an open video can be finished
_SEGMENT_S = 60
_GAP_S = 5  # a source that is silent for longer ends its segment
_RETRY_S = 1
_QUEUED_PICTURES, _QUEUED_LINES = 8, 2000
_TOTAL_BIT_RATE = 1_000_000  # 450 MB an hour, for one source's detections and video together
_MIN_VIDEO_BIT_RATE, _MAX_VIDEO_BIT_RATE = 200_000, 520_000


@dataclass
class _Open:
    """A segment, with the times of capture of its first and last results."""

    segment: Segment
    first: float
    last: float


class Recorder(QueuedOutput):
    name = "record"

    def __init__(self, folder: Path, max_bytes: int, style: Style) -> None:
        super().__init__(f"Recording to {folder} is interrupted.", _QUEUED_LINES, is_live=True)
        self._folder, self._max_bytes, self._style = folder, max_bytes, style
        self._open_bytes = min(max_bytes // 4, _MAX_OPEN_BYTES)  # the part of the cap that open segments share
        self._open: Dict[int, _Open] = {}
        self._line_bit_rates: Dict[int, float] = {}  # of each source's last segment
        self._number = 0
        self._retry_at = 0.0
        choose_encoder()  # raises now if there is none
        with suppress(OSError):  # a failing disk is reported when recording starts, and must not stop detection
            self._require_near_cap(stored_files(folder))

    def add(self, source_index: int, result: Result) -> None:
        """If writing falls behind, pictures are dropped long before detections."""
        picture = result if self._jobs.qsize() < _QUEUED_PICTURES else None
        if not self._submit(partial(self._record, source_index, result.frame.captured, result.to_json(), picture)):
            self._report("The disk does not keep up. Use a faster one.")

    def _record(self, source_index: int, captured: float, line: Dict[str, Any], picture: Optional[Result]) -> None:
        if time.monotonic() < self._retry_at:
            return
        try:
            self._close_due(captured)
            opened = self._open.get(source_index) or self._begin(source_index, captured, line["captured_at"])
            self._write(opened, captured, line, picture)
        except Exception:
            self._retry_at = time.monotonic() + _RETRY_S
            self._finish()
            raise
        if self._jobs.qsize() < _QUEUED_LINES // 2:
            self.problem = None

    def _write(self, opened: _Open, captured: float, line: Dict[str, Any], picture: Optional[Result]) -> None:
        if shutil.disk_usage(str(self._folder)).free < _SPARE_BYTES:
            raise FruitjetError("The disk is full. Free some space, or lower --record-cap.")
        opened.segment.lines.write_json({"time": timestamp(line["captured_at"]), **line})
        opened.last = captured
        video, seconds = opened.segment.video, captured - opened.first
        if picture and video.is_due(seconds) and not self._stopping.is_set():
            video.write(annotate(picture, VIDEO_SIDE, self._style), seconds)

    def _begin(self, source_index: int, captured: float, unix_time: float) -> _Open:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._number = 1 + max([self._number, *(file.number for file in self._trim())])
        # Video gets what the detections leave, so that a crowded scene takes no more space.
        spare = round(_TOTAL_BIT_RATE - self._line_bit_rates.get(source_index, 0))
        bit_rate = min(max(spare, _MIN_VIDEO_BIT_RATE), _MAX_VIDEO_BIT_RATE)
        segment = Segment(self._folder, self._number, source_index, unix_time, bit_rate)
        self._open[source_index] = _Open(segment, captured, captured)
        return self._open[source_index]

    def _tick(self) -> None:
        if self._jobs.empty():
            self._close_due(time.monotonic())
        for opened in self._open.values():
            opened.segment.sync()

    def _close_due(self, now: float) -> None:
        for source_index, opened in list(self._open.items()):
            # Half its share, because the encoder holds back some of what it was given.
            is_large = opened.segment.size() > self._open_bytes / len(self._open) / 2
            is_over = now - opened.first >= _SEGMENT_S or now - opened.last > _GAP_S
            if is_large or is_over or not opened.segment.is_in_place():
                self._close(source_index)

    def _finish(self) -> None:
        with ExitStack() as each:  # one that fails must not leave the others open
            for source_index in self._open:
                each.callback(self._close, source_index)

    def _close(self, source_index: int) -> None:
        opened = self._open.pop(source_index)
        self._line_bit_rates[source_index] = 8 * opened.segment.lines.size() / max(opened.last - opened.first, 1)
        opened.segment.close()

    def _trim(self) -> List[StoredFile]:
        """Deletes old files to make room for the open segments. Returns the files that were there before."""
        files = stored_files(self._folder)
        self._require_near_cap(files)  # a memory stick can arrive after the start
        in_use = {opened.segment.number for opened in self._open.values()}
        delete_until_within((file for file in files if file.number not in in_use), self._max_bytes - self._open_bytes)
        return files

    def _require_near_cap(self, files: List[StoredFile]) -> None:
        stored = sum(file.size for file in files)
        if stored > _FAR_ABOVE_CAP * self._max_bytes:
            raise FruitjetError(
                f"{self._folder} holds {stored / 1e9:.3g} GB of recordings, far above the cap of "
                f"{self._max_bytes / 1e9:g} GB, so recording would delete many of them. To keep them, give "
                f"--record-cap {math.ceil(stored / 1e9) + 1} or more, or choose another folder."
            )
