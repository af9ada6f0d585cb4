"""Finds the dense table in a graph, behind any NMS or top-k that the exporter put after it.

Those steps bake in thresholds, and need operators that a Nano lacks or gets wrong. Cutting them off cures both.
"""

from typing import Dict, List, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np
import onnx
from onnx import helper

from fruitjet.core.letterbox import Shape
from fruitjet.engines.editing import GraphWriter, attribute, copy_of, ending_at, tidy
from fruitjet.engines.graph import decoding_nodes
from fruitjet.export.foreign.layouts import CENTRE_LAYOUTS, LAYOUT_NAMES
from fruitjet.export.foreign.source import FROM_CHECKPOINT, Source
from fruitjet.export.foreign.table import Table
from fruitjet.export.foreign.trial import Pixels, TrialError, run_on_picture
from fruitjet.export.targets import NMS_PLUGINS

_CHOOSING = ("ArgMax", "TopK", "NonZero", "NonMaxSuppression")
_DENSE_EXPORTS = (
    f"Export the checkpoint ({FROM_CHECKPOINT}), or export it again without NMS: "
    "`yolo export model=best.pt format=onnx opset=13` for Ultralytics, "
    "`python export.py --weights best.pt --grid` for YOLOv7, or with no --end2end for YOLOv6."
)

# One made-up row, whose numbers no index or padding can be mistaken for.
_BOX, _BOX_AS_CORNERS = (30.25, 34.25, 41.0, 53.0), (9.75, 7.75, 50.75, 60.75)
_FIRST_SCORE, _SECOND_SCORE = 0.95, 0.9


class Head(NamedTuple):
    model: onnx.ModelProto  # ends at the table
    table: Table
    layouts: Sequence[str]  # those that the rest of the original graph allows


def find_head(source: Source, shape: Shape, pixels: Pixels) -> Head:
    model, plugin_layout = _without_plugin(source)
    outputs = _run_for(model, [value.name for value in model.graph.output], shape, pixels)
    spare = _spare_columns(source, list(outputs.values()))
    decoding = decoding_nodes(model.graph)
    operators = {node.op_type for node in model.graph.node if node.output[0] in decoding}
    if {"Sin", "Cos"} <= operators:
        raise source.refusal("it gives rotated boxes (obb), and fruitjet needs upright ones. Train a detect model.")
    chooses = not operators.isdisjoint(_CHOOSING)
    if plugin_layout or chooses:
        joins = [name for name in _joins_before_choice(model.graph) if name in decoding and name not in outputs]
        for name, values in _run_for(model, joins[::-1], shape, pixels).items():
            if values.ndim == 3 and len(values) == (source.sides[0] or 1) and min(values.shape[1:]) >= 5:
                table = Table.of(name, values, shape, spare)
                layouts = _layouts_read_by_tail(model, table, values, pixels, gives_corners=plugin_layout != "yolov8")
                if layouts:
                    return Head(ending_at(model, [name]), table, layouts)
    name = _only_table(source, outputs)
    layouts = [plugin_layout] if plugin_layout else ["detections"] if chooses or source.is_finished else LAYOUT_NAMES
    table = Table.of(name, outputs[name], shape, spare)
    if layouts == LAYOUT_NAMES and "Sigmoid" not in operators:
        table = table.with_probabilities()
    return Head(ending_at(model, [name]), table, layouts)


def _run_for(model: onnx.ModelProto, tensors: List[str], shape: Shape, pixels: Pixels) -> Dict[str, np.ndarray]:
    return dict(zip(tensors, run_on_picture(ending_at(model, tensors), shape, pixels))) if tensors else {}


