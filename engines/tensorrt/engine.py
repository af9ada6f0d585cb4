"""The TensorRT back end."""

import logging
from concurrent.futures import Future
from typing import Callable, List, Optional

import numpy as np

from fruitjet.core.errors import EngineError
from fruitjet.core.pixels import Image, Pixels
from fruitjet.engines.base import Candidates, Dense, Engine, EngineInfo, EngineRequest, T
from fruitjet.engines.tensorrt.cache import Entry
from fruitjet.engines.tensorrt.device import find_gpu
from fruitjet.engines.tensorrt.kernel import Kernels
from fruitjet.engines.tensorrt.library import LIBRARY
from fruitjet.engines.tensorrt.plans import best_entry
from fruitjet.engines.tensorrt.runner import BUFFER_SETS, Runner, UnloadableError
from fruitjet.engines.tensorrt.worker import Worker

log = logging.getLogger(__name__)


class TensorRTEngine(Engine):
    """Runs one checked plan at one shape, building it first unless it is cached."""

    lanes = 1
    depth = BUFFER_SETS

    def __init__(self, request: EngineRequest, rebuild: bool = False) -> None:
        self._gpu = find_gpu()
        entry, fallbacks = best_entry(request, self._gpu, rebuild)
        try:
            self._start(entry)
        except UnloadableError as error:
            log.warning("%s Building it again.", error)
            entry.discard()
            entry, fallbacks = best_entry(request, self._gpu)
            self._start(entry)
        self.entry = entry
        self.info = EngineInfo(
            backend="tensorrt",
            device=f"{self._gpu.name}, {LIBRARY}",
            precision=entry.key.precision,
            shape=entry.key.shape,
            letterbox="cuda" if self._has_kernels else "cpu",
            fallbacks=(*fallbacks, *self._runner_fallbacks),
        )

    def submit(self, image: Image, finish: Callable[[Dense], T]) -> "Future[T]":
        return self._worker.submit(Pixels.of(image), None, finish)

    def submit_candidates(self, image: Image, conf: float, finish: Callable[[Candidates], T]) -> "Future[T]":
        return self._worker.submit(Pixels.of(image), conf, finish)

    def close(self) -> None:
        self._worker.close()

    def _start(self, entry: Entry) -> None:
        self._worker = Worker(lambda: self._open_runner(entry))
        try:
            self.run(np.zeros((*entry.key.shape, 3), np.uint8), lambda dense: None)  # the first frame is slow
        except BaseException:
            self.close()
            raise

    def _open_runner(self, entry: Entry) -> Runner:
        self._runner_fallbacks: List[str] = []
        kernels = self._open_kernels()
        self._has_kernels = kernels is not None
        runner = Runner(entry.plan_path.read_bytes(), kernels)
        if runner.replay_fault:
            self._runner_fallbacks.append(f"Inference is not replayed from a CUDA graph: {runner.replay_fault}")
        return runner

    def _open_kernels(self) -> Optional[Kernels]:
        try:
            return Kernels(self._gpu.architecture)
        except EngineError as error:
            self._runner_fallbacks.append(f"The CPU does the letterbox, as the CUDA kernels cannot be used: {error}")
            return None
