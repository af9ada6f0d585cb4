"""Runs a model over every frame of a source, and tracks where the source is a video or a camera."""

import math
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Dict, Generator, Iterator, NamedTuple, Optional

from fruitjet.core.errors import SourceError
from fruitjet.runtime import Detector, Frame, Result
from fruitjet.runtime.fieldlog.counting import Counting
from fruitjet.runtime.sources import Source
from fruitjet.runtime.sources.base import Frames
from fruitjet.runtime.tracking import class_labels, count_objects

_CAMERA_PATIENCE_S = 3  # kept waiting for longer, a camera has only stale frames to give, or has hung up
_PIXELS_UNDER_WAY = 20_000_000  # past this, no photo is read until one is finished, so that a 2 GB board survives


class DetectionRun:
    def __init__(
        self, source: Source, frames: Iterator[Frame], detector: Detector, opened: Optional[Frames] = None
    ) -> None:
        """`opened` is the source's own generator behind `frames`, which `stop` closes."""
        self.source = source
        self.detector = detector
        self.frames = frames  # those not yet read
        self.counting = Counting(None, source.is_video) if source.is_tracked else None  # or a field log's, set later
        self.frames_done = self.frames_too_fast = 0
        self.seconds = 0.0
        self.failure: Optional[SourceError] = None  # why the source ended early, if it did
        self._opened = opened
        self._objects: Counter[str] = Counter()
        self._allowance = _Allowance(_PIXELS_UNDER_WAY if source.is_folder else math.inf)

    def results(self) -> Generator[Result, None, None]:
        """A result for every frame that could be read, in order. Afterwards, look at `failure`.

        Let go of each result before asking for the next, or two large photos are in memory at once.
        """
        started = time.monotonic()
        with closing(self._detected()) as detected, closing(self._allowance):
            for result in map(self._counted, detected):
                pixels = _pixel_count(result.frame)
                yield result
                del result
                self._allowance.change(-pixels)
                self.frames_done += 1
                self.seconds = time.monotonic() - started

    def totals(self) -> Dict[str, int]:
        """By class: the distinct objects in a video or before a camera, or the objects in each photo added up."""
        counts = self.counting.counts() if self.counting else self._objects
        return {label: counts[label] for label in class_labels(self.detector.names) if counts.get(label)}

    def stop(self, *signal_details: Any) -> None:
        """A signal handler. It ends the reading only, so that the frames under way still get their results."""
        opened, self._opened = self._opened, None
        if opened:
            opened.close()

    def _detected(self) -> Generator[Result, None, None]:
        try:
            if self.source.is_photo:  # alone, it can have every core
                yield from map(self.detector.detect_frame, self.frames)
            else:
                prepare = self.counting.prepare if self.counting else None
                yield from self.detector.stream(iter(self._next_frame, None), prepare)
        except SourceError as error:
            self.failure = error

    def _next_frame(self) -> Optional[Frame]:
        frame = next(self.frames, None) if self._allowance.wait() else None
        if frame:
            self._allowance.change(_pixel_count(frame))
        return frame

    def _counted(self, result: Result) -> Result:
        if self.counting is None:
            self._objects.update(count_objects(result.detections, result.names))
            return result
        result = self.counting.track(result)
        self.frames_too_fast += result.too_fast
        return result


class _Allowance:
    """Holds back the reader while the frames under way have too many pixels."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._pixels = 0
        self._is_open = True
        self._changed = threading.Condition()

    def wait(self) -> bool:
        """Says whether to read on."""
        with self._changed:
            self._changed.wait_for(lambda: self._pixels < self._limit or not self._is_open)
        return self._is_open

    def change(self, pixels: int) -> None:
        with self._changed:
            self._pixels += pixels
            self._changed.notify()

    def close(self) -> None:
        self._is_open = False
        self.change(0)


def _pixel_count(frame: Frame) -> int:
    return frame.shape.height * frame.shape.width


class OpenedSource(NamedTuple):
    first: Frame
    rest: Frames
    fit: Dict[str, Any]  # the keywords that shape an engine for this source, and have it checked on a real frame


@contextmanager
def read_first_frame(source: Source) -> Iterator[OpenedSource]:
    with closing(source.frames()) as frames:
        yield _take_first(source, frames)


def _take_first(source: Source, frames: Frames) -> OpenedSource:
    first = next(frames, None)
    if first is None:
        raise SourceError(f"{source.name} ended before its first frame. Check it.")
    return OpenedSource(first, frames, {"frames": [] if source.is_folder else [first.shape], "sample": first.image})


@contextmanager
def open_run(model: Path, source: Source, **detector_options: Any) -> Iterator[DetectionRun]:
    """Opens the source first, so that the engine is shaped for its frames, and checked on one."""
    with ExitStack() as stack:
        first, rest, fit = stack.enter_context(read_first_frame(source))
        detector = stack.enter_context(Detector(model, **fit, **detector_options))
        frames: Iterator[Frame] = chain(iter([first]), rest)  # a list's iterator lets go of it when it ends
        if source.is_live and time.monotonic() - first.captured > _CAMERA_PATIENCE_S:
            rest.close()
            frames = rest = stack.enter_context(closing(source.frames()))
        del first, fit
        yield DetectionRun(source, frames, detector, rest)
