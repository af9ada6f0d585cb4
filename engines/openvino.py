"""The OpenVINO back end, for x86 processors. It runs in BF16 where the processor has that."""

import sys
import threading
from functools import lru_cache
from itertools import repeat
from typing import Any, List, Tuple

import numpy as np

from fruitjet.core.errors import EngineError
from fruitjet.core.letterbox import Shape, to_tensor
from fruitjet.engines.base import EngineInfo, EngineRequest
from fruitjet.engines.check import MismatchError, check, pictures_to_check
from fruitjet.engines.forms import load_form
from fruitjet.engines.lanes import EVERY_ROW, LaneEngine, Session, usable_cores
from fruitjet.engines.onnx_runtime import Tensors, open_form, with_boxes


def _import_openvino() -> Any:
    """Without its model converter, which sends a usage report as soon as it is imported."""
    converter = "openvino.tools.ovc"
    sys.modules.setdefault(converter, None)  # type: ignore[arg-type]
    try:
        import openvino
    except ImportError as error:
        raise EngineError(f"OpenVINO does not import ({error}). Install it: pip install '.[openvino]'") from error
    finally:
        if sys.modules[converter] is None:
            del sys.modules[converter]
    return openvino


@lru_cache(maxsize=None)
def _core() -> Any:
    """Never freed: the CPU plugin owns the stack on which signals are handled, so a signal would then be fatal."""
    return _import_openvino().Core()


def open_openvino(request: EngineRequest) -> "OpenVinoEngine":
    """At the fastest precision whose outputs agree with ONNX Runtime's, which is checked at every start."""
    failures: List[str] = []
    for precision in _precisions(request):
        fallbacks = tuple(f"Running in {precision.upper()}, not {failure}" for failure in failures)
        try:
            return OpenVinoEngine(request, precision, fallbacks)
        except MismatchError as error:
            failures.append(f"{precision.upper()}: {error}")
    raise EngineError(f"OpenVINO does not compute this model correctly. {' '.join(failures)} Use --backend cpu.")


def _has_bf16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _precisions(request: EngineRequest) -> Tuple[str, ...]:
    usable = ("int8",) * (request.card.precision == "int8") + ("bf16",) * _has_bf16() + ("fp32",)
    wanted = request.precision or usable[0]
    if wanted not in usable:
        raise EngineError(f"OpenVINO has no {wanted.upper()} here. Leave --precision out, or give {usable[-1]}.")
    return usable[usable.index(wanted) :]


class OpenVinoEngine(LaneEngine):
    """It is compiled for one input shape where the frames' sizes are known, which is faster."""

    def __init__(self, request: EngineRequest, precision: str, fallbacks: Tuple[str, ...]) -> None:
        shape = request.single_shape() if request.frames else request.forced_shape
        device = f"OpenVINO {_import_openvino().__version__.partition('-')[0]}"
        self.info = EngineInfo("openvino", device, precision, shape, fallbacks=fallbacks)
        self._form = load_form(request.model, request.card, "openvino" if precision == "int8" else None)
        super().__init__(request)
        self._check(request)

    def _open_session(self, threads: int) -> Session:
        settings = {
            "NUM_STREAMS": usable_cores() // threads,
            "INFERENCE_NUM_THREADS": usable_cores(),
            "INFERENCE_PRECISION_HINT": "bf16" if _has_bf16() and self.info.precision != "fp32" else "f32",
            "ENABLE_CPU_PINNING": False,  # the decoder shares these cores
        }
        try:
            model = _core().read_model(self._form.network)
            if self.info.shape:
                model.reshape([1, 3, *self.info.shape])
            compiled = _core().compile_model(model, "CPU", settings)
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot load the model: {' '.join(str(error).split())}") from error
        places = {name: place for place, output in enumerate(compiled.outputs) for name in output.names}
        lane = threading.local()

        def run(tensor: np.ndarray) -> Tensors:
            if not hasattr(lane, "request"):
                lane.request = compiled.create_infer_request()
            outputs = lane.request.infer([tensor], share_inputs=True, share_outputs=True).to_tuple()
            return {name: outputs[place] for name, place in places.items()}

        return with_boxes(run, self._form)

    def _check(self, request: EngineRequest) -> None:
        shape = self.info.shape or request.shape_for(Shape(9, 16))
        tensors = [to_tensor(picture, shape) for picture in pictures_to_check(shape, request.sample)]
        actual, expected = (
            map(session, tensors, repeat(EVERY_ROW))
            for session in (self._session(self._lane_threads), open_form(self._form))
        )
        check(actual, expected, self.info.precision)
