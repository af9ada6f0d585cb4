"""The ONNX Runtime back ends: CUDA, and any CPU."""

from typing import Callable, Dict, Tuple, Union

import numpy as np
import onnxruntime

from fruitjet.core.card import INPUT, OUTPUTS
from fruitjet.core.errors import EngineError, ModelError
from fruitjet.engines.base import EngineInfo, EngineRequest
from fruitjet.engines.check import Outputs
from fruitjet.engines.forms import Form, load_form
from fruitjet.engines.lanes import LaneEngine, Session

Tensors = Dict[str, np.ndarray]  # by name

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


def open_box_head(graph: bytes) -> Callable[[Tensors, float], np.ndarray]:
    """From the trunk's outputs and a threshold to boxes. OpenVINO uses this too, as its shapes change in each frame."""
    session = open_session(graph)
    names = [entry.name for entry in session.get_inputs()]

    def run(outputs: Tensors, conf: float) -> np.ndarray:
        given = {**outputs, "conf": np.array(conf, np.float32)}
        return session.run(None, {name: given[name] for name in names})[0]

    return run


def with_boxes(network: Callable[[np.ndarray], Tensors], form: Form) -> Session:
    """`network` runs `form.network`, and gives all its outputs."""
    head = open_box_head(form.box_head) if form.box_head else None
    boxes, scores = OUTPUTS

    def run(tensor: np.ndarray, conf: float) -> Outputs:
        outputs = network(tensor)
        return (head(outputs, conf) if head else outputs[boxes])[0], outputs[scores][0]

    return run


def open_form(form: Form, threads: int = 1, backend: str = "cpu") -> Session:
    session = open_session(form.network, threads, backend)
    if _PROVIDERS[backend] not in session.get_providers():
        raise EngineError("ONNX Runtime could not start CUDA. Check the driver, and its CUDA and cuDNN versions.")
    names = [output.name for output in session.get_outputs()]
    return with_boxes(lambda tensor: dict(zip(names, session.run(names, {INPUT: tensor}))), form)


class OnnxRuntimeEngine(LaneEngine):
    def __init__(self, request: EngineRequest, backend: str) -> None:
        precision, fallbacks = _precision(request, backend)
        self._form = load_form(request.model, request.card, "cpu" if precision == "int8" else None, backend == "cuda")
        shape = request.forced_shape if backend == "cpu" else request.single_shape()
        self.info = EngineInfo(
            backend, f"ONNX Runtime {onnxruntime.__version__}", precision, shape, fallbacks=fallbacks
        )
        super().__init__(request)

    def _open_session(self, threads: int) -> Session:
        return open_form(self._form, threads, self.info.backend)


def _precision(request: EngineRequest, backend: str) -> Tuple[str, Tuple[str, ...]]:
    """The precision to run at, and why where that is not the one wanted."""
    wanted = request.precision or request.card.precision
    if wanted not in ("fp32", "int8"):
        needed = "--backend openvino" if wanted == "bf16" else "TensorRT"
        raise EngineError(f"{wanted.upper()} needs {needed}. Leave --precision out, or give fp32.")
    if wanted == "int8" and backend == "cuda":
        return "fp32", ("The cuda back end has no fast INT8, so the model runs unrounded, in FP32. TensorRT has.",)
    return wanted, ()
