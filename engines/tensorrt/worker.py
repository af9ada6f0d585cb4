"""The two threads that use the GPU. One owns the runner and launches frames, and the other collects their outputs.

No call can wait for a new frame and for a CUDA event at once, so each of those waits has a thread of its own.
"""

import atexit
import queue
import threading
from collections import deque
from concurrent.futures import Future
from contextlib import closing
from typing import Any, Callable, Deque, NamedTuple, Optional

from fruitjet.core.errors import EngineError
from fruitjet.core.pixels import Pixels
from fruitjet.engines.base import CLOSED
from fruitjet.engines.tensorrt.device import cuda_context
from fruitjet.engines.tensorrt.runner import BUFFER_SETS, Runner


class _Job(NamedTuple):
    pixels: Pixels
    conf: Optional[float]
    finish: Callable[[Any], Any]
    future: Future


class Worker:
    """Calls `open_runner` on the launching thread, and then keeps the GPU fed until it is closed or the GPU fails."""

    def __init__(self, open_runner: Callable[[], Runner]) -> None:
        self._waiting: "queue.Queue[Optional[_Job]]" = queue.Queue()  # None ends the launcher
        self._running: Deque[_Job] = deque()
        self._launches: "queue.Queue[bool]" = queue.Queue()  # False ends the collector
        self._free_buffers = threading.Semaphore(BUFFER_SETS)
        self._admission = threading.Lock()
        self._refusal: Optional[BaseException] = None
        self._failure: Optional[BaseException] = None
        self._collector: Optional[threading.Thread] = None
        # Python would wait for ever for an ordinary thread, and cut a daemon off with its context pushed.
        self._launcher = threading.Thread(target=self._own, args=(open_runner,), name="fruitjet-gpu", daemon=True)
        self._launcher.start()
        atexit.register(self.close)

    def submit(self, pixels: Pixels, conf: Optional[float], finish: Callable[[Any], Any]) -> Future:
        """`finish` is given what `Runner.collect` returns."""
        future: Future = Future()
        with self._admission:
            if self._refusal is not None:
                raise self._refusal.with_traceback(None)
            self._waiting.put(_Job(pixels, conf, finish, future))
        return future

    def close(self) -> None:
        self._stop_admitting(EngineError(CLOSED))
        if threading.current_thread() not in (self._launcher, self._collector):
            self._launcher.join()
            atexit.unregister(self.close)

    def _stop_admitting(self, reason: BaseException) -> None:
        with self._admission:
            if self._refusal is None:
                self._refusal = reason
                self._waiting.put(None)

    def _own(self, open_runner: Callable[[], Runner]) -> None:
        try:
            with cuda_context(), closing(open_runner()) as runner:
                self._launch_all(runner)
        except BaseException as error:
            self._fail(error)
        self._resolve_failed()

    def _launch_all(self, runner: Runner) -> None:
        self._collector = threading.Thread(target=self._collect_all, args=(runner,), name="fruitjet-gpu", daemon=True)
        self._collector.start()
        try:
            while self._free_buffers.acquire() and not self._failure and self._launch_next(runner):
                pass
        finally:
            self._launches.put(False)
            self._collector.join()

    def _launch_next(self, runner: Runner) -> bool:
        job = self._waiting.get()
        if job is None:
            return False
        if job.future.set_running_or_notify_cancel():
            self._running.append(job)
            runner.launch(job.pixels, job.conf)
            self._launches.put(True)
        else:
            self._free_buffers.release()
        return True

    def _collect_all(self, runner: Runner) -> None:
        try:
            with cuda_context():
                while self._launches.get():
                    self._finish_oldest(runner)
        except BaseException as error:
            self._fail(error)
            self._free_buffers.release()  # wakes the launcher

    def _finish_oldest(self, runner: Runner) -> None:
        outputs = runner.collect()
        self._free_buffers.release()
        job = self._running.popleft()
        try:
            result = job.finish(outputs)
        except BaseException as error:  # the caller's own: the GPU is unharmed
            job.future.set_exception(error)
        else:
            job.future.set_result(result)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._stop_admitting(error)

    def _resolve_failed(self) -> None:
        """Jobs are left over only after a failure."""
        while self._running:
            self._running.popleft().future.set_exception(self._failure)
        while not self._waiting.empty():
            job = self._waiting.get()
            if job is not None and job.future.set_running_or_notify_cancel():
                job.future.set_exception(self._failure)
