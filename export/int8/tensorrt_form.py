"""Places Q/DQ pairs as TensorRT needs them: symmetric, with the weights left in float behind them."""

import copy
from typing import Any, Set

import numpy as np
import onnx

from fruitjet.engines.editing import GraphWriter, constants_of, take_nodes
from fruitjet.engines.int8.model import Plan

_LEAST_WEIGHT = 1e-4  # a filter that pruning has zeroed still needs a positive scale


def tensorrt_form(model: onnx.ModelProto, plan: Plan) -> onnx.ModelProto:
    """Rounds each layer's input and weights, but never its output, so that it fuses with its activation.

    A shortcut is rounded like the layer that it passes by: left in float, it would keep the sum out of that fusion.
    """
    form = copy.deepcopy(model)
    constants, writer = constants_of(form.graph), GraphWriter(form.graph, "int8")
    layers = plan.layers.keys() - unbuildable_layers(model.graph)
    layer_inputs = set()
    for node in take_nodes(form.graph):
        rounded = []
        if node.output[0] in layers:
            layer_inputs.add(node.input[0])
            rounded = [0]
            largest = np.abs(constants[node.input[1]]).max(axis=(1, 2, 3))
            node.input[1] = _pair(writer, node.input[1], np.maximum(largest, _LEAST_WEIGHT), axis=0)
        elif node.op_type == "Add":
            rounded = [index for index, name in enumerate(node.input) if name in layer_inputs]
        for index in rounded:
            node.input[index] = _pair(writer, node.input[index], np.abs(plan.ranges[node.input[index]]).max())
        form.graph.node.append(node)
    return form


def unbuildable_layers(graph: onnx.GraphProto) -> Set[str]:
    """TensorRT 8 fuses a depthwise convolution with the sum after it, as in attention, and then finds no kernel."""
    summed = {name for node in graph.node if node.op_type == "Add" for name in node.input}
    thin = {tensor.name for tensor in graph.initializer if tensor.dims[1:2] == [1]}  # each filter reads one channel
    return summed & {node.output[0] for node in graph.node if node.op_type == "Conv" and node.input[1] in thin}


def _pair(writer: GraphWriter, name: str, largest: np.ndarray, **axis: Any) -> str:
    grid = [writer.constant(largest / 127, np.float32), writer.constant(np.zeros_like(largest), np.int8)]
    return writer.node("DequantizeLinear", writer.node("QuantizeLinear", name, *grid, **axis), *grid, **axis)
