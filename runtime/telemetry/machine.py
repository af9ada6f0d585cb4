"""Which machine this is."""

import platform
import re
from pathlib import Path
from typing import NamedTuple, Optional

from fruitjet.runtime.telemetry.sysfs import read_text

_JETPACKS = {"35": "5", "36": "6", "38": "7", "39": "7"}  # by L4T's major version


class Machine(NamedTuple):
    board: Optional[str]  # a Jetson's model; None on any other machine
    l4t: Optional[str]
    jetpack: Optional[str]  # None for a release that fruitjet does not run on, or does not know
    cpu: str
    system: str
    python: str

    def __str__(self) -> str:
        jetpack, l4t = self.jetpack and f"JetPack {self.jetpack}", self.l4t and f"L4T {self.l4t}"
        return ", ".join(filter(None, (self.board or self.cpu, jetpack, l4t or self.system, f"Python {self.python}")))


def identify(root: Path = Path("/")) -> Machine:
    l4t = l4t_of(read_text(root / "etc/nv_tegra_release"))
    is_jetson = l4t or (root / "sys/module/nvgpu").exists()  # the driver shows even in a container
    board = (read_text(root / "proc/device-tree/model") or "NVIDIA Jetson") if is_jetson else None
    named = re.search(r"^model name\s*: (.+)", read_text(root / "proc/cpuinfo"), re.M)
    cpu = named.group(1) if named else platform.machine()
    system = f"{platform.system()} {platform.release()}"
    return Machine(board, l4t, jetpack_of(l4t) if l4t else None, cpu, system, platform.python_version())


def l4t_of(release_file: str) -> Optional[str]:
    release = re.search(r"R(\d+) \(release\), REVISION: ([\d.]+)", release_file)
    return ".".join(release.groups()) if release else None


def jetpack_of(l4t: str) -> Optional[str]:
    if l4t.startswith("32.7."):
        return l4t.replace("32.7.", "4.6.")
    return _JETPACKS.get(l4t.partition(".")[0])
