"""The ONNX Runtime back ends: CUDA, and any CPU."""

from contextlib import suppress
from pathlib import Path
from typing import Tuple, Union

import onnxruntime

from fruitjet.core.card import INPUT, OUTPUTS, read_card
from fruitjet.core.errors import EngineError, ModelError
from fruitjet.core.files import cache_dir, digest, replacing
from fruitjet.engines.base import EngineInfo, EngineRequest
from fruitjet.engines.lanes import LaneEngine, Session

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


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


class OnnxRuntimeEngine(LaneEngine):
    def __init__(self, request: EngineRequest, backend: str) -> None:
        precision, fallbacks = _precision(request, backend)
        is_int8_file = request.card.precision == "int8"
        self._graph = int8_file_as(precision, request.model) if is_int8_file else str(request.model)
        shape = request.forced_shape if backend == "cpu" else request.single_shape()
        self.info = EngineInfo(
            backend, f"ONNX Runtime {onnxruntime.__version__}", precision, shape, fallbacks=fallbacks
        )
        super().__init__(request)

    def _open_session(self, threads: int) -> Session:
        session = open_session(self._graph, threads, self.info.backend)
        if _PROVIDERS[self.info.backend] not in session.get_providers():
            raise EngineError("ONNX Runtime could not start CUDA. Check the driver, and its CUDA and cuDNN versions.")
        return lambda tensor: session.run(OUTPUTS, {INPUT: tensor})


def _precision(request: EngineRequest, backend: str) -> Tuple[str, Tuple[str, ...]]:
    """The precision to run at, and why where that is not the one wanted."""
    wanted = request.precision or request.card.precision
    if wanted not in ("fp32", "int8"):
        needed = "--backend openvino" if wanted == "bf16" else "TensorRT"
        raise EngineError(f"{wanted.upper()} needs {needed}. Leave --precision out, or give fp32.")
    if wanted == "int8" and backend == "cuda":
        return "fp32", ("The cuda back end has no fast INT8, so the model runs unrounded, in FP32. TensorRT has.",)
    return wanted, ()


def int8_file_as(form: str, int8_model: Path) -> Union[str, bytes]:
    """An INT8 file in the form "int8", "openvino" or "fp32". It is cached, so later starts need no onnx."""
    code = "".join(digest(path)[:4] for path in sorted(Path(__file__).parent.glob("int8/*.py")))
    cached = cache_dir() / "forms" / f"{digest(int8_model)}-{code}-{form}.onnx"
    with suppress(ModelError):
        read_card(cached)
        return str(cached)
    import onnx

    from fruitjet.engines.int8.cpu_form import cpu_form
    from fruitjet.engines.int8.model import without_quantization
    from fruitjet.engines.int8.openvino_form import openvino_form

    derive = {"int8": cpu_form, "openvino": openvino_form, "fp32": without_quantization}[form]
    graph = derive(onnx.load(str(int8_model))).SerializeToString()
    with suppress(OSError), replacing(cached) as partial:  # a read-only cache costs only a slower start
        partial.write_bytes(graph)
    return graph
