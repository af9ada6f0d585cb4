"""Chooses a back end, and says so whenever it is less than the machine should give."""

import dataclasses
import logging
import sys
from pathlib import Path
from typing import Iterator, List

from fruitjet.core.errors import EngineError
from fruitjet.engines.base import Engine, EngineRequest
from fruitjet.engines.tensorrt.installation import has_tensorrt, require_tensorrt

BACKENDS = ("tensorrt", "cuda", "cpu", "openvino")

# The second shows even in a container that was not given the GPU.
_JETSON_SIGNS = ("/etc/nv_tegra_release", "/sys/module/nvgpu")
_DESKTOP_GPU_SIGNS = ("/proc/driver/nvidia", "/usr/lib/wsl/lib/libcuda.so.1")
_JETSON_ZOO = "https://elinux.org/Jetson_Zoo#ONNX_Runtime"
# Each JetPack has its own Python version, so that tells them apart in a container too.
_JETPACK_WHEELS = {
    (3, 6): f"JetPack 4's wheel from {_JETSON_ZOO}",
    (3, 8): f"JetPack 5's wheel from {_JETSON_ZOO}",
    (3, 10): "JetPack 6's wheel from https://pypi.jetson-ai-lab.io/jp6/cu126",
    (3, 12): "PyPI's aarch64 wheel, which is built for JetPack 7's CUDA 13",
}

log = logging.getLogger(__name__)


def open_engine(request: EngineRequest, backend: str = "auto") -> Engine:
    if backend not in ("auto", *BACKENDS):
        raise EngineError(f"The back end must be auto or one of {', '.join(BACKENDS)}, not {backend!r}.")
    engine = _open_best(request) if backend == "auto" else _open(request, backend)
    for fallback in engine.info.fallbacks:
        log.warning("%s", fallback)
    return engine


def is_jetson() -> bool:
    return any(Path(sign).exists() for sign in _JETSON_SIGNS)


def has_one_shape(backend: str) -> bool:
    """Whether `open_engine` will try an engine that is tied to one input shape, as all but the CPU's own are."""
    return (next(_worth_trying()) if backend == "auto" else backend) != "cpu"


def _open_best(request: EngineRequest) -> Engine:
    failures: List[str] = []
    for backend in _worth_trying():
        try:
            engine = _open(request, backend)
        except EngineError as error:
            failures.append(f"Cannot use the {backend} back end: {error}")
        else:
            engine.info = dataclasses.replace(engine.info, fallbacks=(*failures, *engine.info.fallbacks))
            return engine
    advice = ["To run on the CPU instead, which is much slower, give --backend cpu."] if is_jetson() else []
    raise EngineError("\n".join(failures + advice))


def _worth_trying() -> Iterator[str]:
    """Lazy, so that nothing is imported for a back end that is not reached."""
    has_gpu = is_jetson() or any(Path(sign).exists() for sign in _DESKTOP_GPU_SIGNS)
    if has_gpu or has_tensorrt():
        yield "tensorrt"
    if has_gpu or _has_cuda_provider():
        yield "cuda"
    if not is_jetson():  # its CPU is too slow to count fruit, so a failure there must show
        yield "cpu"


def _has_cuda_provider() -> bool:
    import onnxruntime

    return "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def _open(request: EngineRequest, backend: str) -> Engine:
    if backend == "tensorrt":
        require_tensorrt()
        from fruitjet.engines.tensorrt.engine import TensorRTEngine

        return TensorRTEngine(request)
    if backend == "openvino":
        from fruitjet.engines.openvino import open_openvino

        return open_openvino(request)
    if backend == "cuda":
        _require_cuda_provider()
    from fruitjet.engines.onnx_runtime import OnnxRuntimeEngine

    return OnnxRuntimeEngine(request, backend)


def _require_cuda_provider() -> None:
    import onnxruntime

    if not _has_cuda_provider():
        wheel = _JETPACK_WHEELS.get(sys.version_info[:2], f"a wheel for this Python from {_JETSON_ZOO}")
        remedy = f"Install onnxruntime-gpu: {wheel}" if is_jetson() else "To install onnxruntime-gpu, run: make gpu"
        raise EngineError(f"ONNX Runtime has no CUDA support here. {remedy}")
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()  # finds the CUDA and cuDNN libraries that pip installed
