"""Reads facts out of an ONNX graph, whoever wrote it."""

from typing import Dict, List, Optional

import numpy as np
import onnx

from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import Shape
from fruitjet.engines.editing import constants_of
from fruitjet.engines.graph import fix_shape

USUAL_SHAPE = Shape(640, 640)
STANDARD_DOMAINS = ("", "ai.onnx")
CONVOLUTIONS = ("Conv", "ConvTranspose")
_SAME_WEIGHTS = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear")


def opset_of(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=0)


def dimensions(value: onnx.ValueInfoProto) -> List[Optional[int]]:
    """None stands for a free dimension."""
    return [side.dim_value if side.dim_value > 0 else None for side in value.type.tensor_type.shape.dim]


def stored_values(graph: onnx.GraphProto) -> Dict[str, np.ndarray]:
    """The constants by name. A weight is also found under the names that it has after a cast or Q/DQ nodes."""
    values = constants_of(graph)
    for node in graph.node:
        if node.op_type in _SAME_WEIGHTS and node.input[0] in values:
            values[node.output[0]] = values[node.input[0]]
    return values


def tensor_shapes(model: onnx.ModelProto) -> Dict[str, List[Optional[int]]]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    return {value.name: dimensions(value) for value in (*graph.input, *graph.value_info, *graph.output)}


def static_form(model: onnx.ModelProto) -> onnx.ModelProto:
    """The graph as an engine is given it: at its own shape, or at 640x640 where it has none."""
    sides = dimensions(model.graph.input[0]) if model.graph.input else []
    if len(sides) != 4 or sides[0] not in (1, None) or sides[1] not in (3, None):
        raise ModelError("The model does not take one colour picture.")
    try:
        return fix_shape(model, Shape(sides[2] or USUAL_SHAPE.height, sides[3] or USUAL_SHAPE.width))
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise ModelError(f"ONNX Runtime cannot load the model: {error}") from error
