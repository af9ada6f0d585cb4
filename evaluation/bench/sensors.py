"""What the machine's sensors said during a measurement."""

import statistics
import time
from dataclasses import asdict, replace
from typing import Callable, List, NamedTuple, Optional, Sequence

from fruitjet.engines.base import EngineInfo
from fruitjet.runtime.telemetry import Readings, Telemetry, explain_rate

_SETTLING_S = 0.9  # a load is the mean of the second before it, so an earlier one covers the warm-up
_SATURATED_PERCENT = 90  # under this, as behind a slow camera, a GPU lowers its clock by choice
_FIRST_READING_S = 5.0


class Moment(NamedTuple):
    seconds: float
    readings: Readings


def first_readings(telemetry: Telemetry) -> Readings:
    """Starts it, and waits for them."""
    unread, deadline = telemetry.latest(), time.monotonic() + _FIRST_READING_S
    telemetry.start()
    while telemetry.latest() is unread and time.monotonic() < deadline:
        time.sleep(0.01)
    return telemetry.latest()


class History:
    """Starts a Telemetry and keeps each of its readings, for as long as `poll` is called often."""

    def __init__(self, telemetry: Telemetry) -> None:
        self._telemetry = telemetry
        self.idle = first_readings(telemetry)
        self._moments = [Moment(time.monotonic(), self.idle)]

    def poll(self) -> None:
        readings = self._telemetry.latest()
        if readings is not self._moments[-1].readings:
            self._moments.append(Moment(time.monotonic(), readings))

    def during(self, started: float, seconds: float) -> List[Moment]:
        """Timed from `started`."""
        moments = (Moment(when - started, readings) for when, readings in self._moments)
        return [moment for moment in moments if _SETTLING_S <= moment.seconds <= seconds]


def summary(
    moments: Sequence[Moment], name: str, of: Callable[[List[float]], float] = statistics.mean
) -> Optional[float]:
    """Of one reading, over the moments that have it."""
    values = [value for value in (asdict(readings)[name] for _, readings in moments) if value is not None]
    return of(values) if values else None


def throttling(moments: Sequence[Moment], engine: EngineInfo) -> Optional[List[str]]:
    """Signs that heat or the power supply held the speed down. None where no sensor could have shown any."""
    last_quarter = moments[len(moments) * 3 // 4 :]
    load = summary(last_quarter, "gpu_load_percent")
    worst = Readings(
        gpu_temperature_c=summary(moments, "gpu_temperature_c", max),
        cpu_temperature_c=summary(moments, "cpu_temperature_c", max),
        gpu_clock_mhz=summary(last_quarter, "gpu_clock_mhz"),
        gpu_max_clock_mhz=summary(moments, "gpu_max_clock_mhz", max),
    )
    if worst == Readings():
        return None
    if load is not None and load >= _SATURATED_PERCENT:
        worst = replace(worst, gpu_load_percent=load)
    return explain_rate(worst, replace(engine, fallbacks=()), fps=None, source_fps=None)
