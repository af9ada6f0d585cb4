"""Turns an ONNX graph from images to boxes and scores into a `Network` that gives the same."""

from collections.abc import Collection, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from fruitjet.core.errors import ModelError
from fruitjet.engines.graph import decoding_nodes
from fruitjet.networks.graph.head_search import Output, find_head
from fruitjet.networks.graph.reading import Reader
from fruitjet.networks.graph.rewriting import simplify
from fruitjet.networks.graph.sizes import Sizes
from fruitjet.networks.graph.steps import BATCH, FREE_AXES, Step, Stored, in_order
from fruitjet.networks.heads import Dense
from fruitjet.networks.network import Network, Source
from fruitjet.networks.surgery import with_weights


@torch.no_grad()
def import_graph(
    graph: onnx.GraphProto,
    images: Tensor,
    answer: Dense,
    learned: Collection[str],
    fixed_axes: Sequence[int],
    side: int | None = None,
) -> Network:
    """`answer` is the graph's for `images`. The decoding is left behind, for one of our heads that agrees with it.

    The graph has the shape of `images` built in along `fixed_axes`. With a `side`, only its batch is freed.
    """
    decoding, sizes = decoding_nodes(graph), Sizes(images.shape, fixed_axes, [BATCH] if side else FREE_AXES)
    reader = Reader(graph, sizes, learned)
    reader.read(node for node in graph.node if node.output[0] not in decoding or node.op_type == "Constant")
    last = _last_convolutions(graph, decoding, reader)
    ends = [step.inputs[0] for step, _ in last]
    simplify(ends)

    steps = in_order([sizes.images, *ends])
    numbers = {step: number for number, step in enumerate(steps)}
    layers, sources = [step.layer for step in steps], [_source(step, numbers) for step in steps]
    body = Network(layers, sources, nn.Identity(), [numbers[end] for end in ends])  # type: ignore[arg-type]
    features: list[Any] = body.eval().raw(images)
    outputs = [Output(conv, numbers[end], x) for (_, conv), end, x in zip(last, ends, features, strict=True)]
    head, taps = find_head(outputs, images.shape[3], answer)
    return Network(layers, sources, head, taps, [step.label for step in steps], side).eval()


def _source(step: Step, numbers: dict[Step, int]) -> Source:
    if step.reads_list:
        return tuple(numbers[source] for source in step.inputs)
    return numbers[step.inputs[0]] if step.inputs else -1


def _last_convolutions(graph: onnx.GraphProto, decoding: set[str], reader: Reader) -> list[tuple[Step, nn.Conv2d]]:
    """Those that the decoding reads, each with any learned scale or shift after it folded in."""
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in reader.values:
            reader.values[node.output[0]] = reader.values[node.input[0]]
        for name in node.input if node.output[0] in decoding and node.op_type != "Shape" else ():
            readers.setdefault(name, []).append(node)
    last = []
    for node in graph.node:
        step = reader.values.get(node.output[0])
        if node.op_type == "Conv" and node.output[0] in readers and isinstance(step, Step) and not step.reads_list:
            last.append((step, _folded(step.layer.conv, node.output[0], readers, reader)))  # type: ignore[arg-type]
    if not last:
        raise ModelError("its head does not end in convolutions")
    return last


def _folded(conv: nn.Conv2d, output: str, readers: dict[str, list[onnx.NodeProto]], reader: Reader) -> nn.Conv2d:
    weight, bias = conv.weight, torch.zeros(conv.out_channels) if conv.bias is None else conv.bias
    while len(readers.get(output, ())) == 1 and (node := readers[output][0]).op_type in ("Mul", "Add"):
        other = next(reader.values.get(name) for name in node.input if name != output)
        if not isinstance(other, Stored) or other.tensor.numel() not in (1, len(bias)):
            break
        values, output = other.tensor.flatten(), node.output[0]
        if node.op_type == "Mul":
            weight, bias = weight * values.reshape(-1, 1, 1, 1), bias * values
        else:
            bias = bias + values
    return with_weights(conv, weight, bias)
