"""Restates the operators for which TensorRT 8.2 may need cuBLAS or cuDNN, in terms of those it has kernels for."""

import copy
from typing import Dict, List

import numpy as np
import onnx

from fruitjet.engines.editing import GraphWriter, constants_of, take_nodes, tidy
from fruitjet.engines.graph import decoding_nodes


def without_library_calls(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of a static model, which computes the same and keeps every feature map's name."""
    inferred = onnx.shape_inference.infer_shapes(model).graph
    shapes = {
        tensor.name: [side.dim_value for side in tensor.type.tensor_type.shape.dim]
        for tensor in (*inferred.value_info, *inferred.output)
    }
    decoding = decoding_nodes(model.graph)
    rewritten = copy.deepcopy(model)
    constants, writer = constants_of(model.graph), GraphWriter(rewritten.graph, "rewritten")
    for node in take_nodes(rewritten.graph):
        shape = shapes.get(node.output[0])
        if _multiplies_by_table(node, constants) and node.output[0] in decoding and shape and all(shape):
            _write_as_convolution(node, constants[node.input[1]], shape, writer)
        elif _pool_reach(node) > 1:
            _write_as_small_pools(node, writer)
        else:
            rewritten.graph.node.append(node)
    tidy(rewritten.graph)
    return rewritten


def _multiplies_by_table(node: onnx.NodeProto, constants: Dict[str, np.ndarray]) -> bool:
    return node.op_type == "MatMul" and node.input[1] in constants and constants[node.input[1]].ndim <= 2


def _write_as_convolution(product: onnx.NodeProto, table: np.ndarray, shape: List[int], writer: GraphWriter) -> None:
    """Each row becomes a pixel, and each of the table's columns a 1x1 filter."""
    filters = writer.constant(table.T.reshape(-1, len(table), 1, 1), np.float32)
    rows = writer.node("Reshape", product.input[0], [1, 1, -1, len(table)])
    planes = writer.node("Conv", writer.node("Transpose", rows, perm=[0, 3, 1, 2]), filters, kernel_shape=[1, 1])
    rows = writer.node("Transpose", planes, perm=[0, 2, 3, 1])
    writer.node("Reshape", rows, shape, outputs=product.output)


def _pool_reach(node: onnx.NodeProto) -> int:
    """How many pixels a square MaxPool that keeps its input's size looks to each side; 0 for any other node."""
    if node.op_type != "MaxPool":
        return 0
    given = {attribute.name: list(attribute.ints) for attribute in node.attribute}
    reach = given["kernel_shape"][0] // 2
    is_centred = given["kernel_shape"] == [2 * reach + 1] * 2 and given.get("pads") == [reach] * 4
    is_dense = given.get("strides", [1, 1]) == given.get("dilations", [1, 1]) == [1, 1]
    return reach if is_centred and is_dense else 0


def _write_as_small_pools(pool: onnx.NodeProto, writer: GraphWriter) -> None:
    """Each 3x3 pool reaches one pixel further."""
    pooled = pool.input[0]
    for remaining in reversed(range(_pool_reach(pool))):
        pooled = writer.node(
            "MaxPool", pooled, outputs=() if remaining else pool.output, kernel_shape=[3, 3], pads=[1] * 4
        )
