"""Keeps a live run's detections and video in segments, under a cap on disk space."""

import logging
import queue
import shutil
import threading
import time
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Dict, Iterator, NamedTuple, Optional

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.frames import Result
from fruitjet.runtime.outputs.base import Output
from fruitjet.runtime.outputs.segments import Segment, delete_oldest, stored_files

MIN_BYTES = 4_000_000
_MAX_OPEN_BYTES = 256_000_000
_SPARE_BYTES = 1_000_000  # left free on the disk, so that an open video can be finished
_SEGMENT_S = 60
_GAP_S = 5  # a source that is silent for longer ends its segment
_RETRY_S = 1
_QUEUED_PICTURES, _QUEUED_LINES = 8, 2000

log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    source_index: int
    captured: float
    clock: datetime
    line: Dict[str, Any]
    result: Optional[Result]  # None where the picture was dropped


class Recorder(Output):
    """Writes on its own thread. While it cannot, `problem` says why."""

    name = "record"

    def __init__(self, folder: Path, max_bytes: int) -> None:
        if max_bytes < MIN_BYTES:
            raise FruitjetError(f"A recording needs a cap of at least {MIN_BYTES // 10**6} MB. Raise the cap.")
        self.problem: Optional[str] = None
        self._folder = folder
        self._open_bytes = min(max_bytes // 4, _MAX_OPEN_BYTES)  # the part of the cap that open segments share
        self._finished_bytes = max_bytes - self._open_bytes
        self._segments: Dict[int, Segment] = {}
        self._number = 0
        self._retry_at = 0.0
        self._queue: queue.Queue[Optional[_Entry]] = queue.Queue()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="fruitjet-recorder", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def add(self, source_index: int, result: Result) -> None:
        """Never waits. If writing falls behind, pictures are dropped long before detections."""
        waiting = self._queue.qsize()
        if waiting >= _QUEUED_LINES:
            self._report("The disk does not keep up. Use a faster one.")
            return
        captured = result.frame.captured
        clock = datetime.fromtimestamp(time.time() - (time.monotonic() - captured), timezone.utc)
        line = {"time": clock.isoformat(timespec="milliseconds"), **result.to_json()}
        self._queue.put(_Entry(source_index, captured, clock, line, result if waiting < _QUEUED_PICTURES else None))

    def close(self) -> None:
        self._closing = True
        self._queue.put(None)
        if self._thread.is_alive():
            self._thread.join(timeout=0.9)  # a disk that hangs must not hold up the exit

    def _run(self) -> None:
        while True:
            try:
                entry = self._queue.get(timeout=_RETRY_S)
            except queue.Empty:
                self._finish_due(time.monotonic())
                continue
            if entry is None:
                break
            self._finish_due(entry.captured)
            if time.monotonic() >= self._retry_at:
                self._record(entry)
        self._finish_all()

    def _record(self, entry: _Entry) -> None:
        with self._pausing_on_failure():
            segment = self._segments.get(entry.source_index) or self._begin(entry)
            self._require_space()
            segment.write_line(entry.line, entry.captured)
            if entry.result and not self._closing:
                segment.write_picture(entry.result)
            if self._queue.qsize() < _QUEUED_LINES // 2:
                self.problem = None
            return
        self._finish_all()

    def _begin(self, entry: _Entry) -> Segment:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._number = 1 + max([self._number, *(number for number, _ in stored_files(self._folder))])
        self._trim()
        segment = Segment(self._folder, self._number, entry.source_index, entry.clock, entry.captured)
        self._segments[entry.source_index] = segment
        return segment

    def _require_space(self) -> None:
        if shutil.disk_usage(str(self._folder)).free < _SPARE_BYTES:
            raise FruitjetError("The disk is full. Free some space, or lower the cap.")

    def _finish_due(self, now: float) -> None:
        for source_index, segment in list(self._segments.items()):
            with self._pausing_on_failure():
                # Half its share, because the encoder holds back some of what it was given.
                is_large = segment.size() > self._open_bytes / len(self._segments) / 2
                if is_large or now - segment.started >= _SEGMENT_S or now - segment.latest > _GAP_S:
                    self._finish(source_index)

    def _finish_all(self) -> None:
        for source_index in list(self._segments):
            with self._pausing_on_failure():
                self._finish(source_index)

    def _finish(self, source_index: int) -> None:
        self._segments.pop(source_index).finish()
        self._trim()

    def _trim(self) -> None:
        in_use = {segment.number for segment in self._segments.values()}
        delete_oldest([file for file in stored_files(self._folder) if file[0] not in in_use], self._finished_bytes)

    @contextmanager
    def _pausing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, FruitjetError) as error:
            self._retry_at = time.monotonic() + _RETRY_S
            self._report(f"{error.strerror}. Check the disk." if isinstance(error, OSError) else str(error))

    def _report(self, cause: str) -> None:
        problem = f"Recording to {self._folder} is interrupted. {cause}"
        if self.problem is None:
            log.warning("%s", problem)
        self.problem = problem
