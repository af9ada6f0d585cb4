"""What `fruitjet inspect` reports, in the form of its JSON."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict

import onnx

from fruitjet.core.card import read_card
from fruitjet.core.errors import ModelError
from fruitjet.engines.editing import all_nodes
from fruitjet.export.cost import Cost, measure_cost
from fruitjet.export.foreign.source import load_onnx, read_metadata, stored_names
from fruitjet.export.graph_facts import dimensions, opset_of, static_form
from fruitjet.export.targets import TARGETS, blockers_by_jetpack
from fruitjet.export.weights import examine_weights

Report = Dict[str, Any]


def inspect_model_file(path: Path) -> Report:
    return {**read_card(path).to_json(), **_graph_report(load_onnx(path)), "bytes": path.stat().st_size}


def inspect_conversion(original: Path, model_file: Path) -> Report:
    """Also says what would stop the original, for those who give it to TensorRT themselves."""
    return {**inspect_model_file(model_file), "original_jetpack": _verdicts(load_onnx(original))}


def inspect_unconverted(path: Path, problem: str) -> Report:
    """All that can be said of a foreign file that has no model file. What cannot be had is None."""
    model = load_onnx(path)
    sides = [side for value in model.graph.input[:1] for side in dimensions(value)[1:] if side and side > 3]
    report = {
        "names": stored_names(read_metadata(model)),
        "size": max(sides, default=None),
        **dict.fromkeys(Cost._fields),
    }
    with suppress(ModelError):
        report.update(measure_cost(model)._asdict())
    return {**report, **_graph_report(model), "bytes": path.stat().st_size, "problem": problem}


def _graph_report(model: onnx.ModelProto) -> Report:
    weights = examine_weights(model.graph)
    jetpack = _verdicts(model)
    with suppress(ModelError):
        model = static_form(model)
    return {
        "opset": opset_of(model),
        "operators": dict(Counter(node.op_type for node in all_nodes(model.graph)).most_common()),
        "jetpack": jetpack,
        **weights._asdict(),
        "notes": weights.explanations(),
    }


def _verdicts(model: onnx.ModelProto) -> Report:
    return {
        jetpack: {"tensorrt": TARGETS[jetpack].version, "builds": not found, "blockers": found}
        for jetpack, found in blockers_by_jetpack(model).items()
    }
