"""A model file, ready to run."""

import os
import time
from collections import deque
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, Callable, Deque, Iterable, Iterator, Optional, Sequence, Tuple, Union

import numpy as np

from fruitjet.core.card import read_card
from fruitjet.core.detections import Detections
from fruitjet.core.letterbox import Shape
from fruitjet.core.nms import Thresholds, select
from fruitjet.core.progress import Progress, no_progress
from fruitjet.engines.backends import open_engine
from fruitjet.engines.base import Dense, EngineRequest
from fruitjet.runtime.frames import Frame, Result, StageTimes


class Detector:
    """Finds objects in 8-bit BGR images. Any thread may use it.

    TensorRT runs at one input shape: `shape`, else the smallest that suits the (height, width) of all `frames`, else a
    square. A newly built engine is checked on `sample`.
    """

    def __init__(
        self,
        model: Union[str, "os.PathLike[str]"],
        *,
        conf: float = Thresholds.conf,
        iou: float = Thresholds.iou,
        backend: str = "auto",
        precision: Optional[str] = None,
        size: Optional[int] = None,
        shape: Optional[Tuple[int, int]] = None,
        frames: Sequence[Tuple[int, int]] = (),
        sample: Optional[np.ndarray] = None,
        progress: Progress = no_progress,
        may_build: bool = True,
    ) -> None:
        self.thresholds = Thresholds(conf, iou)
        self.card = read_card(Path(model))
        exact_shape = None if shape is None else Shape(*shape)
        frame_shapes = tuple(Shape(*frame) for frame in frames)
        request = EngineRequest(
            Path(model), self.card, precision, size, exact_shape, frame_shapes, sample, progress, may_build
        )
        self.engine = open_engine(request, backend)

    @property
    def names(self) -> Tuple[str, ...]:
        return self.card.names

    def detect(self, image: np.ndarray) -> Detections:
        """One image, as soon as possible."""
        return self.detect_frame(Frame(image)).detections

    def detect_frame(self, frame: Frame) -> Result:
        return self.engine.run(frame.image, partial(self._finish, frame, self.thresholds))

    def submit(self, frame: Frame) -> "Future[Result]":
        return self.engine.submit(frame.image, partial(self._finish, frame, self.thresholds))

    def stream(
        self, frames: Iterable[Union[Frame, np.ndarray]], on_submit: Optional[Callable[[Frame], None]] = None
    ) -> Iterator[Result]:
        """Every frame's result, in order. The engine works ahead while the caller reads frames and uses results."""
        pending: Deque[Future] = deque()
        for frame in frames:
            frame = frame if isinstance(frame, Frame) else Frame(frame)
            pending.append(self.submit(frame))
            if on_submit:
                on_submit(frame)
            while pending and (len(pending) > self.engine.depth or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def close(self) -> None:
        self.engine.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _finish(self, frame: Frame, thresholds: Thresholds, dense: Dense) -> Result:
        started = time.perf_counter()
        detections = select(dense.boxes, dense.scores, thresholds, dense.letterbox)
        times = StageTimes(dense.preprocess_ms, dense.inference_ms, (time.perf_counter() - started) * 1e3)
        return Result(frame, detections, self.names, times)
