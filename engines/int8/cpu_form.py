"""Rounds a model into the INT8 form that is fast on a CPU.

ONNX Runtime runs TensorRT's Q/DQ pairs more slowly than float. This form uses its integer operators instead, and keeps
feature maps as unsigned bytes, channels last, from one convolution to the next.
"""

import copy
from typing import Any, Dict, List, NamedTuple, Sequence, Set

import numpy as np
import onnx
from onnx import helper

from fruitjet.core.card import INPUT
from fruitjet.engines.editing import GraphWriter, attribute, constants_of, take_nodes, tidy
from fruitjet.engines.int8.model import Plan
from fruitjet.engines.int8.weights import is_plain_halving, mean_shifts, over_blocks, round_weights

ACTIVATIONS = ("Sigmoid", "Mul", "LeakyRelu")
ARITHMETIC = (*ACTIVATIONS, "Add")
# These work on bytes where both sides share a range.
COPYING = ("Concat", "Split", "Slice", "MaxPool", "Resize", "Relu")

_CONTRIB = "com.microsoft"
_TO_LAST, _TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def cpu_form(model: onnx.ModelProto, plan: Plan) -> onnx.ModelProto:
    """`model` is in float."""
    form = copy.deepcopy(model)
    writer = _IntegerWriter(form.graph, plan)
    for node in take_nodes(form.graph):
        writer.add(node)
    form.opset_import.append(helper.make_opsetid(_CONTRIB, 1))
    tidy(form.graph)
    return form


def maps_read(node: onnx.NodeProto) -> Sequence[str]:
    """The inputs that carry data, rather than weights or settings."""
    return node.input if node.op_type in ("Add", "Mul", "Concat") else node.input[:1]


class Grid(NamedTuple):
    """A byte b stands for (b - zero) * scale."""

    scale: float
    zero: int

    @classmethod
    def covering(cls, low: float, high: float) -> "Grid":
        scale = (high - low) / 255
        return cls(scale, round(-low / scale))


