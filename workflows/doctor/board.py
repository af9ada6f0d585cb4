"""Checks of the board and its system, which only read files."""

import os
import shutil
from contextlib import closing
from pathlib import Path
from typing import Iterator

from fruitjet.core.files import cache_dir, state_dir
from fruitjet.engines.base import EngineInfo
from fruitjet.evaluation.bench.sensors import first_readings
from fruitjet.runtime.telemetry import Readings, Telemetry, explain_rate
from fruitjet.runtime.telemetry.machine import Machine
from fruitjet.runtime.telemetry.sysfs import read_text
from fruitjet.workflows.doctor.findings import FAIL, OK, SKIP, WARN, Finding

_GPU_DEVICES = ("dev/nvmap", "dev/nvhost-ctrl-gpu", "dev/nvgpu/igpu0/ctrl")
_BUILD_MB = 3500  # a build and a load have been seen to take 2 GB, and the system needs its share
_DISK_MB = 500
_ADD_SWAP = (
    "sudo fallocate -l 4G /var/swapfile && sudo chmod 600 /var/swapfile && sudo mkswap /var/swapfile && "
    "sudo swapon /var/swapfile"
)
_ANY_ENGINE = EngineInfo("tensorrt", "", "", None)


def check_board(machine: Machine, root: Path) -> Iterator[Finding]:
    if machine.board is None:
        yield Finding("Board", SKIP, f"Not a Jetson: {machine.cpu}, {machine.system}")
        yield _folders()
        return
    with closing(Telemetry(root)) as telemetry:
        readings = first_readings(telemetry)
    yield Finding("Board", OK, machine.board)
    yield _jetpack(machine)
    yield _permissions(root)
    yield _folders()
    yield _power_mode(readings)
    yield _clocks(readings)
    yield _swap(readings, root)
    yield _sensors(readings)


def _jetpack(machine: Machine) -> Finding:
    if machine.jetpack:
        return Finding("JetPack", OK, f"{machine.jetpack} (L4T {machine.l4t})")
    if machine.l4t is None:
        return Finding("JetPack", WARN, "Unknown. Give a container: -v /etc/nv_tegra_release:/etc/nv_tegra_release:ro")
    remedy = "Flash JetPack 4.6.1 or a later 4.6 on a Nano, or 5, 6 or 7 on an Orin."
    return Finding("JetPack", FAIL, f"L4T {machine.l4t} is not supported. {remedy}")


def _permissions(root: Path) -> Finding:
    devices = [name for name in _GPU_DEVICES if os.path.lexists(root / name)]
    if not devices:
        return Finding("Permissions", FAIL, "/dev has no GPU. Give a container --runtime nvidia; else: sudo reboot")
    closed = [f"/{name}" for name in devices if not os.access(root / name, os.R_OK | os.W_OK)]
    if closed:
        remedy = "Run 'sudo usermod -aG video,render $USER' (on JetPack 4, video alone), and log in again."
        return Finding("Permissions", FAIL, f"You may not use {', '.join(closed)}. {remedy}")
    return Finding("Permissions", OK, "You may use the GPU")


def _folders() -> Finding:
    for folder in (cache_dir(), state_dir()):
        existing = next(filter(os.path.exists, (folder, *folder.absolute().parents)))
        if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
            remedy = "Run 'sudo chown $USER' on it, or set XDG_CACHE_HOME and XDG_STATE_HOME to folders of your own."
            return Finding("Folders", FAIL, f"You cannot write in {existing}. {remedy}")
        free_mb = shutil.disk_usage(existing).free / 2**20
        if free_mb < _DISK_MB:
            return Finding("Folders", WARN, f"{existing} has only {free_mb:.0f} MB free. Free some: sudo apt clean")
    return Finding("Folders", OK, "The cache and the state folder can be written")


def _power_mode(readings: Readings) -> Finding:
    if readings.power_mode is None:
        return Finding("Power mode", WARN, "Unknown. To see it, run on the board itself: sudo nvpmodel -q")
    mode = Readings(power_mode=readings.power_mode, faster_power_mode_id=readings.faster_power_mode_id)
    return _advised("Power mode", mode, readings.power_mode)


def _clocks(readings: Readings) -> Finding:
    now, limit = readings.gpu_clock_mhz, readings.gpu_max_clock_mhz
    if now is None or limit is None:
        return Finding("Clocks", WARN, "The GPU's clock cannot be read. To see it: sudo jetson_clocks --show")
    hint = "; it rises with load, and 'sudo jetson_clocks' holds it at the top" if now < limit else ""
    return Finding("Clocks", OK, f"The GPU is at {now:.0f} of {limit:.0f} MHz{hint}")


def _swap(readings: Readings, root: Path) -> Finding:
    areas = [line.split() for line in read_text(root / "proc/swaps").splitlines()[1:]]
    swap_mb = sum(int(size) for name, _, size, *_ in areas if "zram" not in name) / 1024  # zram is memory itself
    if readings.memory_total_mb is None or readings.memory_used_mb is None:
        return Finding("Swap", SKIP, "/proc/meminfo cannot be read")
    free_mb = readings.memory_total_mb - readings.memory_used_mb
    detail = f"{free_mb:.0f} of {readings.memory_total_mb:.0f} MB of memory free, and {swap_mb:.0f} MB of swap on disk"
    if free_mb + swap_mb < _BUILD_MB:
        return Finding("Swap", WARN, f"{detail}. A build may be killed. Add swap: {_ADD_SWAP}")
    return Finding("Swap", OK, detail)


def _sensors(readings: Readings) -> Finding:
    heats = [heat for heat in (readings.gpu_temperature_c, readings.cpu_temperature_c) if heat is not None]
    values = {"GPU load": readings.gpu_load_percent, "heat": max(heats, default=None), "power": readings.power_watts}
    missing = [name for name, value in values.items() if value is None]
    detail = "GPU load {:.0f}%, {:.0f} \u00b0C, {:.1f} W".format(*values.values()) if not missing else ""
    heat = Readings(gpu_temperature_c=readings.gpu_temperature_c, cpu_temperature_c=readings.cpu_temperature_c)
    finding = _advised("Sensors", heat, detail)
    if missing and finding.status == OK:
        remedy = "Power is often for root only. Once fruitjet is installed, run: sudo systemctl start fruitjet-power"
        return Finding("Sensors", WARN, f"No reading of {' or '.join(missing)}. {remedy}")
    return finding


def _advised(check: str, readings: Readings, otherwise: str) -> Finding:
    advice = explain_rate(readings, _ANY_ENGINE, fps=None, source_fps=None)
    return Finding(check, WARN, " ".join(advice)) if advice else Finding(check, OK, otherwise)
