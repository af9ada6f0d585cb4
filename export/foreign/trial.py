"""Trial runs of a graph on a made-up picture."""

from typing import Dict, List, NamedTuple, Optional, Tuple

import cv2
import numpy as np
import onnx
import onnxruntime

from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import Shape
from fruitjet.export.graph_facts import dimensions

GREY_SHARES = np.reshape([0.299, 0.587, 0.114], (1, 3, 1, 1))  # as OpenCV reads a photo in grey
_DTYPES = {onnx.TensorProto.FLOAT16: np.float16, onnx.TensorProto.UINT8: np.uint8}


class Pixels(NamedTuple):
    """The input that a graph expects, in terms of RGB from 0 to 1."""

    bgr: bool = False
    scale: Tuple[float, ...] = (1.0,)  # for all channels, or for each
    offset: Tuple[float, ...] = (0.0,)


class TrialError(ModelError):
    """ONNX Runtime cannot load or run a graph."""


def trial_picture(shape: Shape) -> np.ndarray:
    """Soft patches of colour, as a model file takes them. Unlike fine noise, they stir a network's deep layers."""
    patches = np.random.RandomState(0).randint(0, 256, (9, 11, 3), np.uint8)
    return cv2.resize(patches, shape[::-1]).transpose(2, 0, 1)[None] / np.float32(255)


def takes_grey(graph: onnx.GraphProto) -> bool:
    return dimensions(graph.input[0])[1] == 1


def run_on_picture(
    model: onnx.ModelProto, shape: Shape, pixels: Pixels, others: Optional[Dict[str, np.ndarray]] = None
) -> List[np.ndarray]:
    """The outputs for the trial picture, given in the graph's own range, type and batch size."""
    picture = trial_picture(shape)[:, :: -1 if pixels.bgr and not takes_grey(model.graph) else 1]
    picture = picture * np.reshape(pixels.scale, (-1, 1, 1)) + np.reshape(pixels.offset, (-1, 1, 1))
    entry = model.graph.input[0]
    dtype = _DTYPES.get(entry.type.tensor_type.elem_type, np.float32)
    if takes_grey(model.graph):
        picture = (picture * GREY_SHARES).sum(axis=1, keepdims=True)
    picture = (picture.round() if dtype is np.uint8 else picture).astype(dtype)
    return run(model, {entry.name: picture.repeat(dimensions(entry)[0] or 1, axis=0), **(others or {})})


def run(model: onnx.ModelProto, inputs: Dict[str, np.ndarray]) -> List[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # one run never repays it
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # some trials are expected to fail
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return [np.asarray(output) for output in session.run(None, inputs)]
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise TrialError(f"ONNX Runtime {onnxruntime.__version__} says: {str(error).strip()}") from error
