"""The checks, in order."""

import importlib
import platform
from pathlib import Path
from typing import Iterator, Optional

from fruitjet.core.progress import Progress
from fruitjet.core.version import installed_version
from fruitjet.workflows.doctor.findings import FAIL, REINSTALL_FRUITJET, Finding, try_apart

_PACKAGES = ("numpy", "cv2", "PIL", "onnx", "onnxruntime", "fastapi", "uvicorn")


def run_checks(source: Optional[str] = None, root: Path = Path("/")) -> Iterator[Finding]:
    """Opens no camera but `source`. `root` is where the machine's own files are found."""
    packages = try_apart("Packages", _package_versions, REINSTALL_FRUITJET)
    yield packages
    if packages.status == FAIL:
        return
    # These import numpy, and the wrong build of it ends a Nano's process with an illegal instruction.
    from fruitjet.runtime.telemetry.machine import identify
    from fruitjet.workflows.doctor.board import check_board
    from fruitjet.workflows.doctor.cameras import check_cameras
    from fruitjet.workflows.doctor.engines import check_engines

    machine = identify(root)
    yield from check_board(machine, root)
    yield from check_cameras(machine, root, source)
    yield from check_engines(machine)


def _package_versions(progress: Progress) -> str:
    versions = (f"{name} {importlib.import_module(name).__version__}" for name in _PACKAGES)
    return ", ".join([f"fruitjet {installed_version()}", f"Python {platform.python_version()}", *versions])
