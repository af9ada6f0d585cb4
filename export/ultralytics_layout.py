"""Writes a model file again with the output and the metadata that Ultralytics reads."""

import logging
from pathlib import Path
from typing import Any, Dict

import numpy as np
import onnx

from fruitjet.core.card import OUTPUTS, ModelCard, read_card
from fruitjet.core.files import replacing
from fruitjet.core.letterbox import Shape
from fruitjet.engines.editing import GraphWriter
from fruitjet.engines.graph import fix_shape
from fruitjet.engines.int8.model import without_quantization

_OUTPUT = "output0"
_CORNERS_TO_CENTRE_AND_SIZE = np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])

log = logging.getLogger(__name__)


def write_for_ultralytics(source: Path, output: Path) -> None:
    """The result is no model file: it has no card, and fruitjet reads it as it does Ultralytics' own exports."""
    card, model = read_card(source), without_quantization(onnx.load_from_string(source.read_bytes()))
    if card.tile:
        log.warning("This model was trained on tiles of %d pixels. Ultralytics will run it on whole photos.", card.tile)
    add, (boxes, scores) = GraphWriter(model.graph, "ultralytics").node, OUTPUTS
    rows = add("Concat", add("MatMul", boxes, _CORNERS_TO_CENTRE_AND_SIZE), scores, axis=2)
    add("Transpose", rows, perm=[0, 2, 1], outputs=[_OUTPUT])
    del model.graph.output[:]
    model.graph.output.append(onnx.helper.make_tensor_value_info(_OUTPUT, onnx.TensorProto.FLOAT, None))
    # Ultralytics would send whole batches to a graph with free sides, and ours takes one picture.
    shape = card.fixed_shape or Shape(card.size, card.size)
    model = fix_shape(model, shape)
    onnx.helper.set_model_props(model, {key: str(value) for key, value in _metadata(card, shape).items()})
    with replacing(output) as partial:
        partial.write_bytes(model.SerializeToString())


def _metadata(card: ModelCard, shape: Shape) -> Dict[str, Any]:
    return {
        "description": card.origin,
        "task": "detect",
        "stride": card.stride,
        "batch": 1,
        "channels": 3,
        "imgsz": list(shape),
        "names": dict(enumerate(card.names)),
        "end2end": False,
        "args": {"batch": 1, "dynamic": False},
    }
