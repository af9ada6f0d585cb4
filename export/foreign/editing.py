"""Changes to a graph that should leave its answers as they were. A trial run is the judge."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from fruitjet.engines.editing import GraphWriter, all_nodes, copy_of
from fruitjet.export.graph_facts import dimensions, stored_values

_SHAPE_INPUTS = {"Reshape": 1, "Expand": 1, "Resize": 3}


def in_float32(model: onnx.ModelProto) -> onnx.ModelProto:
    wide = copy_of(model)
    wide.graph.input[0].type.tensor_type.elem_type = TensorProto.FLOAT
    attributes = [entry for node in all_nodes(wide.graph) for entry in node.attribute]
    for tensor in (*wide.graph.initializer, *(entry.t for entry in attributes)):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for entry in attributes:
        if entry.name == "to" and entry.i == TensorProto.FLOAT16:
            entry.i = TensorProto.FLOAT
    return wide


def for_one_picture(model: onnx.ModelProto) -> onnx.ModelProto:
    """Takes a fixed batch size out of the shapes that the graph has stored."""
    single = copy_of(model)
    batch = dimensions(single.graph.input[0])[0] or 1
    single.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    constants, writer = stored_values(single.graph), GraphWriter(single.graph, "one_picture")
    for node in single.graph.node:
        index = _SHAPE_INPUTS.get(node.op_type, len(node.input))
        shape = constants.get(node.input[index]) if index < len(node.input) else None
        if batch > 1 and shape is not None and shape.size and shape[0] > 0 and shape[0] % batch == 0:
            node.input[index] = writer.constant([shape[0] // batch, *shape[1:]])
    return single


def rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    for node in all_nodes(graph):
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
    for named in (*graph.input, *graph.output, *graph.initializer):
        if named.name == old:
            named.name = new