def _without_plugin(source: Source) -> Tuple[onnx.ModelProto, Optional[str]]:
    """Only TensorRT can run an NMS plugin, so the graph ends at what the plugin is given. Also gives that layout."""
    plugin = next((node for node in source.model.graph.node if node.op_type in NMS_PLUGINS), None)
    if plugin is None:
        return source.model, None
    background = np.max(attribute(plugin, "background_class", attribute(plugin, "backgroundLabelId", -1)))
    if len(plugin.input) != 2 or background >= 0:
        raise source.refusal(f"its {plugin.op_type} plugin takes anchors or a background class. {_DENSE_EXPORTS}")
    model = copy_of(source.model)
    add = GraphWriter(model.graph, "plugin").node
    boxes, scores = plugin.input
    scores = add("Sigmoid", scores) if attribute(plugin, "score_activation") else scores
    table = add("Concat", add("Reshape", boxes, [0, 0, 4]), scores, axis=2)
    return ending_at(model, [table]), "yolov8" if attribute(plugin, "box_coding") else "corners"


def _spare_columns(source: Source, outputs: List[np.ndarray]) -> int:
    """Key points and mask coefficients follow the scores. The boxes are as good without them."""
    keypoints = source.numbers("kpt_shape")
    prototypes = [output.shape[1] for output in outputs if output.ndim == 4]
    if len(prototypes) == 1 and (source.metadata.get("task") == "segment" or prototypes == [32]):
        return prototypes[0]
    return int(np.prod(keypoints)) if keypoints else 0


def _joins_before_choice(graph: onnx.GraphProto) -> List[str]:
    """Every head ends by joining its levels, or its boxes and scores."""
    chosen: Set[str] = set()
    joins = []
    for node in graph.node:
        if node.op_type in _CHOOSING or not chosen.isdisjoint(node.input):
            chosen.update(node.output)
        elif node.op_type == "Concat":
            joins.append(node.output[0])
    return joins


def _layouts_read_by_tail(
    model: onnx.ModelProto, table: Table, original: np.ndarray, pixels: Pixels, gives_corners: bool
) -> Sequence[str]:
    """Plants a row in the table, and sees what the rest of the graph makes of it. No layouts: this is not the head."""
    planted = np.zeros_like(original)
    rows = planted.transpose(0, 2, 1) if table.channels_first else planted
    rows[:, 0, :6] = (*_BOX, _FIRST_SCORE, _SECOND_SCORE)[: rows.shape[2]]
    try:
        outputs = run_on_picture(_fed_at(model, table.tensor, planted), table.shape, pixels, {table.tensor: planted})
    except TrialError:
        return ()
    numbers = np.concatenate([output.ravel() for output in outputs if output.ndim < 4])

    def came_out(*values: float) -> bool:
        return all(np.isclose(numbers, value, rtol=2e-3).any() for value in values)

    multiplied = came_out(_FIRST_SCORE * _SECOND_SCORE)
    if not (multiplied or came_out(_FIRST_SCORE)):
        return ()
    if came_out(*(_BOX_AS_CORNERS if gives_corners else _BOX)):
        return [name for name in CENTRE_LAYOUTS if not (multiplied and name == "yolov8")]
    return ["corners"] if gives_corners and came_out(*_BOX) and not multiplied else ()


def _fed_at(model: onnx.ModelProto, tensor: str, like: np.ndarray) -> onnx.ModelProto:
    """The graph with a second input in place of a tensor that it computed."""
    tail = copy_of(model)
    del tail.graph.node[[node.output[0] for node in tail.graph.node].index(tensor)]
    kind = onnx.numpy_helper.from_array(like).data_type
    tail.graph.input.append(helper.make_tensor_value_info(tensor, kind, like.shape))
    tidy(tail.graph)
    return tail


def _only_table(source: Source, outputs: Dict[str, np.ndarray]) -> str:
    tables = [name for name, output in outputs.items() if output.ndim == 3]
    ranks = {output.ndim for output in outputs.values()}
    if len(tables) == 1 and min(ranks) == 3 and outputs[tables[0]].size:  # raw maps or masks may come with it
        return tables[0]
    if ranks == {5}:
        raise source.refusal(
            "it gives raw maps, and the anchors that decode them are not in the file. Export it again with --grid "
            f"(python export.py --weights best.pt --grid), or export the checkpoint: {FROM_CHECKPOINT}"
        )
    given = ", ".join(f"{name} {list(output.shape)}" for name, output in outputs.items())
    raise source.refusal(
        f"no table of every box and its scores was found in it or its outputs ({given}). {_DENSE_EXPORTS}"
    )
