"""The real GPU worker, over a device that takes a set time off the CPU and gives outputs prepared before."""

import time
from collections import deque
from contextlib import contextmanager

import numpy as np

from fruitjet.core.letterbox import Letterbox
from fruitjet.core.nms import candidates
from fruitjet.core.pixels import Shape
from fruitjet.engines.base import Candidates, Dense, EngineInfo
from tests.support.gpu import stand_in

SHAPE = Shape(384, 640)


class _TimedRunner:
    """Does what the real runner does on the CPU: it copies the frame in, and copies and unpacks the outputs."""

    def __init__(self, milliseconds, outputs_for):
        from fruitjet.engines.tensorrt.kernel import unpack_candidates

        self._milliseconds, self._outputs_for, self._unpack = milliseconds, outputs_for, unpack_candidates
        self._busy, self._free_at = deque(), 0
        self._upload = np.empty(1920 * 1200 * 3, np.uint8)
        self._kept = {}

    def launch(self, pixels, conf):
        started = time.perf_counter()
        pixels.pack(self._upload)
        now = time.perf_counter()
        self._free_at = max(self._free_at, now) + self._milliseconds / 1e3
        self._busy.append((self._free_at, pixels, conf, (now - started) * 1e3))

    def collect(self):
        done_at, pixels, conf, preprocess_ms = self._busy.popleft()
        time.sleep(max(0, done_at - time.perf_counter()))
        boxes, scores = self._outputs_for(pixels.planes[0])
        facts = Letterbox.fit(pixels.shape, SHAPE), preprocess_ms, self._milliseconds
        if conf is None:
            return Dense(boxes.copy(), scores.copy(), *facts)
        return Candidates(self._unpack(self._kept_by_gpu(boxes, scores, conf).copy()), *facts, 0)

    def close(self):
        pass

    def _kept_by_gpu(self, boxes, scores, conf):
        """The second kernel's output. That is the GPU's work, so it is done only once for each prepared frame."""
        if (id(scores), conf) not in self._kept:
            found = candidates(boxes, scores, conf)
            words = np.column_stack([found.boxes, found.scores]).view(np.int32)
            words = np.column_stack([words, found.class_ids, np.arange(len(found))]).astype(np.int32)
            self._kept[id(scores), conf] = np.vstack([np.zeros((1, 7), np.int32), np.random.permutation(words)]), scores
        return self._kept[id(scores), conf][0]


@contextmanager
def timed_engine(folder, milliseconds, outputs_for):
    """`outputs_for(plane)` gives boxes [N, 4] and scores [N, C] for an input of SHAPE, from a frame's first plane."""
    with stand_in(folder):
        from fruitjet.engines.tensorrt.device import find_gpu
        from fruitjet.engines.tensorrt.engine import TensorRTEngine
        from fruitjet.engines.tensorrt.worker import Worker

        class TimedEngine(TensorRTEngine):
            def __init__(self):
                self.info = EngineInfo("tensorrt", "a timed stand-in", "fp16", SHAPE)
                self._worker = Worker(lambda: _TimedRunner(milliseconds, outputs_for))

        find_gpu()
        with TimedEngine() as engine:
            yield engine
