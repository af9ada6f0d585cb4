"""Gets the first model running: waits for the cameras, and retries a Jetson's GPU."""

import logging
import threading
import time
from typing import Any, Dict, Optional, Sequence

from fruitjet.core.errors import EngineError, FruitjetError
from fruitjet.core.progress import Progress
from fruitjet.engines.backends import has_one_shape, is_jetson
from fruitjet.runtime.live.models import Models
from fruitjet.runtime.live.opening import Opener
from fruitjet.runtime.sources import CaptureOptions, Feed

_FIRST_FRAME_S = 10.0
# After the last of these the process ends, to be restarted: CUDA remembers some failures until then.
_RETRY_AFTER_S = (1, 2, 4, 8, 15, 30, 60, 60, 60)
_MISFIT = (
    "A camera started late, and has another aspect ratio than the engine was built for, so small fruit may be missed. "
    "Restart the service while the camera is on."
)

log = logging.getLogger(__name__)


class Loader:
    def __init__(
        self, models: Models, feeds: Sequence[Feed], captures: Sequence[CaptureOptions], options: Dict[str, Any]
    ) -> None:
        """`options` are keywords of Detector."""
        self.problem: Optional[str] = None
        self._opener: Opener
        self._models, self._feeds, self._captures, self._options = models, feeds, captures, options

    def load(self, progress: Progress) -> None:
        def report(stage: str, done: int, total: int) -> None:
            if self._models.running is None:
                self._models.stage = stage
                progress(stage, done, total)

        # A slow camera is worth waiting for only if the engine is tied to the input shape that it starts with.
        deadline = time.monotonic() + (_FIRST_FRAME_S if has_one_shape(self._options["backend"]) else 0)
        while self._absent() and time.monotonic() < deadline:
            time.sleep(0.02)
        self._load_with_retries(report)

    def fit_late_cameras(self) -> None:
        """Call it now and then. If a camera's first frame shows that the input shape was a bad guess, it is changed."""
        if self._absent() < self._opener.guesses and self._models.require().detector.engine.info.on_gpu:
            before, self._opener = self._opener, Opener(self._feeds, self._captures, self._options)
            if self._opener.aspects() != before.aspects():
                threading.Thread(target=self._reopen, args=[self._opener], name="fruitjet-reopen", daemon=True).start()

    def _load_with_retries(self, report: Progress) -> None:
        delays = list(_RETRY_AFTER_S if is_jetson() else ())
        while True:
            self._opener = Opener(self._feeds, self._captures, {**self._options, "progress": report})
            try:
                self._models.load(self._opener)
                return
            except EngineError as error:
                if not delays:
                    raise
                if str(error) != self._models.error:
                    log.warning("%s", error)
                self._models.error = str(error)
            report("Trying the GPU again", 0, 0)
            time.sleep(delays.pop(0))

    def _reopen(self, opener: Opener) -> None:
        try:
            self._models.reopen(opener)
            self.problem = None
        except FruitjetError as error:
            log.warning("%s %s", _MISFIT, error)
            self.problem = _MISFIT

    def _absent(self) -> int:
        return sum(feed.peek() is None for feed in self._feeds)
