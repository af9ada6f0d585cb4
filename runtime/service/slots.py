"""Limits on what clients may take from detection. Both are for the event loop's thread only."""

import time
from typing import Any

from starlette.exceptions import HTTPException

_BURST_S = 0.1
_LONGEST_DELAY_S = 0.3


class Slots:
    """A cap on how many requests of one kind are under way."""

    def __init__(self, limit: int, what: str) -> None:
        self.used = 0
        self._limit = limit
        self._what = what

    def __enter__(self) -> None:
        if self.used >= self._limit:
            raise HTTPException(429, f"There are already {self._limit} {self._what}. Try again shortly.")
        self.used += 1

    def __exit__(self, *exception: Any) -> None:
        self.used -= 1


class CpuBudget:
    """Keeps this thread to a share of a core. With many pages open, each gets fewer pictures, and detection goes on."""

    def __init__(self) -> None:
        self._used = self._resume = 0.0

    def delay(self, share: float) -> float:
        """The seconds to wait, to pay for the work done so far."""
        now, used = time.monotonic(), time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)
        resume = max(self._resume, now - _BURST_S) + (used - self._used) / share
        self._used, self._resume = used, min(resume, now + _LONGEST_DELAY_S)
        return max(0.0, self._resume - now)