class _IntegerWriter(GraphWriter):
    """Where it can, writes a tensor both as bytes and in float. What nothing then reads is dropped afterwards."""

    def __init__(self, graph: onnx.GraphProto, plan: Plan) -> None:
        super().__init__(graph, "int8")
        self._constants = constants_of(graph)
        self._grids = {name: Grid.covering(*bounds.tolist()) for name, bounds in plan.ranges.items()}
        self._layers = plan.layers
        self._computed_in_bytes: Set[str] = set()
        self._rounded: Dict[str, str] = {}  # the bytes of tensors that are computed in float

    def add(self, node: onnx.NodeProto) -> None:
        if attribute(node, "perm") == _TO_LAST and node.input[0] in self._computed_in_bytes:
            self.node("DequantizeLinear", *self._quantized(node.input[0]), outputs=node.output)  # already channels last
            return
        in_bytes = self._add_integer(node)
        if in_bytes:
            self._computed_in_bytes.update(node.output)
        if not in_bytes or node.op_type in ACTIVATIONS:  # so that a float layer's input is spared one rounding
            self.graph.node.append(node)
            return
        for name in node.output:
            pixels = self.node("DequantizeLinear", *self._quantized(name))
            self.node("Transpose", pixels, outputs=[name], perm=_TO_FIRST)

    def _add_integer(self, node: onnx.NodeProto) -> bool:
        maps, outputs = maps_read(node), [f"{name}/bytes" for name in node.output]
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        grids = {self._grids.get(name) for name in (*maps, *node.output)}
        if node.output[0] in self._layers:
            self._add_convolution(node, attributes)
            return True
        if None in grids or self._computed_in_bytes.isdisjoint(maps):
            return False
        if node.op_type in ARITHMETIC:
            inputs = [part for name in maps for part in self._quantized(name)]
            inputs += self._grid(node.output[0])
            self.node(f"QLinear{node.op_type}", *inputs, outputs=outputs, domain=_CONTRIB, **attributes)
            return True
        return len(grids) == 1 and self._add_copy(node, outputs, attributes)

    def _add_copy(self, node: onnx.NodeProto, outputs: Sequence[str], attributes: Dict[str, Any]) -> bool:
        inputs = [*map(self._bytes, maps_read(node)), *node.input[len(maps_read(node)) :]]
        if node.op_type == "MaxPool":
            attributes.pop("storage_order", None)
            self.node("NhwcMaxPool", *inputs, outputs=outputs, domain=_CONTRIB, **attributes)
        elif node.op_type == "Relu" and self._grids[node.output[0]].zero == 0:  # rounding has already clipped it
            self.node("Identity", *inputs, outputs=outputs)
        elif node.op_type == "Relu":
            self.node("Clip", *inputs, self._grid(node.output[0])[1], outputs=outputs)
        elif node.op_type in ("Concat", "Split"):
            self.node(
                node.op_type, *inputs, outputs=outputs, **{**attributes, "axis": _TO_FIRST[attributes.get("axis", 0)]}
            )
        elif node.op_type == "Slice" and len(inputs) > 3 and inputs[3] in self._constants:
            axes = self._constants[inputs[3]]
            inputs[3] = self.constant(np.take(_TO_FIRST, axes), axes.dtype.type)
            self.node("Slice", *inputs, outputs=outputs)
        elif node.op_type == "Resize" and self._doubles(node, attributes):
            self._add_doubling(inputs[0], outputs)
        else:
            return False
        return True

    def _doubles(self, resize: onnx.NodeProto, attributes: Dict[str, Any]) -> bool:
        """Whether it is PyTorch's nearest upsampling by two."""
        how = [attributes.get(name) for name in ("mode", "coordinate_transformation_mode", "nearest_mode")]
        scales = self._constants.get(resize.input[-1], np.empty(0))
        return len(resize.input) == 3 and list(scales) == [1, 1, 2, 2] and how == [b"nearest", b"asymmetric", b"floor"]

    def _add_doubling(self, source: str, outputs: Sequence[str]) -> None:
        """Copies whole pixels and rows. With channels last, Resize would move one byte at a time."""
        rows = self.node("Reshape", self.node("Concat", source, source, axis=3), [0, 0, -1])
        shape = self.node("Mul", self.node("Shape", source), [1, 2, 2, 1])
        self.node("Reshape", self.node("Concat", rows, rows, axis=2), shape, outputs=outputs)

    def _add_convolution(self, node: onnx.NodeProto, attributes: Dict[str, Any]) -> None:
        source, output, weights = node.input[0], node.output[0], self._constants[node.input[1]]
        bias = self._constants[node.input[2]] if len(node.input) > 2 else np.zeros(len(weights))
        means = self._layers[output]
        if source == INPUT and is_plain_halving(attributes):
            source = self.node("SpaceToDepth", INPUT, blocksize=2)
            self._grids[source], means = self._grids[INPUT], np.tile(means, 4)
            weights, attributes = over_blocks(weights, attributes["pads"][0])
        step = self._grids[source].scale
        # The floor keeps the bias of a filter that pruning has zeroed within 32 bits.
        rounded, scales = round_weights(weights, least_scales=(np.abs(bias) + 1) / (step * 2**30))
        shifts = mean_shifts(weights, rounded, scales, means)
        inputs = [
            *self._quantized(source),
            self.constant(rounded, np.int8),
            self.constant(scales, np.float32),
            self.constant(0, np.int8),
            *self._grid(output),
            self.constant(np.round((bias - shifts) / (scales * step)), np.int32),
        ]
        self.node("QLinearConv", *inputs, outputs=[f"{output}/bytes"], domain=_CONTRIB, channels_last=1, **attributes)

    def _quantized(self, name: str) -> List[str]:
        return [self._bytes(name), *self._grid(name)]

    def _bytes(self, name: str) -> str:
        if name in self._computed_in_bytes:
            return f"{name}/bytes"
        if name not in self._rounded:
            planes = self.node("QuantizeLinear", name, *self._grid(name))
            self._rounded[name] = self.node("Transpose", planes, perm=_TO_LAST)
        return self._rounded[name]

    def _grid(self, name: str) -> List[str]:
        scale, zero = self._grids[name]
        return [self.constant(scale, np.float32), self.constant(zero, np.uint8)]
