"""Gives each source's newest frame to the engine in turn, and publishes the results in order."""

import logging
import math
import threading
import time
from collections import deque
from concurrent.futures import Future
from typing import Callable, Deque, List, NamedTuple, Optional, Sequence, Tuple

from fruitjet.runtime.detector import Detector
from fruitjet.runtime.fieldlog.source_log import SourceLog
from fruitjet.runtime.frames import Frame, Result, StageTimes
from fruitjet.runtime.live.channel import Channel
from fruitjet.runtime.live.classes import without
from fruitjet.runtime.live.pacing import Pacer
from fruitjet.runtime.sources import Feed, Source
from fruitjet.runtime.tiling import inferences

_HUNG_AFTER_S = 10.0
_HUNG_AFTER_INFERENCES = 20

log = logging.getLogger(__name__)


class _Job(NamedTuple):
    channel: int
    future: "Future[Result]"
    submitted: float
    inferences: int


class Pipeline:
    """Captures from `start()`, and detects from the first `use()`.

    One thread submits frames and another tracks and publishes results, so that neither waits for the other.
    """

    def __init__(self, sources: Sequence[Source], logs: Sequence[Optional[SourceLog]]) -> None:
        self._may_submit, self._may_publish = threading.Event(), threading.Event()
        self.channels = [
            Channel(source, Feed(source, self._on_frame), source_log, len(sources))
            for source, source_log in zip(sources, logs)
        ]
        self.hidden: Tuple[str, ...] = ()  # classes that are counted, but left out of the results
        self.listeners: List[Callable[[int, Result], None]] = []  # called with a channel's index; must not block
        self._turns = deque(range(len(sources)))  # the channel that has waited longest comes first
        self._jobs: Deque[_Job] = deque()
        self._swapping = threading.Lock()
        self._closing = self._wants_frame = False
        self._failure: Optional[str] = None
        self._progressed = self._tiles_done_by = time.monotonic()
        self._threads: List[threading.Thread] = []

    def start(self) -> None:
        for channel in self.channels:
            channel.feed.start()

    def use(self, detector: Detector, usual: StageTimes) -> None:
        """Once this returns, the previous detector gets no more frames. `usual` is for one inference."""
        with self._swapping:
            self._detector, self._usual, self._pacer = detector, usual, Pacer(detector.engine)
        if not self._threads:
            self._progressed = time.monotonic()
            self._start_worker("fruitjet-submit", self._may_submit, self._submit_due)
            self._start_worker("fruitjet-publish", self._may_publish, self._publish_finished)

    def detect(self, frame: Frame) -> Result:
        """A picture from outside, between the sources' frames."""
        future, _ = self._submit(frame)
        return without(future.result(), self.hidden)

    def fault(self) -> Optional[str]:
        """What has stopped for good, or None while every worker is progressing."""
        for channel in self.channels:
            if not channel.feed.is_alive():
                return f"The reader of {channel.source.name} has died."
        if self._failure or not self._threads:
            return self._failure
        stalled = time.monotonic() - max(self._progressed, self._tiles_done_by)
        if stalled > max(_HUNG_AFTER_S, _HUNG_AFTER_INFERENCES * self._usual.inference_ms / 1e3):
            return f"The engine has given no result for {stalled:.0f} s."
        return None

    def close(self) -> None:
        self._closing = True
        self._may_submit.set()
        self._may_publish.set()
        releases = [threading.Thread(target=channel.feed.close) for channel in self.channels]
        for release in releases:  # together, because each frozen camera takes its time
            release.start()
        for thread in (*releases, *self._threads):
            thread.join()

    def _start_worker(self, name: str, wake: threading.Event, step: Callable[[], float]) -> None:
        """`step` gives the seconds until it is worth calling again, unless `wake` is set sooner."""

        def run() -> None:
            try:
                while not self._closing:
                    wake.wait(min(step(), 1.0))
                    wake.clear()
            except Exception as error:
                log.exception("The pipeline stopped")
                self._failure = f"The pipeline stopped: {error}"

        self._threads.append(threading.Thread(target=run, name=name, daemon=True))
        self._threads[-1].start()

    def _submit_due(self) -> float:
        while not self._closing:
            now, jobs = time.monotonic(), list(self._jobs)
            self._progressed = jobs[0].submitted if jobs else now
            if len(jobs) >= self._pacer.most_unpublished:
                break
            running = sum(not job.future.done() for job in jobs)
            delay = self._pacer.delay(running, now)
            if delay > 0:
                return delay
            if not self._submit_next(now):
                break
            if not running:
                self._pacer.began(now + self._usual.preprocess_ms / 1e3, self._usual)
        return math.inf

    def _submit_next(self, now: float) -> bool:
        self._wants_frame = True  # before looking, or a frame could slip in between
        for index in self._turns:
            channel = self.channels[index]
            frame = channel.feed.take()
            if frame is not None:
                self._wants_frame = False
                self._turns.remove(index)
                self._turns.append(index)
                future, count = self._submit(frame)
                self._pacer.inferences = count
                future.add_done_callback(self._finished)
                if channel.log:
                    channel.log.counting.prepare(frame)
                self._jobs.append(_Job(index, future, now, count))  # only now, as tracking must follow preparing
                if future.done():
                    self._may_publish.set()
                return True
        return False

    def _submit(self, frame: Frame) -> Tuple["Future[Result]", int]:
        """Also gives the number of inferences that the frame takes."""
        with self._swapping:
            count = inferences(frame.shape, self._detector.tile) if self._detector.tile else 1
            if count > 1:  # a large photo's tiles keep the sources waiting, which is no sign of a hung engine
                busy_s = 2 * count * self._usual.inference_ms / 1e3
                self._tiles_done_by = max(self._tiles_done_by, time.monotonic() + busy_s)
            return self._detector.submit(frame), count

    def _on_frame(self) -> None:
        if self._wants_frame:  # a busy engine's next result wakes the thread anyway
            self._may_submit.set()

    def _finished(self, future: "Future[Result]") -> None:
        # The device moved on to the queued frame while this one's NMS ran.
        self._pacer.began(time.monotonic() - self._usual.postprocess_ms / 1e3, self._usual)
        self._may_submit.set()
        self._may_publish.set()

    def _publish_finished(self) -> float:
        while self._jobs and self._jobs[0].future.done():
            job = self._jobs[0]
            result = self.channels[job.channel].publish(job.future.result(), self.hidden)
            share = 0.2 / job.inferences
            self._usual = StageTimes._make([0.8 * old + share * new for old, new in zip(self._usual, result.times)])
            for listener in self.listeners:
                listener(job.channel, result)
            self._jobs.popleft()
            if len(self._jobs) + 1 >= self._pacer.most_unpublished:
                self._may_submit.set()
        return math.inf
