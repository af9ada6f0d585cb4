"""A model file, ready to run."""

import os
import time
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Callable, Generator, Iterable, Optional, Sequence, Tuple, Union

import numpy as np

from fruitjet.core.card import read_card
from fruitjet.core.detections import Detections
from fruitjet.core.nms import Thresholds, refine
from fruitjet.core.pixels import Shape
from fruitjet.core.progress import Progress, no_progress
from fruitjet.engines.backends import open_engine
from fruitjet.engines.base import Candidates, EngineRequest
from fruitjet.runtime.ahead import read_ahead
from fruitjet.runtime.frames import Frame, Result, StageTimes
from fruitjet.runtime.tiling import inferences, resolve_tile, submit_tiles, tile_shapes


class Detector:
    """Finds objects in frames or 8-bit BGR images. Any thread may use it.

    TensorRT runs at one input shape: `shape`, else the smallest that suits the (height, width) of all `frames`, else a
    square. A newly built engine is checked on `sample`; without `may_build`, only a cached engine is used. `tile` is
    the side of the tiles in which a larger frame is searched: None takes the model's own, and 0 turns tiling off.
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
        tile: Optional[int] = None,
        frames: Sequence[Tuple[int, int]] = (),
        sample: Optional[np.ndarray] = None,
        progress: Progress = no_progress,
        may_build: bool = True,
    ) -> None:
        self.thresholds = Thresholds(conf, iou)
        self.card = read_card(Path(model))
        self.tile = resolve_tile(tile, self.card.tile)
        exact_shape = None if shape is None else Shape(*shape)
        frame_shapes = tile_shapes((Shape(*frame) for frame in frames), self.tile)
        self._request = EngineRequest(
            Path(model), self.card, precision, size, exact_shape, frame_shapes, progress=progress, may_build=may_build
        )
        if self.tile and sample is not None:
            sample = sample[: self.tile, : self.tile]  # a new engine is checked on what it will see
        self.engine = open_engine(replace(self._request, sample=sample), backend)

    @property
    def names(self) -> Tuple[str, ...]:
        return self.card.names

    def input_shape(self, frame: Shape) -> Shape:
        """The network's input for a frame that is run whole."""
        return self.engine.info.shape or self._request.shape_for(frame)

    def detect(self, image: np.ndarray) -> Detections:
        """One image, as soon as possible."""
        return self.detect_frame(Frame(image)).detections

    def detect_frame(self, frame: Frame) -> Result:
        if self.tile and inferences(frame.shape, self.tile) > 1:
            return self.submit(frame).result()
        thresholds = self.thresholds
        return self.engine.run_candidates(frame.pixels, thresholds.conf, partial(self._finish, frame, thresholds))

    def submit(self, frame: Frame) -> "Future[Result]":
        thresholds = self.thresholds
        if self.tile:
            return submit_tiles(frame, self.tile, partial(self._submit_whole, thresholds), thresholds.iou)
        return self._submit_whole(thresholds, frame)

    def stream(
        self, frames: Iterable[Union[Frame, np.ndarray]], on_submit: Optional[Callable[[Frame], None]] = None
    ) -> Generator[Result, None, None]:
        """Every frame's result, in order, as soon as it is ready. An error of `frames` follows the earlier results.

        Another thread reads `frames` a few ahead, and calls `on_submit` with each frame while the engine works on it.
        """

        def start(number: int, frame: Union[Frame, np.ndarray]) -> "Future[Result]":
            frame = frame if isinstance(frame, Frame) else Frame(frame, number=number)
            future = self.submit(frame)
            if on_submit:
                on_submit(frame)
            return future

        ahead = 1 if self.tile else max(1, self.engine.depth - 1)  # one frame's tiles are enough to fill the engine
        with closing(read_ahead(map(start, count(), frames), ahead)) as futures:
            yield from map(Future.result, futures)

    def close(self) -> None:
        self.engine.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _submit_whole(self, thresholds: Thresholds, frame: Frame) -> "Future[Result]":
        return self.engine.submit_candidates(frame.pixels, thresholds.conf, partial(self._finish, frame, thresholds))

    def _finish(self, frame: Frame, thresholds: Thresholds, candidates: Candidates) -> Result:
        started = time.perf_counter()
        found, letterbox, preprocess_ms, inference_ms, selection_ms = candidates
        if letterbox.frame != frame.shape:  # the stream was scaled, and boxes are given in the camera's pixels
            letterbox = letterbox._replace(frame=frame.shape)
        detections = refine(found, thresholds, letterbox)
        postprocess_ms = selection_ms + (time.perf_counter() - started) * 1e3
        return Result(frame, detections, self.card.names, StageTimes(preprocess_ms, inference_ms, postprocess_ms))
