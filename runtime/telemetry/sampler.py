"""Keeps the newest readings at hand, so that nobody who asks waits for a sensor."""

import itertools
import threading
from pathlib import Path
from typing import Optional

from fruitjet.runtime.telemetry.jetson_stats import JetsonStats
from fruitjet.runtime.telemetry.nvml import Nvml
from fruitjet.runtime.telemetry.power_mode import read_power_mode
from fruitjet.runtime.telemetry.readings import Readings
from fruitjet.runtime.telemetry.sysfs import Sensors

_READ_EVERY_S = 1.0
_SEARCH_EVERY = 3  # while a sensor is missing, it is looked for again after this many readings
_LOADS_PER_READING = 23  # out of step with any camera's rate, or every sample would catch the same part of a frame


class Telemetry:
    """`root` is where sys, proc, etc, var and run are found."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._latest = Readings()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fruitjet-telemetry", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def latest(self) -> Readings:
        return self._latest

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join(timeout=0.5)  # a driver that hangs must not hold up the exit

    def _run(self) -> None:
        sensors = Sensors(self._root)
        desktop_gpu = None if sensors.is_jetson else Nvml.open()
        service = None
        load = sensors.gpu_load_percent()
        turns = itertools.count(1)
        while not self._closing.is_set():
            readings = Readings(gpu_load_percent=load).filled_from(sensors.read())
            if next(turns) % _SEARCH_EVERY == 0 and _has_gaps(readings):
                sensors.search()
            readings = readings.filled_from(read_power_mode(self._root))
            if service is None and None in (load, readings.power_watts, readings.power_mode):
                service = JetsonStats.open(self._root)  # at boot it may start after us
            if service:
                readings = readings.filled_from(service.read())
            self._latest = desktop_gpu.read().filled_from(readings) if desktop_gpu else readings
            load = self._watch_load(sensors)
        for provider in (desktop_gpu, service):
            if provider:
                provider.close()

    def _watch_load(self, sensors: Sensors) -> Optional[float]:
        """The mean load until the next reading is due: on a Jetson it jumps between 0 and 100 within a frame."""
        samples = _LOADS_PER_READING if sensors.is_jetson else 1
        loads = [sensors.gpu_load_percent() for _ in range(samples) if not self._closing.wait(_READ_EVERY_S / samples)]
        known = [load for load in loads if load is not None]
        return sum(known) / len(known) if known else None


def _has_gaps(readings: Readings) -> bool:
    heat = (readings.gpu_temperature_c, readings.cpu_temperature_c)
    return None in (readings.gpu_load_percent, readings.gpu_clock_mhz, readings.power_watts, *heat)
