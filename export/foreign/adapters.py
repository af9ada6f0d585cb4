"""The nodes that go before and after a foreign network, so that it keeps the model file's contract."""

from typing import Callable, List, Optional, Union

import numpy as np
import onnx
from onnx import TensorProto, helper

from fruitjet.core.card import INPUT, OUTPUTS
from fruitjet.core.letterbox import Shape
from fruitjet.engines.editing import GraphWriter, copy_of
from fruitjet.export.foreign.editing import rename
from fruitjet.export.foreign.layouts import Layout
from fruitjet.export.foreign.table import Table
from fruitjet.export.foreign.trial import GREY_SHARES, Pixels, takes_grey
from fruitjet.export.model_file import IR_VERSION, OPSET

TABLE = "fruitjet/table"


def decoder(table: Table, layout: Layout, classes: int) -> onnx.ModelProto:
    """A graph from a table to the contract's boxes and scores."""
    graph = helper.make_graph([], "decoder", [_tensor(TABLE, None)], [_tensor(name, None) for name in OUTPUTS])
    add = GraphWriter(graph, "fruitjet/decode").node
    rows = add("Transpose", TABLE, perm=[0, 2, 1]) if table.channels_first else TABLE

    def columns(start: int, count: int) -> str:
        return add("Slice", rows, [start], [start + count], [2])

    def probabilities(start: int, count: int) -> str:
        return add("Sigmoid", columns(start, count)) if table.had_logits else columns(start, count)

    if layout.corners:
        boxes = columns(0, 4)
    else:
        centre, size = columns(0, 2), columns(2, 2)
        if table.grid is not None and not table.in_pixels:  # YOLOX leaves this step to its user
            cells, strides = np.split(table.grid.cells()[None], [2], axis=2)
            centre, size = add("Mul", add("Add", centre, cells), strides), add("Mul", add("Exp", size), strides)
        half = add("Mul", size, [[[0.5]]])
        boxes = add("Concat", add("Sub", centre, half), add("Add", centre, half), axis=2)

    if layout.name == "detections":
        is_class = add("Equal", columns(5, 1), np.arange(classes, dtype=np.float32)[None, None])
        scores = add("Mul", columns(4, 1), add("Cast", is_class, to=TensorProto.FLOAT))
    elif not layout.objectness or (layout.name == "yolov5" and classes == 1):  # a lone class's column is never trained
        scores = probabilities(4, classes)
    else:
        scores = add("Mul", probabilities(4, 1), probabilities(5, classes))
    for tensor, name in zip((boxes, scores), OUTPUTS):
        rename(graph, tensor, name)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def adapted(
    network: onnx.ModelProto, pixels: Pixels, decoding: onnx.GraphProto, classes: int, fixed: Optional[Shape]
) -> onnx.ModelProto:
    """`network` takes one float32 picture and gives a table."""
    model = copy_of(network)
    graph = model.graph
    for name in (INPUT, *OUTPUTS):
        rename(graph, name, f"original/{name}")
    rename(graph, graph.output[0].name, TABLE)
    front = onnx.GraphProto()
    rename(graph, graph.input[0].name, _prepare(GraphWriter(front, "fruitjet/prepare").node, pixels, takes_grey(graph)))
    nodes = [*front.node, *graph.node, *decoding.node]
    del graph.node[:], graph.input[:], graph.output[:]
    graph.node.extend(nodes)
    graph.initializer.extend([*front.initializer, *decoding.initializer])
    graph.input.append(_tensor(INPUT, [1, 3, *(fixed or Shape._fields)]))
    graph.output.extend(_tensor(name, [1, "rows", width]) for name, width in zip(OUTPUTS, (4, classes)))
    return model


def _prepare(add: Callable[..., str], pixels: Pixels, grey: bool) -> str:
    picture = add("Gather", INPUT, [2, 1, 0], axis=1) if pixels.bgr and not grey else INPUT
    if pixels.scale != Pixels().scale:
        picture = add("Mul", picture, np.reshape(pixels.scale, (1, -1, 1, 1)))
    if pixels.offset != Pixels().offset:
        picture = add("Add", picture, np.reshape(pixels.offset, (1, -1, 1, 1)))
    return add("ReduceSum", add("Mul", picture, GREY_SHARES), [1]) if grey else picture


def _tensor(name: str, shape: Optional[List[Union[int, str]]]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
