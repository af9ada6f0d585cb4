"""Rounds a model into the Q/DQ form that OpenVINO runs in integers.

It follows the CPU's plan. OpenVINO fuses an activation into its convolution, so only its output is rounded.
"""

import copy
from typing import Any, List, Set

import numpy as np
import onnx

from fruitjet.core.card import INPUT
from fruitjet.engines.editing import GraphWriter, constants_of, take_nodes, tidy
from fruitjet.engines.int8.cpu_form import COPYING, Grid, maps_read
from fruitjet.engines.int8.model import Plan
from fruitjet.engines.int8.weights import mean_shifts, round_weights


def openvino_form(model: onnx.ModelProto, plan: Plan) -> onnx.ModelProto:
    """`model` is in float."""
    form = copy.deepcopy(model)
    constants, to_round = constants_of(form.graph), _maps_to_round(form.graph, plan)
    nodes, writer = take_nodes(form.graph), GraphWriter(form.graph, "int8")
    rounded = {INPUT: _round_map(writer, INPUT, plan)} if INPUT in to_round else {}
    for node in nodes:
        node.input[:] = [rounded.get(name, name) for name in node.input]
        if node.output[0] in plan.layers:
            node.input[1:] = _round_filters(
                writer, plan.layers[node.output[0]], *map(constants.__getitem__, node.input[1:])
            )
        form.graph.node.append(node)
        rounded.update((name, _round_map(writer, name, plan)) for name in node.output if name in to_round)
    tidy(form.graph)
    return form


def _maps_to_round(graph: onnx.GraphProto, plan: Plan) -> Set[str]:
    """The INT8 layers' inputs, and the maps that are copied or added into those, so that these stay bytes too.

    A copy of rounded maps is left out. It shares their range, and OpenVINO would spend a pass on rounding it again.
    """
    wanted: Set[str] = set()
    for node in reversed(graph.node):
        is_copy = node.op_type in COPYING and node.op_type != "Relu"
        if node.output[0] in plan.layers or ((is_copy or node.op_type == "Add") and wanted.intersection(node.output)):
            wanted.update(plan.ranges.keys() & maps_read(node))
        if is_copy and wanted.issuperset(maps_read(node)):
            wanted.difference_update(node.output)
    return wanted


def _round_map(writer: GraphWriter, name: str, plan: Plan) -> str:
    scale, zero = Grid.covering(*plan.ranges[name].tolist())
    grid = [writer.constant(scale, np.float32), writer.constant(zero, np.uint8)]
    return writer.node("DequantizeLinear", writer.node("QuantizeLinear", name, *grid), *grid)


def _round_filters(writer: GraphWriter, means: np.ndarray, weights: np.ndarray, bias: Any = 0) -> List[str]:
    """The convolution's new weights and bias."""
    integers, scales = round_weights(weights, least_scales=np.full(len(weights), 1e-9))
    filters = writer.node("DequantizeLinear", writer.constant(integers, np.int8), scales, axis=0)
    return [filters, writer.constant(bias - mean_shifts(weights, integers, scales, means))]
