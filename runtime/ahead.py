"""Runs an iterator on a thread of its own, and lets another thread close it."""

import queue
import threading
from typing import Any, Generator, Iterable, Optional, TypeVar

T = TypeVar("T")

_END = object()
_JOIN_S = 1.0  # a camera or a user's queue may not give its next item for a long time


def read_ahead(items: Iterable[T], ahead: int = 2) -> Generator[T, None, None]:
    """Keeps `ahead` items ready. An error is raised after the items that came before it.

    Neither thread refers to an item that it has passed on, so a large frame is freed as soon as its user is done.
    """
    ready: queue.Queue[Any] = queue.Queue(ahead)
    abandoned = threading.Event()
    failures = []

    def produce(iterable: Iterable[T]) -> None:
        try:
            for item in iterable:
                ready.put(item)
                del item
                if abandoned.is_set():
                    return
        except BaseException as error:
            failures.append(error)
        ready.put(_END)

    producer = threading.Thread(target=produce, args=(items,), name="fruitjet-reader", daemon=True)
    del items  # a generator is then closed by the producer, as it ends
    producer.start()
    try:
        while True:
            taken = [ready.get()]
            if taken[0] is _END:
                break
            yield taken.pop()
        if failures:
            raise failures.pop()
    finally:
        abandoned.set()
        while not ready.empty():  # makes room for the producer's last item
            ready.get()
        if threading.main_thread().is_alive():  # at exit, a daemon thread never finishes
            producer.join(_JOIN_S)


class SharedGenerator(Generator[T, None, None]):
    """A generator that one thread may close while another is waiting for its next item. Closing sets `stop` first."""

    def __init__(self, generator: Generator[T, None, None], stop: Optional[threading.Event] = None) -> None:
        self._generator: Any = generator
        self._stop = stop or threading.Event()
        self._running = threading.RLock()

    def send(self, value: None) -> T:
        with self._running:
            return self._generator.send(value)

    def throw(self, *error: Any) -> T:
        with self._running:
            return self._generator.throw(*error)

    def close(self) -> None:
        self._stop.set()
        with self._running:
            if not self._generator.gi_running:  # it is running if a signal handler has interrupted it to call this
                self._generator.close()
