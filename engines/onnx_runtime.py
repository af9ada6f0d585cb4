"""The ONNX Runtime back ends: CUDA, and any CPU."""

import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Callable, Dict, Optional, Tuple, Union

import numpy as np
import onnxruntime

from fruitjet.core.card import INPUT, OUTPUTS, read_card
from fruitjet.core.errors import EngineError, ModelError
from fruitjet.core.files import cache_dir, digest, replacing
from fruitjet.core.letterbox import Letterbox
from fruitjet.core.pixels import Image, Pixels, Shape
from fruitjet.engines.base import CLOSED, Dense, Engine, EngineInfo, EngineRequest, T

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_MAX_LANES = 8  # each lane holds a frame's activations, and adds its frame to the queue of results


def open_session(model: Union[str, bytes], threads: int = 1, backend: str = "cpu") -> onnxruntime.InferenceSession:
    """`model` is a path as text, or a serialized graph."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # leave idle cores to the decoder
    options.add_session_config_entry("session.disable_quant_qdq", "1")  # round where the graph says, and nowhere else
    try:
        return onnxruntime.InferenceSession(model, options, providers=[_PROVIDERS[backend]])
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise ModelError(f"ONNX Runtime cannot load the model: {error}") from error


class OnnxRuntimeEngine(Engine):
    """On a CPU, a stream of frames takes one core each, which beats sharing cores; a lone frame takes them all."""

    def __init__(self, request: EngineRequest, backend: str) -> None:
        precision, fallbacks = _precision(request, backend)
        self._request = replace(request, sample=None)  # which may be a large photo
        self._is_closed = False
        self._backend = backend
        self._graph = _form(request.model, precision) if request.card.precision == "int8" else str(request.model)
        self._cores = usable_cores() if backend == "cpu" else 1
        self._sessions: Dict[int, onnxruntime.InferenceSession] = {}
        self._admission = threading.Lock()
        self._scratch = threading.local()
        self.lanes = min(self._cores, _MAX_LANES)
        self.depth = self.lanes + 1
        self._lane_threads = self._cores // self.lanes
        if _PROVIDERS[backend] not in self._session(self._lane_threads).get_providers():
            raise EngineError("ONNX Runtime could not start CUDA. Check the driver, and its CUDA and cuDNN versions.")
        self._shape: Optional[Shape] = request.forced_shape if backend == "cpu" else request.single_shape()
        self._pool = ThreadPoolExecutor(self.lanes if backend == "cpu" else self.depth, "fruitjet-engine")
        device = f"ONNX Runtime {onnxruntime.__version__}"
        self.info = EngineInfo(backend, device, precision, self._shape, fallbacks=fallbacks)

    def submit(self, image: Image, finish: Callable[[Dense], T]) -> "Future[T]":
        with self._admission:
            return self._pool.submit(self._infer, self._session(self._lane_threads), Pixels.of(image), finish)

    def run(self, image: Image, finish: Callable[[Dense], T]) -> T:
        with self._admission:
            session = self._session(self._cores)
        return self._infer(session, Pixels.of(image), finish)

    def close(self) -> None:
        with self._admission:
            self._is_closed = True
            self._sessions.clear()  # each frame that is under way holds its own
        self._pool.shutdown()

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        if self._is_closed:
            raise EngineError(CLOSED)
        if threads not in self._sessions:
            self._sessions[threads] = open_session(self._graph, threads, self._backend)
        return self._sessions[threads]

    def _infer(self, session: onnxruntime.InferenceSession, pixels: Pixels, finish: Callable[[Dense], T]) -> T:
        started = time.perf_counter()
        letterbox = Letterbox.fit(pixels.shape, self._shape or self._request.shape_for(pixels.shape))
        tensor = getattr(self._scratch, "tensor", None)
        if tensor is None or tensor.shape[2:] != letterbox.shape:
            tensor = self._scratch.tensor = np.empty((1, 3, *letterbox.shape), np.float32)
        letterbox.fill(pixels, tensor)
        filled = time.perf_counter()
        boxes, scores = session.run(OUTPUTS, {INPUT: tensor})
        inferred = time.perf_counter()
        return finish(Dense(boxes[0], scores[0], letterbox, (filled - started) * 1e3, (inferred - filled) * 1e3))


def _precision(request: EngineRequest, backend: str) -> Tuple[str, Tuple[str, ...]]:
    """The precision to run at, and why where that is not the one wanted."""
    wanted = request.precision or request.card.precision
    if wanted not in ("fp32", "int8"):
        raise EngineError(f"{wanted.upper()} needs TensorRT. Leave --precision out, or give fp32.")
    if wanted == "int8" and backend == "cuda":
        return "fp32", ("The cuda back end has no fast INT8, so the model runs unrounded, in FP32. TensorRT has.",)
    return wanted, ()


def _form(int8_model: Path, precision: str) -> Union[str, bytes]:
    """An INT8 file as ONNX Runtime should run it. It is cached, so that later starts need not import onnx."""
    code = "".join(digest(path)[:4] for path in sorted(Path(__file__).parent.glob("int8/*.py")))
    cached = cache_dir() / "forms" / f"{digest(int8_model)}-{code}-{precision}.onnx"
    with suppress(ModelError):
        read_card(cached)
        return str(cached)
    import onnx

    from fruitjet.engines.int8.cpu_form import cpu_form
    from fruitjet.engines.int8.model import without_quantization

    derive = cpu_form if precision == "int8" else without_quantization
    graph = derive(onnx.load(str(int8_model))).SerializeToString()
    with suppress(OSError), replacing(cached) as partial:  # a read-only cache costs only a slower start
        partial.write_bytes(graph)
    return graph


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
