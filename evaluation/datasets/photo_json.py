"""Labels in a JSON file for each photo: LabelMe's, which X-AnyLabeling writes too, and Supervisely's."""

import math
from pathlib import Path
from typing import Any, Callable, Dict, NamedTuple, Optional, Tuple

from fruitjet.core.letterbox import Shape
from fruitjet.evaluation.datasets.annotations import Annotation, Box, Reading
from fruitjet.evaluation.datasets.findings import Findings
from fruitjet.evaluation.datasets.photo_files import LabelFiles, read_each
from fruitjet.evaluation.datasets.shapes import around, around_ellipse, join_parts, read_points, unsupported
from fruitjet.evaluation.datasets.values import ClassList, entries, flag, required, stated_canvas
from fruitjet.evaluation.text import read_json

_MAX_MEGABYTES = 256  # LabelMe keeps a copy of the photo in its file

Entry = Dict[str, Any]


class _Form(NamedTuple):
    section: str  # the list of shapes
    box: Callable[[Entry, str, ClassList], Optional[Box]]
    canvas: Callable[[Entry], Optional[Shape]]


def read_photo_json(form: str, label_files: LabelFiles, findings: Findings) -> Reading:
    """`form` is one of PHOTO_JSON_FORMS."""
    section, read_box, read_canvas = PHOTO_JSON_FORMS[form]

    def read(photo: Path, file: Path, classes: ClassList) -> Annotation:
        content, boxes = read_json(file, _MAX_MEGABYTES), []
        for index, shape in enumerate(entries(content, section)):
            where = f"{file}, {section}[{index}]"
            with findings.checking(where):
                boxes.append(read_box(shape, where, classes))
        return Annotation(photo, join_parts([box for box in boxes if box]), read_canvas(content))

    return read_each(form, "JSON", label_files, read, findings)


def _labelme_box(shape: Entry, where: str, classes: ClassList) -> Optional[Box]:
    kind, group = shape.get("shape_type") or "polygon", shape.get("group_id")
    if kind == "point" and group is not None:  # a keypoint of an object that has a box of its own
        return None
    if kind not in ("rectangle", "polygon", "rotation", "oriented_rectangle", "mask", "circle"):
        raise unsupported(kind)
    points = read_points(shape.get("points"))  # a mask's are the corners of its box
    return Box(
        where,
        classes.id_of(required(shape, "label")),
        _around_circle(*points[:2]) if kind == "circle" else around(points),
        difficult=flag(shape.get("difficult")),
        group=str(group) if kind == "polygon" and group is not None else None,
    )


def _around_circle(centre: Tuple[float, float], rim: Tuple[float, float]) -> Tuple[float, ...]:
    radius = math.hypot(rim[0] - centre[0], rim[1] - centre[1])
    return around_ellipse(*centre, radius, radius)


def _supervisely_box(shape: Entry, where: str, classes: ClassList) -> Box:
    kind = shape.get("geometryType") or ("bitmap" if shape.get("bitmap") else "polygon")  # old exports state none
    if kind not in ("rectangle", "polygon"):
        raise unsupported(kind)
    points = read_points(_part(shape, "points").get("exterior"))
    return Box(where, classes.id_of(required(shape, "classTitle")), around(points))


def _part(entry: Entry, key: str) -> Entry:
    return entry[key] if isinstance(entry.get(key), dict) else {}


PHOTO_JSON_FORMS = {
    "LabelMe": _Form(
        "shapes", _labelme_box, lambda file: stated_canvas(file.get("imageHeight"), file.get("imageWidth"))
    ),
    "Supervisely": _Form(
        "objects", _supervisely_box, lambda file: stated_canvas(*map(_part(file, "size").get, ("height", "width")))
    ),
}
