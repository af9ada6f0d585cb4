"""Watches a model on real photos, to find the range of values that each feature map needs."""

import copy
from typing import Dict, List, Sequence, Set

import numpy as np
import onnx
from onnx import helper

from fruitjet.core.card import INPUT
from fruitjet.core.errors import ModelError
from fruitjet.engines.graph import decoding_nodes
from fruitjet.engines.int8.cpu_form import ARITHMETIC, COPYING, maps_read
from fruitjet.engines.int8.model import Plan
from fruitjet.export.int8.trials import Photos

# Clipping at a low percentile of the photos' extremes gives finer steps, at the cost of the rare large value.
PERCENTILES = (25, 50, 75, 100)
_SILU_FLOOR = -6.5  # below it, SiLU is within 0.01 of zero
_LEAST_HIGH = 1e-2  # a map that is always zero still needs a step


def calibrate(model: onnx.ModelProto, photos: Photos) -> List[Plan]:
    """A plan for each of PERCENTILES, with every layer rounded that can be."""
    graph = model.graph
    layers = roundable_layers(graph)
    if not layers:
        raise ModelError("This model has no convolutions ahead of its last ones, so INT8 would gain nothing.")
    maps = _feature_maps(graph, layers)
    wanted = {"ReduceMin": maps, "ReduceMax": maps, "GlobalAveragePool": sorted({node.input[0] for node in layers})}
    seen = _observe(model, wanted, photos)
    lows, highs, means = (seen[operator] for operator in wanted)
    layer_means = {node.output[0]: _coarse(means[node.input[0]].mean(axis=0)) for node in layers}
    groups, readers = _groups(graph, maps), _readers(graph)
    silu_inputs = _silu_inputs(readers)
    relu_inputs = {name for name, nodes in readers.items() if [node.op_type for node in nodes] == ["Relu"]}

    def ranges(percentile: int) -> Dict[str, np.ndarray]:
        low = {name: min(np.percentile(lows[name], 100 - percentile), 0) for name in maps}
        high = {name: max(np.percentile(highs[name], percentile), _LEAST_HIGH) for name in maps}
        low.update({name: max(low[name], _SILU_FLOOR) for name in silu_inputs.intersection(maps)})
        low.update(dict.fromkeys(relu_inputs.intersection(maps), 0))  # rounding to bytes then does the ReLU
        high[INPUT] = 1  # however dark the photos were
        return {
            name: _coarse([min(low[n] for n in group), max(high[n] for n in group)]) for name, group in groups.items()
        }

    return [Plan(ranges(percentile), layer_means) for percentile in PERCENTILES]


def roundable_layers(graph: onnx.GraphProto) -> List[onnx.NodeProto]:
    """Every convolution but the last ones, whose outputs are boxes and scores: no one step suits both."""
    decoding = decoding_nodes(graph)
    read_by_layers = {name for node in graph.node if node.output[0] not in decoding for name in node.input}
    ranks = {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    return [
        node
        for node in graph.node
        if node.op_type == "Conv"
        and node.output[0] in read_by_layers
        and [ranks.get(name) for name in node.input[1:]] in ([4], [4, 1])
    ]


def _feature_maps(graph: onnx.GraphProto, layers: Sequence[onnx.NodeProto]) -> List[str]:
    """The picture, what the layers read and write, and what integer operators can make of these."""
    maps = {INPUT, *(name for node in layers for name in (node.input[0], node.output[0]))}
    for node in graph.node:
        if node.op_type in (*ARITHMETIC, *COPYING) and maps.issuperset(maps_read(node)):
            maps.update(node.output[:1] if node.op_type == "MaxPool" else node.output)
    return sorted(maps)


def _observe(model: onnx.ModelProto, wanted: Dict[str, List[str]], photos: Photos) -> Dict[str, Dict[str, np.ndarray]]:
    """What each operator makes of each of its maps, with a row for each photo."""
    probe = copy.deepcopy(model)
    del probe.graph.output[:]
    readings = [(operator, name) for operator, names in wanted.items() for name in names]
    for operator, name in readings:
        probe.graph.node.append(helper.make_node(operator, [name], [f"{name}/{operator}"]))
        probe.graph.output.add(name=f"{name}/{operator}")
    seen: Dict[str, Dict[str, np.ndarray]] = {operator: {} for operator in wanted}
    for (operator, name), values in zip(readings, zip(*photos.outputs(probe, "Calibrating"))):
        seen[operator][name] = np.array(values).reshape(len(values), -1)
    return seen


def _groups(graph: onnx.GraphProto, maps: Sequence[str]) -> Dict[str, Set[str]]:
    """For each map, those that must share its range so that copying between them needs no conversion."""
    groups = {name: {name} for name in maps}
    for node in graph.node:
        names = (*maps_read(node), *node.output)
        if node.op_type in COPYING and all(name in groups for name in names):
            joined = {member for name in names for member in groups[name]}
            groups.update(dict.fromkeys(joined, joined))
    return groups


def _readers(graph: onnx.GraphProto) -> Dict[str, List[onnx.NodeProto]]:
    readers: Dict[str, List[onnx.NodeProto]] = {}
    for node in graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)
    return readers


def _silu_inputs(readers: Dict[str, List[onnx.NodeProto]]) -> Set[str]:
    """The tensors x whose only use is x * sigmoid(x)."""
    return {
        name
        for name, nodes in readers.items()
        if [node.op_type for node in nodes] == ["Sigmoid", "Mul"] and readers.get(nodes[0].output[0]) == nodes[1:]
    }


def _coarse(values: Sequence[float]) -> np.ndarray:
    """Drops the last bits, in which CPUs differ, so that each writes the same file."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.round(mantissas * 256) / 256, exponents).astype(np.float32)
