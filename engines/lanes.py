"""Runs several frames at once on a library that computes on the calling thread."""

import os
import threading
import time
from abc import abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Callable, Dict

import numpy as np

from fruitjet.core.errors import EngineError
from fruitjet.core.letterbox import Letterbox
from fruitjet.core.pixels import Image, Pixels
from fruitjet.engines.base import CLOSED, Candidates, Dense, Engine, EngineRequest, T
from fruitjet.engines.check import Outputs

_MAX_LANES = 8  # each lane holds a frame's activations, and adds its frame to the queue of results

# From the input tensor and a threshold to boxes and scores, on any thread. Only a row above the threshold has its box.
Session = Callable[[np.ndarray, float], Outputs]
EVERY_ROW = -1.0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LaneEngine(Engine):
    """A lane is a thread with its own frame. A stream takes one core for each lane, which beats sharing cores.

    A lone frame takes all the cores. `info` must be set before this is initialised.
    """

    def __init__(self, request: EngineRequest) -> None:
        self._request = replace(request, sample=None)  # which may be a large photo
        self._is_closed = False
        self._cores = 1 if self.info.on_gpu else usable_cores()
        self._sessions: Dict[int, Session] = {}
        self._admission = threading.Lock()
        self._scratch = threading.local()
        self.lanes = min(self._cores, _MAX_LANES)
        self.depth = self.lanes + 1
        self._lane_threads = self._cores // self.lanes
        self._session(self._lane_threads)
        self._pool = ThreadPoolExecutor(self.depth if self.info.on_gpu else self.lanes, "fruitjet-engine")

    @abstractmethod
    def _open_session(self, threads: int) -> Session:
        """Loads the model, to run each frame on that many threads."""

    def submit(self, image: Image, finish: Callable[[Dense], T]) -> "Future[T]":
        return self._submit(image, EVERY_ROW, finish)

    def run(self, image: Image, finish: Callable[[Dense], T]) -> T:
        return self._run(image, EVERY_ROW, finish)

    def submit_candidates(self, image: Image, conf: float, finish: Callable[[Candidates], T]) -> "Future[T]":
        return self._submit(image, conf, lambda dense: finish(dense.candidates(conf)))

    def run_candidates(self, image: Image, conf: float, finish: Callable[[Candidates], T]) -> T:
        return self._run(image, conf, lambda dense: finish(dense.candidates(conf)))

    def close(self) -> None:
        with self._admission:
            self._is_closed = True
            self._sessions.clear()  # each frame that is under way holds its own
        self._pool.shutdown()

    def _submit(self, image: Image, conf: float, finish: Callable[[Dense], T]) -> "Future[T]":
        with self._admission:
            return self._pool.submit(self._infer, self._session(self._lane_threads), Pixels.of(image), conf, finish)

    def _run(self, image: Image, conf: float, finish: Callable[[Dense], T]) -> T:
        with self._admission:
            session = self._session(self._cores)
        return self._infer(session, Pixels.of(image), conf, finish)

    def _session(self, threads: int) -> Session:
        if self._is_closed:
            raise EngineError(CLOSED)
        if threads not in self._sessions:
            self._sessions[threads] = self._open_session(threads)
        return self._sessions[threads]

    def _infer(self, session: Session, pixels: Pixels, conf: float, finish: Callable[[Dense], T]) -> T:
        started = time.perf_counter()
        letterbox = Letterbox.fit(pixels.shape, self.info.shape or self._request.shape_for(pixels.shape))
        tensor = getattr(self._scratch, "tensor", None)
        if tensor is None or tensor.shape[2:] != letterbox.shape:
            tensor = self._scratch.tensor = np.empty((1, 3, *letterbox.shape), np.float32)
        letterbox.fill(pixels, tensor)
        filled = time.perf_counter()
        boxes, scores = session(tensor, conf)
        inferred = time.perf_counter()
        return finish(Dense(boxes, scores, letterbox, (filled - started) * 1e3, (inferred - filled) * 1e3))
