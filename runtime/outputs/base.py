"""What every output offers, and the queue behind those that write files."""

import logging
import queue
import threading
import time
from abc import ABC, abstractmethod
from contextlib import contextmanager, suppress
from functools import partial
from typing import Callable, Iterator, Optional

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.frames import Result

_TICK_S = 1.0
_LARGE_PIXELS = 8_000_000

log = logging.getLogger(__name__)


class Output(ABC):
    """Works on its own thread. It never makes a live source wait, and it reports a failure instead of raising it."""

    name: str  # the option that turns it on
    needs_every_class = False  # whether it is also given the classes that --classes hides

    def __init__(self, failing: str) -> None:
        """`failing` is the sentence that opens each report of a problem."""
        self.problem: Optional[str] = None  # why it is not working just now
        self.loss: Optional[str] = None  # the first problem that cost results
        self._failing = failing
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"fruitjet-{self.name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    @abstractmethod
    def add(self, source_index: int, result: Result) -> None: ...

    def stop(self) -> None:
        """Asks it to finish what it holds, and returns at once."""
        self._stopping.set()

    def join(self, timeout: Optional[float] = None) -> None:
        self._thread.join(timeout)

    @abstractmethod
    def _run(self) -> None: ...

    def _report(self, cause: str, is_loss: bool = True) -> None:
        problem = f"{self._failing} {cause}"
        if self.problem is None:
            log.warning("%s", problem)
        if is_loss:
            self.loss = self.loss or problem
        self.problem = problem

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._report(f"{error.strerror or error}. Check the disk.")
        except FruitjetError as error:
            self._report(str(error))
        except Exception as error:  # a bug in one output must not stop detection or another output
            if self.problem is None:
                log.exception("The %s output failed", self.name)
            self._report(f"{type(error).__name__}: {error}")


class QueuedOutput(Output):
    """Runs jobs in order. When the queue is full, a file's reader waits, and a live source's job is refused."""

    def __init__(self, failing: str, capacity: int, is_live: bool) -> None:
        super().__init__(failing)
        self._is_live = is_live
        self._jobs: queue.Queue[Optional[Callable[[], None]]] = queue.Queue(capacity)

    def stop(self) -> None:
        super().stop()
        with suppress(queue.Full):  # the thread only needs waking if it has nothing to do
            self._jobs.put_nowait(None)

    def _submit(self, job: Callable[[], None]) -> bool:
        try:
            self._jobs.put(job, block=not self._is_live)
        except queue.Full:
            return False
        return True

    def _submit_photo(self, save: Callable[[Result], None], result: Result) -> None:
        """A large photo is waited for, so that the next is not decoded while this one is still in memory."""
        self._submit(partial(save, result))
        if result.frame.shape.height * result.frame.shape.width > _LARGE_PIXELS:
            self._jobs.join()

    def _tick(self) -> None:
        """Runs about once a second, whether or not jobs arrive."""

    def _finish(self) -> None:
        """Runs after the last job."""

    def _run(self) -> None:
        due = time.monotonic() + _TICK_S
        while not (self._stopping.is_set() and self._jobs.empty()):
            with suppress(queue.Empty):
                self._do(self._jobs.get(timeout=max(0, due - time.monotonic())))
                self._jobs.task_done()
            if time.monotonic() >= due:
                due = time.monotonic() + _TICK_S
                self._do(self._tick)
        self._do(self._finish)

    def _do(self, job: Optional[Callable[[], None]]) -> None:
        if job:
            with self._reporting_failure():
                job()
