"""When to hand the engine another frame: late enough to be the newest, early enough that a GPU never waits."""

import math

from fruitjet.engines.base import Engine
from fruitjet.runtime.frames import StageTimes

# Room for a late wake-up and for fetching the frame, paid for in frame age: a share of an inference, and a fixed time.
_MARGIN, _MARGIN_MS = 0.25, 2.0


class Pacer:
    def __init__(self, engine: Engine) -> None:
        self.inferences = 1  # that a frame takes: with tiles, one for each and one for the whole
        # A CPU's results wait in order behind a slow one. A GPU's wait only for tracking, and would just grow old.
        self.most_unpublished = 1 + engine.depth * (1 if engine.info.on_gpu else 2)
        self._lanes = engine.lanes
        self._queues_ahead = engine.info.on_gpu  # a CPU has no spare core to prepare a frame on
        self._next_due = math.inf

    def delay(self, running: int, now: float) -> float:
        """Seconds until the next frame is due, with `running` frames unfinished; infinite if one must finish first."""
        at_once = math.ceil(self._lanes / self.inferences)
        if running < at_once:
            return 0
        if running == at_once and self._queues_ahead:
            return max(0, self._next_due - now)
        return math.inf

    def began(self, now: float, usual: StageTimes) -> None:
        """The device has just started on a frame. `usual` is for one inference."""
        due_ms = usual.inference_ms * (self.inferences - _MARGIN) - usual.preprocess_ms - _MARGIN_MS
        self._next_due = now + due_ms / 1e3
