"""Reads the nodes of an ONNX graph as steps. Whatever pruning can narrow becomes a layer of its own kind."""

import math
from collections.abc import Collection, Iterable
from itertools import accumulate, pairwise
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from fruitjet.core.errors import ModelError
from fruitjet.networks.blocks import ConvUnit
from fruitjet.networks.graph.functions import FUNCTIONS
from fruitjet.networks.graph.layers import READ, Operator
from fruitjet.networks.graph.sizes import Sizes
from fruitjet.networks.graph.steps import Step, Stored, Value, add_operator, add_step, as_step, numbers

_ACTIVATIONS = {"Relu": nn.ReLU, "HardSwish": nn.Hardswish, "Mish": nn.Mish}
_REARRANGING = {"Reshape", "Transpose", "Squeeze", "Unsqueeze"}


class Reader:
    def __init__(self, graph: onnx.GraphProto, sizes: Sizes, learned: Collection[str]) -> None:
        """`learned` names the initializers that training may change."""
        self._sizes = sizes
        self.values: dict[str, Value] = {"": None, graph.input[0].name: sizes.images}
        self.values |= {tensor.name: _stored(tensor, tensor.name in learned) for tensor in graph.initializer}

    def read(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for node in nodes:
            inputs = [self.values[name] for name in node.input]
            attributes = {entry.name: _setting(entry) for entry in node.attribute}
            try:
                outputs = self._outputs(node, inputs, attributes)
            except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
                raise ModelError(f"its {node.op_type} node {node.name} cannot run in PyTorch ({error})") from error
            self.values.update(zip(node.output, outputs, strict=False))

    def _outputs(self, node: onnx.NodeProto, inputs: list[Any], attributes: dict[str, Any]) -> list[Value]:
        name, label = node.op_type, _label(node)
        if name == "Constant":
            return [_stored(node.attribute[0].t)]
        if name in ("Identity", "Dropout"):
            return inputs[:1]
        if name == "Split":
            return self._parts(inputs, len(node.output), attributes.get("axis", 0), label)
        if name == "TopK":
            return [self._operator(name, inputs, label, part=part, **attributes) for part in range(2)]
        if name in ("Gemm", "MatMul") and _is_channel_vector(inputs[0], 2) and _are_stored(inputs[1:]):
            return [_as_convolution(inputs, attributes, label)]
        is_bare_pool = name in ("AveragePool", "MaxPool") and not any(attributes.get("pads", ()))
        if is_bare_pool and (axes := self._sizes.pooled_axes(inputs[0], attributes["kernel_shape"])):
            return [add_operator("ReduceMax" if name == "MaxPool" else "ReduceMean", inputs, label, axes=axes)]
        layer = _layer(name, inputs, attributes, label)
        return [layer or self._operator(name, inputs, label, **attributes)]

    def _parts(self, inputs: list[Any], count: int, axis: int, label: str) -> list[Value]:
        x, sizes = inputs[0], inputs[1] if len(inputs) > 1 else None
        if isinstance(sizes, Step):
            return [self._operator("Split", inputs, label, part=part, axis=axis) for part in range(count)]
        length = (x if isinstance(x, Step) else x.tensor).shape[axis]
        ends = list(accumulate(sizes.tensor.tolist() if sizes else [math.ceil(length / count)] * count))
        return [
            self._operator("Slice", [x, numbers(start), numbers(end), numbers(axis)], label)
            for start, end in zip([0, *ends], ends, strict=False)
        ]

    def _operator(self, name: str, inputs: list[Any], label: str, **attributes: Any) -> Value:
        if name not in FUNCTIONS:
            raise ModelError(f"fruitjet has no PyTorch form of its {name} operator")
        if _are_stored(inputs):
            learned = name != "Shape" and any(value and value.learned for value in inputs)
            if name in _REARRANGING or not learned:  # arithmetic on weights stays, so that they can still learn
                operator = Operator(name, [value and READ for value in inputs], attributes)
                return Stored(operator([value.tensor for value in inputs if value]), learned)
        step = self._sizes.add_operator(name, inputs, label, attributes)
        return _keeping_channels(step) if name == "Reshape" else step


def _layer(name: str, inputs: list[Any], attributes: dict[str, Any], label: str) -> Step | None:
    """The step for a node that one of PyTorch's layers stands for."""
    if name == "Mul" and not any(isinstance(value, Stored) for value in inputs):
        for x, gate in (inputs, inputs[::-1]):
            if gate.is_operator("Sigmoid") and gate.inputs == [x]:
                return add_step(nn.SiLU(), [x], label)
    if name in _ACTIVATIONS or name == "LeakyRelu":
        act = nn.LeakyReLU(attributes.get("alpha", 0.01)) if name == "LeakyRelu" else _ACTIVATIONS[name]()
        return add_step(act, [as_step(inputs[0], label)], label)
    if name == "BatchNormalization":
        return _batch_norm(inputs, attributes.get("epsilon", 1e-5), label)
    if name in ("Conv", "ConvTranspose") and _are_stored(inputs[1:]) and inputs[1].tensor.ndim == 4:
        weights = [value.tensor for value in inputs[1:] if value]
        return _convolution(name, _beside_weights(inputs[0], label), weights, attributes, label)
    return None


def _beside_weights(value: Value, label: str) -> Step:
    """A grid that is made from sizes alone is on the CPU. Multiplying it by a stored 1 moves it to the weights."""
    x = as_step(value, label)
    return x if x.probes[0].is_meta else add_operator("Mul", [x, as_step(Stored(torch.ones(1)), label)], label)


def _convolution(name: str, x: Step, weights: list[Tensor], attributes: dict[str, Any], label: str) -> Step:
    top, left, bottom, right = attributes.get("pads", (0,) * 4)
    if (top, left) != (bottom, right) and name == "Conv":
        x, top, left = add_operator("Pad", [x, numbers(0, 0, top, left, 0, 0, bottom, right)], label), 0, 0
    groups, kernel = attributes.get("group", 1), tuple(weights[0].shape[2:])
    settings = {"stride": attributes.get("strides", 1), "dilation": attributes.get("dilations", 1), "groups": groups}
    settings |= {"kernel_size": kernel, "padding": (top, left), "bias": len(weights) > 1, "device": "meta"}
    if name == "Conv":
        conv: Any = nn.Conv2d(x.shape[1], len(weights[0]), **settings)
    else:
        extra = attributes.get("output_padding", 0)
        conv = nn.ConvTranspose2d(x.shape[1], weights[0].shape[1] * groups, output_padding=extra, **settings)
    conv.load_state_dict(dict(zip(("weight", "bias"), map(torch.clone, weights), strict=False)), assign=True)
    return add_step(ConvUnit(conv) if name == "Conv" else conv, [x], label)


def _batch_norm(inputs: list[Any], epsilon: float, label: str) -> Step:
    x, stored = _beside_weights(inputs[0], label), inputs[1:]
    norm = nn.BatchNorm2d(x.shape[1], epsilon)
    names = ("weight", "bias", "running_mean", "running_var")
    norm.load_state_dict({name: value.tensor for name, value in zip(names, stored, strict=True)}, strict=False)
    added = list(range(len(x.shape), 4))
    if not added:
        return add_step(norm, [x], label)
    normalised = add_step(norm, [add_operator("Unsqueeze", [x], label, axes=added)], label)
    return add_operator("Squeeze", [normalised], label, axes=added)


def _as_convolution(inputs: list[Any], attributes: dict[str, Any], label: str) -> Step:
    """A linear layer on pooled channels, as in SE, is a 1x1 convolution. Pruning knows those."""
    weight = inputs[1].tensor if attributes.get("transB") else inputs[1].tensor.T
    weights = [weight.contiguous()[:, :, None, None], *(value.tensor for value in inputs[2:] if value)]
    conv = _convolution("Conv", add_operator("Unsqueeze", inputs[:1], label, axes=[2, 3]), weights, {}, label)
    return add_operator("Flatten", [conv], label)


def _keeping_channels(reshape: Step) -> Step:
    """Where a reshape only adds or drops trailing axes of length 1, the same without the number of channels."""
    x, label = reshape.inputs[0], reshape.label
    if not (_is_channel_vector(x) and _is_channel_vector(reshape) and x.shape[1] == reshape.shape[1]):
        return reshape
    return add_operator("Unsqueeze", [add_operator("Flatten", [x], label)], label, axes=[*range(2, len(reshape.shape))])


def _is_channel_vector(x: Value, rank: int | None = None) -> bool:
    """Whether it is [batch, channels], with any further axes of length 1, at every size of picture."""
    if not isinstance(x, Step) or len(x.shape) < 2 or rank not in (None, len(x.shape)):
        return False
    return [(len(probe), probe[0].numel()) for probe in x.probes] == [(batch, x.shape[1]) for batch in (1, 2, 1, 1)]


def _are_stored(values: Iterable[Value]) -> bool:
    return not any(isinstance(value, Step) for value in values)


def _stored(tensor: onnx.TensorProto, learned: bool = False) -> Stored | None:
    value = torch.tensor(numpy_helper.to_array(tensor))
    return Stored(value.float() if value.is_floating_point() else value, learned) if value.numel() else None


def _setting(entry: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(entry)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value).tolist() if entry.t.dims == [1] else None
    return value.decode() if isinstance(value, bytes) else value


def _label(node: onnx.NodeProto) -> str:
    """PyTorch names a node after the modules that it lies in: /model.2/m/m.0/conv/Conv becomes model.2.m.0."""
    parts = [part for part in (node.name or node.output[0]).split("/") if part]
    modules = [part for part, inner in pairwise(parts) if not inner.startswith(f"{part}.")]
    return ".".join(modules or parts).removesuffix(".conv")
