"""What an INT8 model file holds: the float model behind TensorRT's Q/DQ pairs, and a plan for the CPU."""

import copy
from typing import Container, Dict, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from fruitjet.engines.editing import constants_of, tidy


class Plan(NamedTuple):
    """How to round a model. The CPU's is kept as ONNX quantization annotations, which runtimes pass over."""

    ranges: Dict[str, np.ndarray]  # for each feature map, the lowest and the highest value to represent
    layers: Dict[str, np.ndarray]  # for each convolution to round, named by its output: its input channels' means

    def only(self, layers: Container[str]) -> "Plan":
        """The same plan with all other layers left in float."""
        return self._replace(layers={layer: means for layer, means in self.layers.items() if layer in layers})


def with_plan(model: onnx.ModelProto, plan: Plan) -> onnx.ModelProto:
    planned = copy.deepcopy(model)
    for field, values in plan._asdict().items():
        for tensor, value in values.items():
            planned.graph.initializer.append(numpy_helper.from_array(value, f"{tensor}/{field}"))
            annotation = planned.graph.quantization_annotation.add(tensor_name=tensor)
            annotation.quant_parameter_tensor_names.add(key=field, value=f"{tensor}/{field}")
    return planned


def read_plan(model: onnx.ModelProto) -> Plan:
    constants = constants_of(model.graph)
    plan = Plan({}, {})
    for annotation in model.graph.quantization_annotation:
        for entry in annotation.quant_parameter_tensor_names:
            getattr(plan, entry.key)[annotation.tensor_name] = constants[entry.value]
    return plan


def without_quantization(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with no Q/DQ pairs: the model as it was before `quantize`, unrounded. The card is left as it is."""
    plain = copy.deepcopy(model)
    graph = plain.graph
    del graph.node[:], graph.quantization_annotation[:]
    unrounded: Dict[str, str] = {}
    for node in model.graph.node:
        inputs = [unrounded.get(name, name) for name in node.input]
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            unrounded[node.output[0]] = inputs[0]
        else:
            graph.node.append(node)
            graph.node[-1].input[:] = inputs
    tidy(graph)
    return plain
