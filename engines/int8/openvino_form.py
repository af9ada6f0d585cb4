"""Turns an INT8 model file into the Q/DQ form that OpenVINO runs in integers.

It follows the CPU's plan. OpenVINO fuses an activation into its convolution, so only its output is rounded.
"""

from typing import Set

import numpy as np
import onnx

from fruitjet.core.card import INPUT
from fruitjet.engines.int8.cpu_form import COPYING, Grid, maps_read
from fruitjet.engines.int8.model import GraphWriter, Plan, drop_unused, read_plan, without_quantization
from fruitjet.engines.int8.weights import round_weights


def openvino_form(model: onnx.ModelProto) -> onnx.ModelProto:
    plan, form = read_plan(model), without_quantization(model)
    nodes, to_round = list(form.graph.node), _maps_to_round(form.graph, plan)
    writer = GraphWriter(form.graph)
    rounded = {INPUT: _round_map(writer, INPUT, plan)} if INPUT in to_round else {}
    for node in nodes:
        node.input[:] = [rounded.get(name, name) for name in node.input]
        if node.output[0] in plan.layers:
            node.input[1] = _round_filters(writer, writer.constants[node.input[1]])
        form.graph.node.append(node)
        rounded.update((name, _round_map(writer, name, plan)) for name in node.output if name in to_round)
    drop_unused(form.graph)
    return form


def _maps_to_round(graph: onnx.GraphProto, plan: Plan) -> Set[str]:
    """The INT8 layers' inputs, and the maps that are copied or added into those, so that these stay bytes too."""
    wanted: Set[str] = set()
    for node in reversed(graph.node):
        passes_on = node.op_type in (*COPYING, "Add") and node.op_type != "Relu" and wanted.intersection(node.output)
        if passes_on or node.output[0] in plan.layers:
            wanted.update(plan.ranges.keys() & maps_read(node))
    return wanted


def _round_map(writer: GraphWriter, name: str, plan: Plan) -> str:
    scale, zero = Grid.covering(*plan.ranges[name].tolist())
    grid = [writer.constant(scale, np.float32), writer.constant(zero, np.uint8)]
    return writer.node("DequantizeLinear", [writer.node("QuantizeLinear", [name, *grid]), *grid])


def _round_filters(writer: GraphWriter, weights: np.ndarray) -> str:
    integers, scales = round_weights(weights, least_scales=np.full(len(weights), 1e-9))
    inputs = [writer.constant(integers, np.int8), writer.constant(scales, np.float32)]
    return writer.node("DequantizeLinear", inputs, axis=0)
