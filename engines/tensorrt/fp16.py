"""Writes FP16 into a graph, for the versions of TensorRT that take each layer's precision from it."""

from typing import Dict

import numpy as np
import onnx
import onnx.version_converter
from onnx import TensorProto

from fruitjet.engines.editing import GraphWriter, constants_of, copy_of, take_nodes, tidy
from fruitjet.engines.graph import decoding_nodes

_FP32, _FP16 = TensorProto.FLOAT, TensorProto.FLOAT16
_LARGEST_FP16 = float(np.finfo(np.float16).max)
_FP16_SCALES_OPSET = 19  # the first in which Q/DQ pairs take FP16


def with_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of a static model that computes in FP16, but for its input and the decoding of boxes and scores."""
    if any(node.op_type == "QuantizeLinear" for node in model.graph.node):
        model = onnx.version_converter.convert_version(model, _FP16_SCALES_OPSET)
    decoding = decoding_nodes(model.graph)
    mixed = copy_of(model)
    tensors = _FloatTensors(model, GraphWriter(mixed.graph, prefix="fp16"))
    for node in take_nodes(mixed.graph):
        wanted = _FP32 if node.output[0] in decoding else _FP16
        for index, name in enumerate(node.input):
            is_geometry = node.op_type == "Resize" and index > 0  # ONNX fixes the type of its scales
            node.input[index] = tensors.as_type(name, _FP32 if is_geometry else wanted)
        if node.op_type == "Cast" and node.attribute[0].i == _FP32:
            node.attribute[0].i = wanted
        tensors.types.update((name, wanted) for name in node.output if name in tensors.types)
        mixed.graph.node.append(node)
    tidy(mixed.graph)
    return mixed


class _FloatTensors:
    """Gives each floating-point tensor in either type, and converts it only once."""

    def __init__(self, model: onnx.ModelProto, writer: GraphWriter) -> None:
        graph = onnx.shape_inference.infer_shapes(model).graph
        types = {info.name: info.type.tensor_type.elem_type for info in (*graph.input, *graph.value_info)}
        types.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
        self.types = {name: kind for name, kind in types.items() if kind == _FP32}
        self._constants, self._writer = constants_of(model.graph), writer
        self._converted: Dict[str, str] = {}

    def as_type(self, name: str, wanted: int) -> str:
        if self.types.get(name, wanted) == wanted:
            return name
        if name not in self._converted:
            self._converted[name] = self._convert(name, wanted)
        return self._converted[name]

    def _convert(self, name: str, wanted: int) -> str:
        constant = self._constants.get(name)
        if constant is None:
            return self._writer.node("Cast", name, to=wanted)
        return self._writer.constant(np.clip(constant, -_LARGEST_FP16, _LARGEST_FP16), np.float16)
