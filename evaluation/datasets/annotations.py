"""Labels as a file states them, and the checks that make samples of them."""

import math
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from fruitjet.core.images import Header, read_header
from fruitjet.core.letterbox import Shape
from fruitjet.evaluation.datasets.dataset import Sample
from fruitjet.evaluation.datasets.findings import Findings
from fruitjet.evaluation.labels import Labels

FRACTIONS = Shape(1, 1)  # the canvas of labels that are given as shares of the photo
_OVERHANG = 0.1  # of the photo's side: tools let a box reach a little past the edge
_ROUNDING = 1e-4  # of the photo's side: an overhang that is not worth a note
_ASPECT_TOLERANCE = 0.02


class Box(NamedTuple):
    where: str  # file and line
    class_id: int
    corners: Tuple[float, ...]
    difficult: bool = False
    crowd: bool = False
    group: Optional[str] = None  # shared by the parts of one object


class Annotation(NamedTuple):
    photo: Path
    boxes: List[Box]
    canvas: Optional[Shape]  # the size that the boxes were drawn at, where the file gives one


class Reading(NamedTuple):
    """One split, as its label files state it."""

    form: str
    names: Sequence[str]
    annotations: List[Annotation]
    files: List[Path]  # those that were read


def make_samples(annotations: Sequence[Annotation], findings: Findings) -> Tuple[Sample, ...]:
    samples = []
    for photo, boxes, canvas in annotations:
        with findings.checking(photo):
            header = read_header(photo)
            canvas = canvas or header.upright
            kept = _sound_boxes(boxes, canvas, findings)
            corners = np.array([box.corners for box in kept], np.float64).reshape(-1, 4)
            crowd = np.array([box.crowd for box in kept], bool)
            ignored = crowd | np.array([box.difficult for box in kept], bool)
            class_ids = np.array([box.class_id for box in kept], np.int64)
            labels = Labels(_to_upright(corners, canvas, header), class_ids, ignored, crowd)
            samples.append(Sample(photo, header.upright, labels))
    return tuple(samples)


def _sound_boxes(boxes: Sequence[Box], canvas: Shape, findings: Findings) -> List[Box]:
    kept: Dict[object, Box] = {}
    for box in boxes:
        with findings.checking(box.where):
            corners = left, top, right, bottom = _clipped(box, canvas, findings)
            # No detection could match either kind, so each would count as a miss.
            if right == left or bottom == top:
                findings.note("Boxes with no area, left out", box.where)
            elif (box.class_id, corners) in kept:
                findings.note("Repeated boxes, counted once", box.where)
            else:
                kept[box.class_id, corners] = box._replace(corners=corners)
    return list(kept.values())


def _clipped(box: Box, canvas: Shape, findings: Findings) -> Tuple[float, ...]:
    left, top, right, bottom = box.corners
    if right < left or bottom < top:
        raise ValueError("the box has a negative width or height")
    if not (_fits(left / canvas.width, right / canvas.width) and _fits(top / canvas.height, bottom / canvas.height)):
        extent = "0 to 1" if canvas == FRACTIONS else f"{canvas.width} wide and {canvas.height} high"
        raise ValueError(f"the box lies outside the photo, which is {extent}")
    sides = canvas[::-1] * 2
    corners = tuple(min(max(corner, 0), side) for corner, side in zip(box.corners, sides))
    if any(abs(old - new) > _ROUNDING * side for old, new, side in zip(box.corners, corners, sides)):
        findings.note("Boxes that reach outside the photo, clipped to it", box.where)
    return corners


def _fits(start: float, end: float) -> bool:
    """In shares of the side: it overhangs only a little, or it is an object that is half in view."""
    return (start >= -_OVERHANG and end <= 1 + _OVERHANG) or (
        0 <= (start + end) / 2 <= 1 and end - start <= 1 + _OVERHANG
    )


def _to_upright(corners: np.ndarray, canvas: Shape, header: Header) -> np.ndarray:
    """Follows a photo that was scaled after labelling, or labelled in a tool that ignores EXIF rotation."""
    height, width = header.upright
    if canvas == FRACTIONS or _same_aspect(canvas, header.upright):
        return corners * ([width / canvas.width, height / canvas.height] * 2)
    if not _same_aspect(canvas, header.stored):
        raise ValueError(
            f"it is {width} wide and {height} high, but was labelled at {canvas.width} by {canvas.height}, "
            "so it has been cropped or turned since"
        )
    corners = corners[:, [1, 0, 3, 2]] * ([width / canvas.height, height / canvas.width] * 2)
    if header.turn.mirror_x:
        corners[:, [0, 2]] = width - corners[:, [2, 0]]
    if header.turn.mirror_y:
        corners[:, [1, 3]] = height - corners[:, [3, 1]]
    return corners


def _same_aspect(first: Shape, second: Shape) -> bool:
    return math.isclose(first.width / first.height, second.width / second.height, rel_tol=_ASPECT_TOLERANCE)
