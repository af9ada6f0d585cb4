"""The live view of a source: its newest frame, and what is wrong when there is none."""

import logging
import threading
import time
from collections import deque
from contextlib import closing
from typing import Callable, Deque, NamedTuple, Optional, Union

from fruitjet.core.errors import SourceError
from fruitjet.runtime.frames import Frame
from fruitjet.runtime.sources.base import Offer, Source
from fruitjet.runtime.sources.capture_parent import SILENT
from fruitjet.runtime.sources.picture_faults import PICTURE_FAULTS, PictureCheck

_STALE_S = 2.5
_RETRY_EVERY_S = 3.0  # from the start of one attempt to the start of the next
_WATCH_EVERY_S = 0.25
_CHECK_EVERY_S = 1.0
_DELIVERY_S = 0.1  # a camera's process that takes longer to hand over a frame must not hold up other cameras
_CLOSE_S = 2.0
_RATE_FRAMES = 120
_RATE_MIN_S = 0.25  # a connection starts with a burst

log = logging.getLogger(__name__)


class FeedStatus(NamedTuple):
    problem: Optional[str]  # None while frames are arriving at the source's own pace
    fps: Optional[float]  # as measured; None during a problem
    frames: int
    dropped: int  # replaced before they were taken
    reconnects: int
    picture_fault: Optional[str] = None  # a key of PICTURE_FAULTS; frames go on arriving meanwhile


class Feed:
    """Reads a source on its own thread, and reopens it whenever it fails. A second thread watches for stalls.

    `on_frame` is called on the reading thread whenever there is a new frame to take.
    """

    def __init__(self, source: Source, on_frame: Callable[[], None]) -> None:
        self.source = source
        self.resumed_at = 0.0  # the capture time of the first frame after the last problem
        self._on_frame = on_frame
        self._stop = threading.Event()
        self._reader = threading.Thread(target=self._supervise, name="fruitjet-feed", daemon=True)
        self._watcher = threading.Thread(target=self._watch, name="fruitjet-watch", daemon=True)
        self._changed = threading.Condition()
        self._newest: Optional[Frame] = None
        self._untaken: Optional[Frame] = None
        self._offered: Optional[int] = None  # the number of a newer frame, which the camera's process still holds
        self._is_awaited = False  # `take` is waiting for the offered frame
        self._is_overdue = False  # it did not come in time, so `take` waits no more until a frame does
        self._problem: Optional[str] = "Waiting for the first frame."
        self._picture = PictureCheck(can_freeze=source.is_live, has_key_frames=source.has_key_frames)
        self._arrivals: Deque[float] = deque(maxlen=_RATE_FRAMES)  # since the last problem
        self._last_three: Deque[float] = deque(maxlen=3)  # since the source was opened
        self._frames = self._taken = self._reconnects = 0

    @property
    def patience_s(self) -> float:
        """How long a gap between frames may be. A low stated rate, or two long gaps in a row, extends it."""
        times = list(self._last_three)
        usual_gap = min(times[1] - times[0], times[2] - times[1]) if len(times) == 3 else 0
        return max(_STALE_S, 2 * self.source.interval_s, 2 * usual_gap)

    def start(self) -> None:
        self._reader.start()
        self._watcher.start()

    def close(self) -> None:
        self._stop.set()
        for thread in (self._reader, self._watcher):
            if thread.is_alive():
                thread.join(_CLOSE_S)

    def is_alive(self) -> bool:
        return self._reader.is_alive() and self._watcher.is_alive()

    def take(self) -> Optional[Frame]:
        """The newest frame, unless it has been taken already. Only this has a camera's frame copied to us."""
        with self._changed:
            if self._untaken is None:
                self.source.request_frame()
                self._await_offered()
            frame, self._untaken = self._untaken, None
            self._taken += frame is not None
        return frame

    def peek(self) -> Optional[Frame]:
        """The newest frame that has been copied to us, which a working source renews at least every two seconds."""
        return self._newest

    def status(self) -> FeedStatus:
        with self._changed:
            span = self._arrivals[-1] - self._arrivals[0] if self._arrivals else 0
            fps = (len(self._arrivals) - 1) / span if span > _RATE_MIN_S else None
            dropped = self._frames - self._taken - (self._untaken is not None) - (self._offered is not None)
            fault = None if self._problem else self._picture.fault
            return FeedStatus(self._problem, fps, self._frames, dropped, self._reconnects, fault)

    def _await_offered(self) -> None:
        if self._offered is not None and not self._is_overdue and threading.current_thread() is not self._reader:
            self._is_awaited = True
            self._is_overdue = not self._changed.wait_for(lambda: self._untaken, _DELIVERY_S)
            self._is_awaited = False

    def _supervise(self) -> None:
        while not self._stop.is_set():
            retry_at = time.monotonic() + _RETRY_EVERY_S
            problem = "The stream has ended."
            try:
                with closing(self.source.live(self._stop)) as arrivals:
                    for arrival in arrivals:
                        self._publish(arrival)
                        self._on_frame()
            except SourceError as error:
                problem = str(error)
            if not self._stop.is_set():
                with self._changed:
                    self._offered = None
                    self._last_three.clear()
                    self._report(problem)
            self._stop.wait(retry_at - time.monotonic())

    def _publish(self, arrival: Union[Frame, Offer]) -> None:
        with self._changed:
            is_new = arrival.number != self._offered
            if isinstance(arrival, Offer):
                self._offered = arrival.number
                self._untaken = self._untaken if self._is_awaited else None
            else:
                self._offered, self._is_overdue = None, False
                self._newest = self._untaken = arrival
                self._changed.notify_all()
            if is_new:
                self._count(arrival.captured)

    def _count(self, captured: float) -> None:
        if self._problem is not None:
            self._problem, self.resumed_at = None, captured
            self._reconnects += self._frames > 0
            height, width = self._newest.shape if self._newest else (0, 0)
            log.info("%s: Receiving %dx%d.", self.source.name, width, height)
        self._frames += 1
        now = time.monotonic()
        self._arrivals.append(now)
        self._last_three.append(now)

    def _watch(self) -> None:
        checked, check_at = -1.0, 0.0
        while not self._stop.wait(_WATCH_EVERY_S):
            with self._changed:
                if self._arrivals and time.monotonic() - self._arrivals[-1] > self.patience_s:
                    self._report(SILENT)
            if self.source.is_tracked and self._newest and time.monotonic() >= check_at:
                if self._newest.captured == checked:
                    self.source.request_frame()  # nobody else is taking frames
                else:
                    checked, check_at = self._newest.captured, time.monotonic() + _CHECK_EVERY_S
                    self._check_picture(self._newest)

    def _check_picture(self, frame: Frame) -> None:
        before = self._picture.fault
        self._picture.update(frame)
        if self._picture.fault and self._picture.fault != before:
            log.warning("%s: %s", self.source.name, PICTURE_FAULTS[self._picture.fault])

    def _report(self, problem: str) -> None:
        self._arrivals.clear()
        if problem != self._problem:
            self._problem = problem
            log.warning("%s: %s", self.source.name, problem)
