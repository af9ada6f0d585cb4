"""Restates a graph in the model file's opset."""

from typing import Dict

import numpy as np
import onnx
from onnx import helper, version_converter

from fruitjet.core.errors import ModelError
from fruitjet.engines.editing import GraphWriter, attribute, copy_of
from fruitjet.export.graph_facts import STANDARD_DOMAINS, opset_of, stored_values
from fruitjet.export.model_file import IR_VERSION, OPSET

_OPERATORS = {
    schema.name
    for schema in onnx.defs.get_all_schemas_with_history()
    if not schema.domain and schema.since_version <= OPSET
}


def in_our_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that may or may not give the same answers: only a trial run can tell."""
    try:
        restated = version_converter.convert_version(model, OPSET) if opset_of(model) < OPSET else _lowered(model)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise ModelError(f"its operators cannot be restated in opset {OPSET} ({error})") from error
    del restated.opset_import[:]
    restated.opset_import.append(helper.make_opsetid("", OPSET))
    restated.ir_version = IR_VERSION
    return restated


def _lowered(model: onnx.ModelProto) -> onnx.ModelProto:
    # onnx's own converter has no way down for Split or Resize, which every YOLO uses.
    lowered = copy_of(model)
    del lowered.graph.node[:]
    constants, add = stored_values(model.graph), GraphWriter(lowered.graph, "lowered").node
    for node in model.graph.node:
        source, outputs = node.input[0] if node.input else "", node.output
        if node.op_type == "HardSwish":
            add("Mul", source, add("HardSigmoid", source, alpha=1 / 6, beta=0.5), outputs=outputs)
        elif node.op_type == "Mish":
            add("Mul", source, add("Tanh", add("Softplus", source)), outputs=outputs)
        elif node.op_type == "Shape" and node.attribute:
            start, end = attribute(node, "start", 0), attribute(node, "end", np.iinfo(np.int32).max)
            add("Slice", add("Shape", source), [start], [end], outputs=outputs)
        else:
            lowered.graph.node.append(_in_older_words(node, constants))
    return lowered


def _in_older_words(node: onnx.NodeProto, constants: Dict[str, np.ndarray]) -> onnx.NodeProto:
    """Attributes that were added later are left out: exporters mostly use them to spell out the old behaviour."""
    if node.domain not in STANDARD_DOMAINS or node.op_type not in _OPERATORS:
        raise ModelError(f"opset {OPSET} has no {node.op_type}")
    known = onnx.defs.get_schema(node.op_type, OPSET).attributes
    older = helper.make_node(node.op_type, node.input, node.output, node.name)
    older.attribute.extend(entry for entry in node.attribute if entry.name in known)
    if "axes" in known and len(node.input) == 2 and node.input[1] in constants:  # an input since opset 18
        older.attribute.append(helper.make_attribute("axes", constants[older.input.pop()].ravel().tolist()))
    return older
