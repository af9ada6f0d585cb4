"""Reads and rewrites ONNX graphs, for engines and exporters alike."""

from typing import Any, Dict, Iterator, List, Optional, Sequence, Set

import numpy as np
import onnx
from onnx import helper, numpy_helper


class GraphWriter:
    """Appends nodes and constants to a graph. Their names start with `prefix`."""

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self.graph = graph
        self._prefix = prefix

    def node(self, operator: str, *inputs: Any, outputs: Sequence[str] = (), **attributes: Any) -> str:
        """Gives the first output's name. An input that is not a tensor's name becomes a constant."""
        name = f"{self._prefix}/{operator}_{len(self.graph.node)}"
        sources = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.graph.node.append(helper.make_node(operator, sources, outputs or [name], name, **attributes))
        return self.graph.node[-1].output[0]

    def constant(self, value: Any, dtype: Optional[type] = None) -> str:
        """Without `dtype`, it is float32 or int64."""
        array, name = np.asarray(value), f"{self._prefix}/constant_{len(self.graph.initializer)}"
        dtype = dtype or (np.float32 if array.dtype.kind == "f" else np.int64)
        self.graph.initializer.append(numpy_helper.from_array(array.astype(dtype), name))
        return name


def take_nodes(graph: onnx.GraphProto) -> List[onnx.NodeProto]:
    """Empties a graph of its nodes, so that they can be written anew."""
    taken = onnx.GraphProto(node=graph.node)
    del graph.node[:]
    return list(taken.node)


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name), default)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Those inside If and Loop included."""
    for node in graph.node:
        yield node
        for entry in node.attribute:
            yield from all_nodes(entry.g)


def constants_of(graph: onnx.GraphProto) -> Dict[str, np.ndarray]:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and attribute(node, "value") is not None:
            tensors[node.output[0]] = attribute(node, "value")
    return {name: numpy_helper.to_array(tensor) for name, tensor in tensors.items()}


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without the notes on inner tensors' shapes and types, which an edit would make stale."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    return copy


def tidy(graph: onnx.GraphProto) -> None:
    """Keeps what the outputs depend on, each node after those that it reads. Float16 converters break that order."""
    nodes = take_nodes(graph)
    needed = {node.output[0] for node in _in_order(nodes, [value.name for value in graph.output])}
    graph.node.extend(_in_order(nodes, [node.output[0] for node in nodes if node.output[0] in needed]))
    used = {name for node in all_nodes(graph) for name in node.input} | {value.name for value in graph.output}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]


def _in_order(nodes: Sequence[onnx.NodeProto], tensors: Sequence[str]) -> Iterator[onnx.NodeProto]:
    """The nodes that compute each of the tensors in turn."""
    producers = {name: node for node in nodes for name in node.output if name}
    seen: Set[str] = set()
    pending = [(name, False) for name in reversed(tensors)]
    while pending:
        name, inputs_are_ready = pending.pop()
        if inputs_are_ready:
            yield producers[name]
        elif name in producers and name not in seen:
            node = producers[name]
            seen.update(node.output)
            readers = [node, *(inner for entry in node.attribute for inner in all_nodes(entry.g))]
            pending += [(name, True), *((read, False) for reader in readers for read in reversed(reader.input))]


def ending_at(model: onnx.ModelProto, tensors: Sequence[str]) -> onnx.ModelProto:
    """The part of the graph that computes these tensors."""
    part = copy_of(model)
    del part.graph.output[:]
    part.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
    tidy(part.graph)
    return part
