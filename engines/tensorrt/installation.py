"""Says what is wrong with an installation of TensorRT and PyCUDA, before any module that needs them is imported."""

import importlib
import importlib.util
import shutil
import sys
from pathlib import Path
from typing import Any, Optional

from fruitjet.core.errors import EngineError

CUDA_PROGRAMS = "/usr/local/cuda/bin"  # JetPack leaves this off PATH
_MODULES = ("tensorrt", "tensorrt_rtx")
_SYSTEM_LIBRARIES = Path("/usr/lib")


def find_nvcc() -> Optional[str]:
    return shutil.which("nvcc") or shutil.which("nvcc", path=CUDA_PROGRAMS)


def has_tensorrt() -> bool:
    return any(map(importlib.util.find_spec, _MODULES))


def import_tensorrt() -> Any:
    """TensorRT, or TensorRT-RTX where only that is installed."""
    try:
        return importlib.import_module(next(filter(importlib.util.find_spec, _MODULES), _MODULES[0]))
    except ImportError as error:
        remedy = _bindings_remedy() if isinstance(error, ModuleNotFoundError) else _library_remedy(error)
        raise EngineError(f"TensorRT does not import ({error}). {remedy}") from error


def require_tensorrt() -> None:
    trt = import_tensorrt()
    if hasattr(trt.BuilderFlag, "FP16") and not hasattr(trt.BuilderFlag, "PREFER_PRECISION_CONSTRAINTS"):
        raise EngineError(f"TensorRT {trt.__version__} is too old. Install 8.2.1 (JetPack 4.6.1) or later.")
    try:
        import pycuda.driver  # noqa: F401
    except ImportError as error:
        install = f"On a Jetson, run: sudo deploy/install.sh; else: PATH={CUDA_PROGRAMS}:$PATH pip install pycuda"
        remedy = install if isinstance(error, ModuleNotFoundError) else _library_remedy(error)
        raise EngineError(f"PyCUDA does not import ({error}). {remedy}") from error


def _library_remedy(error: ImportError) -> str:
    """The module is there, but a library that it links to does not load."""
    library, _, reason = str(error).partition(": ")
    if "static TLS" in reason:  # a fault of glibc on ARM, up to JetPack 5's
        return f"Have it loaded first: start fruitjet with LD_PRELOAD={library}"
    # Some JetPack 6 images lack it, and TensorRT needs it even on a board with no DLA.
    package = "nvidia-l4t-dla-compiler" if library.endswith("libnvdla_compiler.so") else "nvidia-jetpack"
    return f"Give a container --runtime nvidia. On a Jetson itself, run: sudo apt install {package}"


def _bindings_remedy() -> str:
    """JetPack installs the bindings for the system's own Python alone."""
    pythons = sorted(path.parents[1].name for path in _SYSTEM_LIBRARIES.glob("python3.*/dist-packages/tensorrt"))
    if not pythons:
        return (
            "On a Jetson, run: sudo apt install python3-libnvinfer. On a desktop, run: make gpu. "
            "Give a container --runtime nvidia."
        )
    return (
        f"It is installed for the system's {pythons[0]}, and this is {sys.executable}. "
        f"Run deploy/install.sh, or use an environment that sees it: {pythons[0]} -m venv --system-site-packages FOLDER"
    )
