"""Times a detector in three ways: as a stream, one frame at a time, and with all but its engine taken away."""

import math
import time
from collections import deque
from concurrent.futures import Future
from itertools import chain
from typing import Deque, Iterator, List, NamedTuple, Sequence, TypeVar

import numpy as np

from fruitjet.core.letterbox import Letterbox
from fruitjet.core.progress import Progress
from fruitjet.engines.base import Engine
from fruitjet.runtime import Detector, Frame, Result
from fruitjet.runtime.frames import StageTimes
from fruitjet.runtime.tiling import inferences, tile_shapes

T = TypeVar("T")

SERIAL_FRAMES = 100  # as many as the passion-fruit paper averages over, and the fewest that give a p99
_WARM_FRAMES = 5
_WARM_SHARE, _ENGINE_SHARE = 0.15, 0.25  # of the sustained run's length
_FEWEST_FRAMES = 20  # results come in bursts from several lanes, so fewer would give no true rate


class Percentiles(NamedTuple):
    p50: float
    p95: float
    p99: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Percentiles":
        return cls(*np.percentile(values, (50, 95, 99)).tolist())


class Sustained(NamedTuple):
    started: float  # on the monotonic clock, which all processes share
    finishes: List[float]  # when each frame was done, in seconds since then
    latency_ms: Percentiles

    @property
    def seconds(self) -> float:
        return self.finishes[-1]

    @property
    def fps(self) -> float:
        return len(self.finishes) / self.seconds

    def fps_between(self, start: float, end: float) -> float:
        """A frame that straddles a limit counts in part, so that a short span gives a smooth figure."""
        before, after = np.interp((start, end), [0, *self.finishes], range(len(self.finishes) + 1))
        return float(after - before) / (end - start)


class Serial(NamedTuple):
    stages_ms: StageTimes  # means
    latency_ms: Percentiles
    frames: int

    @property
    def fps(self) -> float:
        return 1000 / sum(self.stages_ms)


def time_stream(results: Iterator[Result], seconds: float, progress: Progress) -> Sustained:
    for _ in _lasting(results, _WARM_SHARE * seconds, "Warming up", progress):
        pass
    started = time.monotonic()
    finishes, latencies = [], []
    for result in _lasting(results, seconds, "Timing the stream", progress):
        now = time.monotonic()
        finishes.append(now - started)
        latencies.append((now - result.frame.captured) * 1e3)
    return Sustained(started, finishes, Percentiles.of(latencies))


def time_engine(detector: Detector, frame: Frame, seconds: float, progress: Progress) -> float:
    """Frames a second while the engine is kept full of a picture that needs no resizing, and gives no boxes."""
    (picture,) = tile_shapes([frame.shape], detector.tile)
    finishes = _keep_full(
        detector.engine, frame.pixels.bgr(Letterbox.fit(picture, detector.input_shape(picture)).scaled)
    )
    for _ in range(detector.engine.depth):
        next(finishes)
    started = time.monotonic()
    count = sum(1 for _ in _lasting(finishes, _ENGINE_SHARE * seconds, "Timing the bare engine", progress))
    return count / inferences(frame.shape, detector.tile) / (time.monotonic() - started)


def time_serial(detector: Detector, frames: Iterator[Frame], progress: Progress) -> Serial:
    """A tiled frame takes many inferences, so fewer such frames are timed."""
    first = next(frames)
    per_frame = inferences(first.shape, detector.tile)
    warm, timed = math.ceil(_WARM_FRAMES / per_frame), max(_FEWEST_FRAMES, SERIAL_FRAMES // per_frame)
    stages, latencies = [], []
    for done, frame in zip(range(warm + timed), chain([first], frames)):
        started = time.perf_counter()
        stages.append(detector.detect_frame(frame).times)
        latencies.append((time.perf_counter() - started) * 1e3)
        progress("Timing single frames", done, warm + timed)
    means = np.mean(stages[warm:], axis=0)
    if per_frame > 1:  # tiles overlap in the engine, so their times add up to more than the frame took
        means *= np.mean(latencies[warm:]) / means.sum()
    return Serial(StageTimes(*means.tolist()), Percentiles.of(latencies[warm:]), timed)


def _keep_full(engine: Engine, image: np.ndarray) -> Iterator[None]:
    """Yields as each frame is done."""
    pending: Deque[Future] = deque()
    while True:
        pending.append(engine.submit_candidates(image, 1.0, lambda candidates: None))
        if len(pending) > engine.depth:
            yield pending.popleft().result()


def _lasting(items: Iterator[T], seconds: float, stage: str, progress: Progress) -> Iterator[T]:
    started, reported = time.monotonic(), -1
    for count, item in enumerate(items, 1):
        yield item
        elapsed = time.monotonic() - started
        if elapsed >= seconds and count >= _FEWEST_FRAMES:
            return
        if int(elapsed) > reported:
            reported = int(elapsed)
            progress(stage, reported, max(reported, round(seconds)))
