"""Checks of the back ends. Each job here runs in a process of its own, and returns what it found, in words."""

import importlib
import os
import re
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, Dict, Iterator, Tuple

import numpy as np

from fruitjet.core.errors import EngineError
from fruitjet.core.letterbox import Shape
from fruitjet.core.processes import CrashError
from fruitjet.core.progress import Progress
from fruitjet.engines.backends import open_engine
from fruitjet.engines.base import Engine, EngineRequest
from fruitjet.engines.check import Outputs, check, pattern
from fruitjet.engines.tensorrt.installation import find_nvcc, has_tensorrt, import_tensorrt, require_tensorrt
from fruitjet.runtime.telemetry.machine import Machine
from fruitjet.workflows.doctor.findings import FAIL, OK, REINSTALL_FRUITJET, SKIP, WARN, Finding, Job, try_apart

_FRAME = Shape(90, 160)  # not the probe's shape, so that the letterbox has work to do
_PIP = f"{sys.executable} -m pip"
_REINSTALL = "On a Jetson, run: sudo apt install nvidia-jetpack; else install CUDA and TensorRT again."
_ABOUT_THE_CACHE = re.compile(r" See \S+\.log\.| To try again: .*")  # this cache is gone when the user reads it
_RESTART = "Check the power supply, and run: sudo reboot"


def check_engines(machine: Machine) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        yield try_apart("CPU engine", partial(_cpu_engine, folder), REINSTALL_FRUITJET)
        if machine.board or has_tensorrt():
            yield from _check_gpu(folder)
        else:
            yield Finding("TensorRT", SKIP, "Not installed; only an NVIDIA GPU can use it")


def _check_gpu(folder: Path) -> Iterator[Finding]:
    """Each step needs the ones before it, but an engine can do without nvcc and the kernel."""
    nvcc = _nvcc()
    yield nvcc
    steps: Dict[str, Tuple[Job, str]] = {
        "TensorRT": (_tensorrt, _REINSTALL),
        "PyCUDA": (_pycuda, f"Build it again. On a Jetson: sudo {_PIP} uninstall pycuda && sudo deploy/install.sh"),
        "GPU": (_gpu, _RESTART),
        "Kernel": (partial(_kernel, folder), _RESTART),
        "Engine": (partial(_engine, folder), _RESTART),
    }
    failed = None
    for name, (job, remedy) in steps.items():
        lacking = failed or ("nvcc" if name == "Kernel" and nvcc.status != OK else None)
        finding = Finding(name, SKIP, f"Needs {lacking}") if lacking else try_apart(name, job, remedy)
        if finding.status == FAIL and name != "Kernel":
            failed = name
        yield finding


def _nvcc() -> Finding:
    nvcc = find_nvcc()
    if nvcc is None:
        return Finding("nvcc", WARN, f"Not found, so the CPU will do the letterbox. {_REINSTALL}")
    return Finding("nvcc", OK, os.path.realpath(nvcc))  # which names its CUDA version


def _import(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        require_tensorrt()  # which knows the remedy
        raise


def _tensorrt(progress: Progress) -> str:
    return import_tensorrt().__version__


def _pycuda(progress: Progress) -> str:
    _import("pycuda.driver")
    return getattr(_import("pycuda"), "VERSION_TEXT", "Imports")


def _gpu(progress: Progress) -> str:
    require_tensorrt()
    from fruitjet.engines.tensorrt.device import find_gpu

    gpu = find_gpu()
    return f"{gpu.name}, {gpu.architecture}, {gpu.memory / 2**20:.0f} MB"


def _kernel(folder: Path, progress: Progress) -> str:
    from fruitjet.engines.tensorrt.device import cuda_context, find_gpu
    from fruitjet.engines.tensorrt.kernel import Kernels

    _use_empty_cache(folder)
    architecture = find_gpu().architecture
    try:
        with cuda_context():
            Kernels(architecture)
    except EngineError as error:
        raise EngineError(f"The CUDA kernels cannot be used: {str(error).rstrip('.')}. {_REINSTALL}") from None
    return "The CUDA kernels compile, and agree with OpenCV and NumPy"


def _cpu_engine(folder: Path, progress: Progress) -> str:
    with open_engine(_probe(folder), "cpu") as engine:
        if not all(np.isfinite(output).all() and np.ptp(output) > 0 for output in _outputs(engine)):
            raise CrashError("It gives blank or NaN outputs.")
    return f"{engine.info.device} runs a small network"


def _engine(folder: Path, progress: Progress) -> str:
    """The build makes its own check. This one covers the path that a frame takes afterwards, kernel included."""
    from fruitjet.engines.tensorrt.engine import TensorRTEngine

    request = _probe(folder)
    try:
        with TensorRTEngine(request) as engine, open_engine(request, "cpu") as cpu:
            if engine.info.precision != "fp16":
                raise EngineError(engine.info.fallbacks[0])
            errors = check([_outputs(engine)], [_outputs(cpu)], "fp16")
    except EngineError as error:
        raise EngineError(f"{_ABOUT_THE_CACHE.sub('', str(error))} {_REINSTALL}") from None
    return f"A small FP16 engine builds; its boxes are within {errors['mean_box']:.3f} px of the CPU's, on average"


def _use_empty_cache(folder: Path) -> None:
    """So that no earlier success is taken on trust, and `sudo fruitjet doctor` leaves no file of root's."""
    os.environ["XDG_CACHE_HOME"] = str(folder)


def _probe(folder: Path) -> EngineRequest:
    from fruitjet.workflows.doctor.probe import write_probe

    _use_empty_cache(folder)
    path = folder / "probe.onnx"
    return EngineRequest(path, write_probe(path))


def _outputs(engine: Engine) -> Outputs:
    return engine.run(pattern(_FRAME), lambda dense: (dense.boxes.copy(), dense.scores.copy()))
