"""The ways in which exporters lay out a row, and how to tell them apart without guessing."""

from typing import List, NamedTuple, Optional, Sequence

import numpy as np

from fruitjet.export.foreign.source import FROM_CHECKPOINT, Source, first_convolution
from fruitjet.export.foreign.table import Table
from fruitjet.export.foreign.trial import Pixels

_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_IMAGENET = Pixels(scale=tuple(1 / _DEVIATION), offset=tuple(-_MEAN / _DEVIATION))


class Layout(NamedTuple):
    name: str
    meaning: str
    corners: bool = False  # else a centre and a size
    objectness: bool = False
    pixels: Optional[Pixels] = None  # None: RGB from 0 to 1, unless the graph prepares its own

    @property
    def is_yolox(self) -> bool:
        return self.name.startswith("yolox")

    def class_count(self, table: Table) -> Optional[int]:
        return None if self.name == "detections" else table.columns - 4 - self.objectness


LAYOUTS = (
    Layout("yolov8", "YOLOv8 and later: centre, size, class scores, no objectness"),
    Layout("yolov5", "YOLOv5 or v7: centre, size, objectness, class scores", objectness=True),
    Layout("yolov6", "YOLOv6: centre, size, a constant 1, class scores", objectness=True),
    Layout("yolox", "YOLOX, fed BGR from 0 to 255", objectness=True, pixels=Pixels(bgr=True, scale=(255.0,))),
    Layout("yolox-legacy", "YOLOX, fed RGB with ImageNet's mean and deviation", objectness=True, pixels=_IMAGENET),
    Layout("corners", "corners, class scores", corners=True),
    Layout("detections", "corners, score, class number", corners=True),
)
LAYOUT_NAMES = tuple(layout.name for layout in LAYOUTS)
CENTRE_LAYOUTS = tuple(layout.name for layout in LAYOUTS if not layout.corners)


def identify(
    source: Source, table: Table, allowed: Sequence[str], classes: Optional[int], asked: Optional[str]
) -> Layout:
    """The one reading that the evidence leaves. `asked` overrules what exporters usually do, but not the values."""
    offered = [layout for layout in LAYOUTS if layout.name in allowed]
    objections = {layout.name: _objection(layout, table) for layout in offered}
    possible = [layout for layout in offered if objections[layout.name] is None]
    found = f"its output has {len(table.values)} rows of {table.columns} values"
    if not possible:
        raise source.refusal(f"{found}, but {objections[offered[0].name]}. Export the checkpoint: {FROM_CHECKPOINT}")
    if asked is not None and asked not in [layout.name for layout in possible]:
        why = objections.get(asked, "the graph itself reads them otherwise")
        raise source.refusal(f"--layout {asked} does not fit, because {why}. {_choices(source, table, possible)}")
    usual = possible if len(offered) == 1 else _usual(source, table, possible)
    likely = [layout for layout in possible if layout.name == asked] or usual
    fitting = [layout for layout in likely if classes is None or _holds(layout, table, classes)]
    if likely and not fitting:
        readings = " or ".join(_describe(layout, table) for layout in likely)
        raise source.refusal(f"{found}, which is {readings}, but there are {classes} names. Give one for each class.")
    if len(fitting) != 1:
        raise source.refusal(
            f"{found}, and nothing in it settles what they mean. {_choices(source, table, fitting or possible)}"
        )
    return fitting[0]


def _objection(layout: Layout, table: Table) -> Optional[str]:
    """Why the values cannot be in this layout."""
    is_numbered = layout.name == "detections"
    if table.columns < 5 + layout.objectness:
        return "a row is too short for a box and its scores"
    if not np.isfinite(table.values).all():
        return "a trial run gives NaN or infinity"
    if not table.are_probabilities(slice(4, 5 if is_numbered else None)):
        return "the scores are not all from 0 to 1"
    if is_numbered and (table.columns != 6 or (table.values[:, 5] % 1).any()):
        return "a row does not end with one score and a whole class number"
    if layout.name == "yolov6" and not _has_constant_one(table):
        return "the fifth value is not always 1"
    if layout.is_yolox and table.anchors != 1:
        return "there is not one row for each grid cell"
    if not table.in_pixels and (not layout.is_yolox or table.moves_with_cell(0)):
        return "the boxes are not in pixels"
    if layout.corners and not table.could_be_corners:
        return "the boxes are not corners"
    if not layout.corners and table.in_pixels and table.moves_with_cell(2):
        return "the boxes are corners"
    return None


def _usual(source: Source, table: Table, possible: List[Layout]) -> List[Layout]:
    """Those that a known exporter would write like this."""
    is_deepstream = source.model.graph.input[0].name == "input"
    numbered = [layout for layout in possible if layout.name == "detections" and not table.channels_first]
    if numbered and (table.grid is None or is_deepstream):
        return numbered
    anchor_free = table.anchors != 3
    is_v6 = anchor_free and _has_constant_one(table)
    could_be_yolox = not (table.channels_first or is_v6 or source.names)
    usual = {
        "yolov8": (anchor_free and not is_v6) or (table.channels_first and source.metadata.get("task") == "detect"),
        "yolov5": not anchor_free or (table.grid is None and not table.channels_first and not is_v6),
        "yolov6": is_v6,
        "yolox": could_be_yolox,
        "yolox-legacy": could_be_yolox and not _expects_bytes(source),
        "corners": anchor_free and table.moves_with_cell(2),
        "detections": bool(numbered),
    }
    return [layout for layout in possible if usual[layout.name]]


def _has_constant_one(table: Table) -> bool:
    return bool((table.values[:, 4] == 1).all())


def _expects_bytes(source: Source) -> bool:
    """BatchNorm folds the input's range into the first filters, whose length is in the tens for a range of 1."""
    weights = first_convolution(source.model.graph)[1]
    return weights is None or np.median(np.linalg.norm(weights.reshape(len(weights), -1).astype(float), axis=1)) < 1


def _holds(layout: Layout, table: Table, classes: int) -> bool:
    count = layout.class_count(table)
    return table.values[:, 5].max() < classes if count is None else count == classes


def _describe(layout: Layout, table: Table) -> str:
    count = layout.class_count(table) or f"at least {table.values[:, 5].max() + 1:.0f}"
    return f"{count} {'class' if count == 1 else 'classes'} ({layout.meaning})"


def _choices(source: Source, table: Table, layouts: List[Layout]) -> str:
    lines = [
        f"  {source.export_command(f'--layout {layout.name}')}  # {_describe(layout, table)}" for layout in layouts
    ]
    return "\n".join(["Say which layout it has:", *lines])
