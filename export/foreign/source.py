"""Another tool's ONNX file, and what it says about itself."""

import ast
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import Shape
from fruitjet.engines.editing import all_nodes, attribute, tidy
from fruitjet.export.graph_facts import USUAL_SHAPE, dimensions, stored_values

FROM_CHECKPOINT = "fruitjet export best.pt -o model.onnx"
_QUANTIZED = {"DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "ConvInteger"}


def load_onnx(path: Path) -> onnx.ModelProto:
    """The whole model, with any weights that lie in files beside it."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    except DecodeError as error:
        raise ModelError(f"{path} is not an ONNX file, or is cut short. Copy or export it again.") from error
    if not model.graph.output:
        raise ModelError(f"{path} holds no ONNX graph. Copy or export it again.")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
        stored = stored_values(model.graph)
    except (KeyError, OSError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(
            f"The weights of {path} are missing or damaged ({error}). Copy it again, with any data file beside it."
        ) from error
    pictures = [value for value in model.graph.input if value.name not in stored]  # old files list weights too
    del model.graph.input[:]
    model.graph.input.extend(pictures)
    model.ir_version = max(model.ir_version, 4)  # which first allowed weights not to be listed
    tidy(model.graph)
    return model


def read_metadata(model: onnx.ModelProto) -> Dict[str, Any]:
    return {entry.key: _literal(entry.value) for entry in model.metadata_props}


def stored_names(metadata: Dict[str, Any]) -> Optional[Tuple[str, ...]]:
    names = metadata.get("names")
    if isinstance(names, dict):
        numbered = {str(number): name for number, name in names.items()}
        names = [numbered.get(str(number), f"class{number}") for number in range(len(names))]
    return tuple(map(str, names)) if names and isinstance(names, (list, tuple)) else None


@dataclass(frozen=True, eq=False)
class Source:
    path: Path
    model: onnx.ModelProto
    metadata: Dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Source":
        model = load_onnx(path)
        source = cls(path, model, read_metadata(model))
        source._check()
        return source

    @property
    def names(self) -> Optional[Tuple[str, ...]]:
        return stored_names(self.metadata)

    @property
    def exported_size(self) -> Optional[int]:
        return max(self.numbers("imgsz"), default=None)

    @property
    def is_finished(self) -> bool:
        """Whether the metadata says that the best boxes are chosen inside the graph."""
        options = self.metadata.get("args")
        return self.metadata.get("end2end") is True or (isinstance(options, dict) and options.get("nms") is True)

    @property
    def sides(self) -> List[Optional[int]]:
        """The input's batch, channels, height and width."""
        return dimensions(self.model.graph.input[0])

    def numbers(self, key: str) -> List[int]:
        value = self.metadata.get(key)
        return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, int) and item > 0]

    def shape_at(self, size: Optional[int]) -> Shape:
        """The input with `size` for each side that is free."""
        height, width = (side or size or self.exported_size or USUAL_SHAPE.width for side in self.sides[2:])
        return Shape(height, width)

    def export_command(self, options: str = "") -> str:
        return f"fruitjet export {shlex.quote(str(self.path))} -o model.onnx {options}".rstrip()

    def refusal(self, reason: str) -> ModelError:
        return ModelError(f"Cannot use {self.path}: {reason}")

    def _check(self) -> None:
        inputs, task = self.model.graph.input, self.metadata.get("task", "detect")
        operators = {node.op_type for node in all_nodes(self.model.graph)}
        if len(inputs) != 1 or len(self.sides) != 4 or self.sides[1] not in (1, 3, None):
            given = " and ".join(str([side or "any" for side in dimensions(value)]) for value in inputs) or "nothing"
            raise self.refusal(
                f"it takes {given}, not one picture as [batch, 1 or 3, height, width]. Export the checkpoint: "
                f"{FROM_CHECKPOINT}"
            )
        if task not in ("detect", "segment", "pose"):
            kind = "rotated boxes (obb)" if task == "obb" else f"the task {task!r}"
            raise self.refusal(f"it is made for {kind}, and fruitjet needs upright boxes. Train a detect model.")
        if operators & _QUANTIZED:
            raise self.refusal(
                "another tool has quantized it, and its float weights are gone. Export the checkpoint "
                f"({FROM_CHECKPOINT}), then run fruitjet quantize."
            )


def first_convolution(graph: onnx.GraphProto) -> Tuple[List[onnx.NodeProto], Optional[np.ndarray]]:
    """The nodes that the picture passes on its way to the first convolution, and that convolution's weights."""
    reached = {graph.input[0].name}
    passed: List[onnx.NodeProto] = []
    for node in graph.node:
        if node.op_type == "Conv" and node.input[0] in reached:
            return passed, stored_values(graph).get(node.input[1])
        if node.op_type != "Shape" and reached.intersection(node.input):
            reached.update(node.output)
            passed.append(node)
    return [], None


def own_preprocessing(graph: onnx.GraphProto) -> Tuple[bool, bool]:
    """Whether the graph itself reverses the colour channels, and whether it divides by 255."""
    constants = stored_values(graph)
    reverses = divides = False
    for node in first_convolution(graph)[0]:
        for value in (constants[name] for name in node.input if name in constants):
            if node.op_type == "Gather":
                reverses |= attribute(node, "axis") == 1 and value.tolist() == [2, 1, 0]
            elif node.op_type in ("Div", "Mul"):
                divides |= np.allclose(value, 255 if node.op_type == "Div" else 1 / 255, rtol=0.01)
    return reverses, divides


def _literal(text: str) -> Any:
    """YOLO exporters write each value as Python prints it."""
    try:
        return ast.literal_eval(text.strip())
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return text
