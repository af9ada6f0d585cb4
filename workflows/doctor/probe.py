"""A detector that is small enough to build quickly, made of the operators that every YOLO has."""

from pathlib import Path
from typing import Any, Dict

import numpy as np
from onnx import TensorProto, helper

from fruitjet.core.card import INPUT, OUTPUTS, ModelCard
from fruitjet.core.letterbox import Shape
from fruitjet.engines.editing import GraphWriter
from fruitjet.export.model_file import IR_VERSION, OPSET, write_model_file

SHAPE = Shape(64, 96)
_CHANNELS, _CLASSES = 16, 4
_ROWS = SHAPE.height * SHAPE.width // 16  # after two strides of 2


def write_probe(path: Path) -> ModelCard:
    boxes, scores = OUTPUTS
    images, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in ((INPUT, [1, 3, *SHAPE]), (boxes, [1, _ROWS, 4]), (scores, [1, _ROWS, _CLASSES]))
    )
    graph = helper.make_graph([], "probe", [images], outputs)
    add, random = GraphWriter(graph, "probe").node, np.random.RandomState(0)
    halving: Dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    features = add("Conv", INPUT, random.normal(0, 0.4, (_CHANNELS, 3, 3, 3)), **halving)
    activated = add("Mul", features, add("Sigmoid", features))
    logits = add("Conv", activated, random.normal(0, 0.1, (4 + _CLASSES, _CHANNELS, 3, 3)), **halving)
    rows = add("Transpose", add("Reshape", logits, [1, 4 + _CLASSES, _ROWS]), perm=[0, 2, 1])
    sides = add("Split", add("Sigmoid", rows), [4, _CLASSES], outputs=["sides", scores], axis=2)
    add("Mul", sides, [-32.0, -32.0, 32.0, 32.0], outputs=[boxes])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    card = ModelCard(tuple(map(str, range(_CLASSES))), 32, max(SHAPE), "fruitjet doctor", fixed_shape=SHAPE)
    write_model_file(model, card, path)
    return card
