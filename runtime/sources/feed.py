"""The live view of a source: its newest frame, and what is wrong when there is none."""

import logging
import threading
import time
from collections import deque
from contextlib import closing
from typing import Callable, Deque, NamedTuple, Optional

from fruitjet.core.errors import SourceError
from fruitjet.runtime.frames import Frame
from fruitjet.runtime.sources.base import Source
from fruitjet.runtime.sources.capture_parent import SILENT

_STALE_S = 2.5
_RETRY_EVERY_S = 3.0  # from the start of one attempt to the start of the next
_CLOSE_S = 2.0
_RATE_FRAMES = 120
_RATE_MIN_S = 0.25  # a connection starts with a burst

log = logging.getLogger(__name__)


class FeedStatus(NamedTuple):
    problem: Optional[str]  # None while frames are arriving
    fps: Optional[float]  # as measured; None during a problem
    frames: int
    dropped: int  # replaced before they were taken
    reconnects: int


class Feed:
    """Reads a source on its own thread, and reopens it whenever it fails. `on_frame` is called on that thread."""

    def __init__(self, source: Source, on_frame: Callable[[], None]) -> None:
        self.source = source
        self.resumed_at = 0.0  # the capture time of the first frame after the last problem
        self._on_frame = on_frame
        self._stale_s = max(_STALE_S, 2 / (source.fps or 1))  # a time-lapse video is slow, not stalled
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._supervise, name="fruitjet-feed", daemon=True)
        self._lock = threading.Lock()
        self._newest: Optional[Frame] = None
        self._untaken: Optional[Frame] = None
        self._problem: Optional[str] = "Waiting for the first frame."
        self._arrivals: Deque[float] = deque(maxlen=_RATE_FRAMES)
        self._frames = self._dropped = self._reconnects = 0

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self.is_alive():
            self._thread.join(_CLOSE_S)

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def take(self) -> Optional[Frame]:
        """The newest frame, unless it has been taken already."""
        with self._lock:
            frame, self._untaken = self._untaken, None
        return frame

    def peek(self) -> Optional[Frame]:
        return self._newest

    def status(self) -> FeedStatus:
        with self._lock:
            if self._arrivals and time.monotonic() - self._arrivals[-1] > self._stale_s:
                self._report(SILENT)
            span = self._arrivals[-1] - self._arrivals[0] if self._arrivals else 0
            fps = (len(self._arrivals) - 1) / span if span > _RATE_MIN_S else None
            return FeedStatus(self._problem, fps, self._frames, self._dropped, self._reconnects)

    def _supervise(self) -> None:
        while not self._stop.is_set():
            retry_at = time.monotonic() + _RETRY_EVERY_S
            problem = "The stream has ended."
            try:
                with closing(self.source.live(self._stop)) as frames:
                    for frame in frames:
                        self._publish(frame)
                        self._on_frame()
            except SourceError as error:
                problem = str(error)
            if not self._stop.is_set():
                with self._lock:
                    self._report(problem)
            self._stop.wait(retry_at - time.monotonic())

    def _publish(self, frame: Frame) -> None:
        with self._lock:
            if self._problem is not None:
                self._problem, self.resumed_at = None, frame.captured
                self._reconnects += self._frames > 0
                log.info("%s: Receiving %dx%d.", self.source.name, frame.image.shape[1], frame.image.shape[0])
            self._frames += 1
            self._dropped += self._untaken is not None
            self._newest = self._untaken = frame
            self._arrivals.append(time.monotonic())

    def _report(self, problem: str) -> None:
        self._arrivals.clear()
        if problem != self._problem:
            self._problem = problem
            log.warning("%s: %s", self.source.name, problem)
