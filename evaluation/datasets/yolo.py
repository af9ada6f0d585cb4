"""YOLO labels: a text file for each photo, a row for each object, in shares of the upright photo."""

import re
from pathlib import Path
from typing import List, Mapping, Optional, Tuple

from fruitjet.evaluation.datasets.annotations import FRACTIONS, Annotation, Box, Reading
from fruitjet.evaluation.datasets.findings import Findings
from fruitjet.evaluation.datasets.shapes import around
from fruitjet.evaluation.datasets.values import number
from fruitjet.evaluation.names import read_names
from fruitjet.evaluation.text import YAML_SUFFIXES, read_rows, read_yaml

_MAX_UNNAMED_CLASSES = 10_000
_POLYGON_RANGE = (-0.1, 1.1)


def read_yolo(label_files: Mapping[Path, Optional[Path]], names_file: Optional[Path], findings: Findings) -> Reading:
    """`label_files` has an entry for each photo."""
    names = read_names(names_file) if names_file else ()
    has_keypoints = bool(
        names_file and names_file.suffix.lower() in YAML_SUFFIXES and "kpt_shape" in read_yaml(names_file)
    )
    annotations = []
    for photo, file in label_files.items():
        annotations.append(Annotation(photo, [], FRACTIONS))
        if file is None:
            findings.note("Photos with no label file, taken to hold nothing", photo)
            continue
        with findings.checking(file):
            for line, row in read_rows(file):
                where = f"{file}, line {line}"
                with findings.checking(where):
                    first, *values = _numbers(row)
                    corners = _corners(values[:4] if has_keypoints else values)
                    annotations[-1].boxes.append(Box(where, _class_id(first, len(names)), corners))
    highest = max((box.class_id for annotation in annotations for box in annotation.boxes), default=0)
    names = names or tuple(f"class{class_id}" for class_id in range(highest + 1))
    return Reading("YOLO", names, annotations, [file for file in (names_file, *label_files.values()) if file])


def _numbers(row: str) -> List[float]:
    row = row.rstrip(",; \t")
    fields = re.split(r"\s*[,;]?\s+|;", row)  # a comma with no space after it may be a decimal point
    return [number(field) for field in (fields if len(fields) > 1 else row.split(","))]


def _class_id(value: float, named: int) -> int:
    classes = named or _MAX_UNNAMED_CLASSES
    if not value.is_integer() or not 0 <= value < classes:
        raise ValueError(f"class {value:g} is not one of the data's classes, which run from 0 to {classes - 1}")
    return int(value)


def _corners(values: List[float]) -> Tuple[float, ...]:
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) < 6 or len(values) % 2:
        raise ValueError(f"a row is `class x y width height`, or a class and a polygon, not {len(values) + 1} numbers")
    if min(values) < _POLYGON_RANGE[0] or max(values) > _POLYGON_RANGE[1]:
        raise ValueError("a polygon's points must be from 0 to 1")
    return around(zip(values[::2], values[1::2]))
