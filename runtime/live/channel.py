"""One live source: its feed, its newest result, its log and its recent speed."""

import math
import time
from collections import deque
from typing import Deque, List, NamedTuple, Optional, Tuple

from fruitjet.runtime.fieldlog.source_log import SourceLog
from fruitjet.runtime.frames import Result
from fruitjet.runtime.live.classes import without
from fruitjet.runtime.sources import Feed, Source

_MOSTLY_WAITING = 0.25  # the share of the time spent working
_RECENT_S = 3.0
_RECENT_FRAMES = 120
_TOO_FAST_S = 2.0


class Published(NamedTuple):
    sequence: int  # rises by one with each result, whereas frame numbers skip and start again
    result: Result


class Timing(NamedTuple):
    at: float
    preprocess_ms: float
    inference_ms: float
    postprocess_ms: float
    tracking_ms: float
    age_ms: float  # from capture to publication


class Channel:
    def __init__(self, source: Source, feed: Feed, log: Optional[SourceLog], sharing: int) -> None:
        """Photos have no `log`, and are not tracked. `sharing` is how many channels take turns on the engine."""
        self.source = source
        self.feed = feed
        self.log = log
        self.newest: Optional[Published] = None
        self.unfiltered: Optional[Result] = None  # the newest result, with the hidden classes too
        self._sharing = sharing
        self._timings: Deque[Timing] = deque(maxlen=_RECENT_FRAMES)
        self._too_fast_at = -math.inf

    @property
    def frames(self) -> int:
        return self.newest.sequence if self.newest else 0

    def publish(self, result: Result, hidden: Tuple[str, ...]) -> Result:
        started = time.monotonic()
        self.unfiltered = self.log.counting.track(result) if self.log else result
        result = without(self.unfiltered, hidden)
        now = time.monotonic()
        if result.too_fast:
            self._too_fast_at = now
        self._timings.append(Timing(now, *result.times, (now - started) * 1e3, (now - result.frame.captured) * 1e3))
        self.newest = Published(self.frames + 1, result)
        return result

    def problem(self) -> Optional[str]:
        """Why the newest result does not show the present, or None if it does. The feed decides what is stale."""
        problem, newest = self.feed.status().problem, self.newest
        is_fresh = newest and newest.result.frame.captured >= self.feed.resumed_at
        return problem or (None if is_fresh else "Waiting for a result.")

    def is_too_fast(self) -> bool:
        """It holds for a moment, so that a client that asks once a second sees it."""
        return time.monotonic() - self._too_fast_at < _TOO_FAST_S

    def fps(self) -> float:
        recent = self._recent()
        return (len(recent) - 1) / (recent[-1].at - recent[0].at) if len(recent) > 1 else 0.0

    def offered_fps(self) -> Optional[float]:
        """The rate that detection should keep up with. None for photos, which are shown slowly on purpose."""
        stated, timing = self.feed.status().fps, self.mean_timing()
        if not (self.source.is_tracked and stated and timing):
            return None
        work_ms = timing.preprocess_ms + timing.inference_ms + timing.postprocess_ms + timing.tracking_ms
        # A camera may start with a burst, which inflates its rate. Detection that mostly waits is not the limit.
        mostly_waits = self._sharing * self.fps() * work_ms / 1e3 < _MOSTLY_WAITING
        return min(stated, self.fps()) if mostly_waits else stated

    def mean_timing(self) -> Optional[Timing]:
        recent = self._recent()
        return Timing(*(sum(column) / len(recent) for column in zip(*recent))) if recent else None

    def _recent(self) -> List[Timing]:
        timings = list(self._timings)
        if not timings:
            return []
        # A slow source or model, or several cameras taking turns, may need longer than the usual window.
        turn_s = self._sharing * timings[-1].inference_ms / 1e3
        since = time.monotonic() - max(_RECENT_S, 3 * turn_s, 2 * self.feed.patience_s)
        return [timing for timing in timings if timing.at >= since]
