"""Readings from the kernel's files, which need no daemon: a Jetson's sensors, and CPU and memory on any Linux."""

import os
import re
from pathlib import Path
from typing import Dict, Optional, Tuple

from fruitjet.runtime.telemetry.readings import SENSOR_OFF_C, Readings, scaled

_GPU_NODES = ("gpu", "ga10b", "gv11b", "gp10b")
_GPU_LOAD_FILES = ("devices/gpu.0/load", "devices/platform/gpu.0/load", "devices/platform/bus@0/17000000.gpu/load")
_INPUT_RAILS = ("POM_5V_IN", "VDD_IN")
_AGX_ORIN_RAILS = ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0")  # it has no meter on its input; these do not overlap


def read_text(path: Path) -> str:
    """Empty where the file is absent, is for root only, or has no data, as an Orin's sleeping sensors do."""
    try:
        with path.open("rb", buffering=0) as file:
            return os.read(file.fileno(), 1 << 16).decode(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def _read_number(path: Optional[Path]) -> Optional[int]:
    text = read_text(path) if path else ""
    return int(text) if re.fullmatch(r"-?\d+", text) else None


class Sensors:
    """Finds the files by name rather than number, since the numbers differ between boards and releases."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._cpu_ticks = self._read_cpu_ticks()
        self.search()

    def search(self) -> None:
        """May be called again, because at boot a driver can add its files after the service has started."""
        sys = self._root / "sys"
        clocks = sorted(sys.glob("class/devfreq/*"))
        self._clock = next((each for each in clocks if read_text(each / "device/of_node/name") in _GPU_NODES), None)
        loads = [self._clock / "device/load"] if self._clock else []
        self._load = next(filter(os.path.exists, loads + [sys / name for name in _GPU_LOAD_FILES]), None)
        zones = {read_text(zone / "type").lower(): zone for zone in sys.glob("devices/virtual/thermal/thermal_zone*")}
        self._gpu_zone = zones.get("gpu-therm") or zones.get("gpu-thermal")
        self._cpu_zone = zones.get("cpu-therm") or zones.get("cpu-thermal") or zones.get("x86_pkg_temp")
        self._rails = _find_rails(sys / "bus/i2c/devices")

    @property
    def is_jetson(self) -> bool:
        return self._load is not None

    def gpu_load_percent(self) -> Optional[float]:
        """At this instant."""
        return scaled(_read_number(self._load), 10)

    def read(self) -> Readings:
        """All but the GPU's load, which only means something as an average."""
        used_mb, total_mb = self._memory_mb()
        return Readings(
            gpu_clock_mhz=self._clock_mhz("cur_freq"),
            gpu_max_clock_mhz=self._clock_mhz("max_freq"),
            gpu_temperature_c=_temperature(self._gpu_zone),
            cpu_temperature_c=_temperature(self._cpu_zone),
            cpu_load_percent=self._cpu_load_percent(),
            power_watts=self._power_watts(),
            memory_used_mb=used_mb,
            memory_total_mb=total_mb,
        )

    def _clock_mhz(self, name: str) -> Optional[float]:
        return scaled(_read_number(self._clock / name) or None, 1e6) if self._clock else None

    def _power_watts(self) -> Optional[float]:
        names = [name for name in _INPUT_RAILS if name in self._rails][:1] or _AGX_ORIN_RAILS
        total = 0.0
        for name in names:
            watts = _rail_watts(self._rails[name]) if name in self._rails else None
            if watts is None:
                return None
            total += watts
        return total or None  # a running board draws something

    def _memory_mb(self) -> Tuple[Optional[float], Optional[float]]:
        sizes = dict(re.findall(r"^(MemTotal|MemAvailable): +(\d+) kB", read_text(self._root / "proc/meminfo"), re.M))
        if len(sizes) < 2:
            return None, None
        total, available = int(sizes["MemTotal"]) / 1024, int(sizes["MemAvailable"]) / 1024
        return total - available, total

    def _cpu_load_percent(self) -> Optional[float]:
        """Over all cores, since the last call."""
        before, self._cpu_ticks = self._cpu_ticks, self._read_cpu_ticks()
        busy, idle = (now - then for now, then in zip(self._cpu_ticks, before))
        return 100 * busy / (busy + idle) if min(busy, idle) >= 0 and busy + idle else None

    def _read_cpu_ticks(self) -> Tuple[int, int]:
        ticks = [int(field) for field in read_text(self._root / "proc/stat").split()[1:9]]
        idle = sum(ticks[3:5])  # idle, and waiting for a disk
        return sum(ticks) - idle, idle


def _temperature(zone: Optional[Path]) -> Optional[float]:
    celsius = scaled(_read_number(zone / "temp"), 1000) if zone else None
    return None if celsius == SENSOR_OFF_C else celsius


def _find_rails(devices: Path) -> Dict[str, Tuple[Path, ...]]:
    """Each power rail's files, whose values in thousandths multiply to watts."""
    rails: Dict[str, Tuple[Path, ...]] = {}
    for label in devices.glob("*/iio:device*/rail_name_?"):  # JetPack 4
        rails[read_text(label)] = (label.with_name(f"in_power{label.name[-1]}_input"),)
    for label in devices.glob("*/hwmon/hwmon*/in?_label"):  # JetPack 5 and later
        rails[read_text(label)] = tuple(label.with_name(f"{kind}{label.name[2]}_input") for kind in ("in", "curr"))
    return rails


def _rail_watts(files: Tuple[Path, ...]) -> Optional[float]:
    watts = 1.0
    for value in map(_read_number, files):
        if value is None:
            return None
        watts *= value / 1000
    return watts
