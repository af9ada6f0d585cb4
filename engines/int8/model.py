"""What an INT8 model file holds: the float model behind TensorRT's Q/DQ pairs, and a plan for the CPU."""

import copy
from typing import Any, Dict, NamedTuple, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Plan(NamedTuple):
    """How to round a model. The CPU's is kept as ONNX quantization annotations, which runtimes pass over."""

    ranges: Dict[str, np.ndarray]  # for each feature map, the lowest and the highest value to represent
    layers: Dict[str, np.ndarray]  # for each convolution to round, named by its output: its input channels' means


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
    drop_unused(graph)
    return plain


def constants_of(graph: onnx.GraphProto) -> Dict[str, np.ndarray]:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    return {name: numpy_helper.to_array(tensor) for name, tensor in tensors.items()}


class GraphWriter:
    """Empties a graph of its nodes, to write them anew."""

    def __init__(self, graph: onnx.GraphProto, prefix: str = "int8") -> None:
        self.graph = graph
        self._prefix = prefix  # of the new constants' names
        self.constants = constants_of(graph)
        del graph.node[:]

    def constant(self, value: Any, dtype: type) -> str:
        name = f"{self._prefix}/{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value).astype(dtype), name))
        return name

    def node(self, kind: str, inputs: Sequence[str], outputs: Sequence[str] = (), **attributes: Any) -> str:
        """Gives the first output, whose name is made up where there are no `outputs`."""
        outputs = outputs or [f"{inputs[0]}/{kind}_{len(self.graph.node)}"]
        self.graph.node.append(helper.make_node(kind, inputs, outputs, name=outputs[0], **attributes))
        return outputs[0]


def drop_unused(graph: onnx.GraphProto) -> None:
    """Removes the nodes and constants that no output depends on."""
    used = {output.name for output in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if used.intersection(node.output):
            used.update(node.input)
        else:
            del graph.node[index]
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name not in used:
            del graph.initializer[index]
