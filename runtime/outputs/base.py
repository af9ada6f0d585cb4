"""What every output offers, and the group that a command feeds."""

from abc import ABC, abstractmethod
from typing import Optional

from fruitjet.runtime.frames import Result


class Output(ABC):
    """Receives results. It never makes a live source wait, and it reports a failure rather than raising it."""

    name: str  # the option that turns it on
    problem: Optional[str] = None  # why it is not working just now

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def add(self, source_index: int, result: Result) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
