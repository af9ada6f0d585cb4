"""From a network's dense outputs to detections: threshold, choice of class, non-maximum suppression."""

import struct
from dataclasses import dataclass
from typing import List, Optional, Tuple

import cv2
import numpy as np

from fruitjet.core.detections import Detections
from fruitjet.core.errors import FruitjetError
from fruitjet.core.letterbox import Letterbox

_CLASS_GAP = 65536  # pixels, which no box spans
_CROWD = 600  # candidates, from which it pays to suppress each class, and each part of the picture, by itself
_CELLS_PER_BOX = 8  # of the grid that divides a crowd
_RECTANGLE = struct.Struct("4d")
_BATCH = 100  # boxes for each call, where they can be divided: more calls cost more, and so do larger ones


@dataclass(frozen=True)
class Thresholds:
    conf: float = 0.25
    iou: float = 0.45
    classes: Optional[Tuple[int, ...]] = None  # None keeps every class

    def __post_init__(self) -> None:
        for name, value in (("conf", self.conf), ("iou", self.iou)):
            if not 0 <= value <= 1:
                raise FruitjetError(f"{name} must be from 0 to 1, not {value}.")


def select(boxes: np.ndarray, scores: np.ndarray, thresholds: Thresholds, letterbox: Letterbox) -> Detections:
    """Takes `boxes` [N, 4] in input pixels and `scores` [N, C]; gives one class per box, in the frame's pixels."""
    return refine(candidates(boxes, scores, thresholds.conf), thresholds, letterbox)


def candidates(boxes: np.ndarray, scores: np.ndarray, conf: float) -> Detections:
    """The rows whose best score is above `conf`, in their order, each with its best class."""
    # One flat comparison is several times faster than a maximum along every row.
    is_candidate = np.zeros(len(scores), bool)
    is_candidate[(scores.ravel() > conf).nonzero()[0] // scores.shape[1]] = True
    (rows,) = is_candidate.nonzero()
    class_ids = scores.take(rows, axis=0).argmax(axis=1)
    return Detections(boxes.take(rows, axis=0), scores[rows, class_ids], class_ids)


def refine(found: Detections, thresholds: Thresholds, letterbox: Letterbox) -> Detections:
    """From candidates in input pixels to detections in the frame's."""
    if thresholds.classes is not None:
        found = found[np.isin(found.class_ids, thresholds.classes)]
    found = suppress(found, thresholds.iou)
    restored = letterbox.restore(found.boxes)
    in_frame = (restored[:, 2] > restored[:, 0]) & (restored[:, 3] > restored[:, 1])
    detections = Detections(restored, found.scores, found.class_ids)
    return detections if in_frame.all() else detections[in_frame]


def suppress(found: Detections, iou: float) -> Detections:
    """Drops each box that overlaps a better one of its class by more than `iou`."""
    return found[surviving_rows(found.boxes, found.scores, iou, found.class_ids)] if len(found) else found


def surviving_rows(
    boxes: np.ndarray, scores: np.ndarray, iou: float, class_ids: Optional[np.ndarray] = None
) -> np.ndarray:
    """Of corner boxes: the rows that no better one suppresses, best first. With `class_ids`, only its own class can."""
    rectangles = boxes.astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    if class_ids is not None:
        rectangles[:, 0] += class_ids * _CLASS_GAP  # the Nano's OpenCV has no NMSBoxesBatched
    if len(boxes) <= _CROWD:
        return _greedy(rectangles, scores, iou)
    groups = np.zeros(len(boxes), np.int64) if class_ids is None else class_ids
    if np.bincount(groups).max() > _CROWD:
        groups = groups * len(boxes) + _patches(boxes, iou)
    kept = np.sort(np.concatenate([rows[_greedy(rectangles[rows], scores[rows], iou)] for rows in _batches(groups)]))
    return kept[np.argsort(-scores[kept], kind="stable")]


def _greedy(rectangles: np.ndarray, scores: np.ndarray, iou: float) -> np.ndarray:
    """It compares each box with every one that it has kept, so its time grows with the square of their number."""
    as_tuples = list(_RECTANGLE.iter_unpack(rectangles.tobytes()))  # the form that OpenCV reads fastest
    return np.asarray(cv2.dnn.NMSBoxes(as_tuples, scores.tolist(), 0, iou), np.int64)


def _batches(groups: np.ndarray) -> List[np.ndarray]:
    """The rows, in parts of about _BATCH that keep each group whole."""
    order = groups.argsort(kind="stable")
    ordered = groups[order]
    return np.split(order, np.unique(ordered.searchsorted(ordered[::_BATCH]))[1:])


def _patches(boxes: np.ndarray, iou: float) -> np.ndarray:
    """A number for each box, shared by all that could suppress one another.

    Boxes that overlap by more than `iou` still touch when each loses that share of its width and height. Those cores
    are painted on a grid, and its connected patches are numbered.
    """
    side = int((_CELLS_PER_BOX * len(boxes)) ** 0.5)
    inset = iou / 2 * (boxes[:, 2:] - boxes[:, :2])
    cores = np.hstack([boxes[:, :2] + inset, boxes[:, 2:] - inset]) * (side / max(boxes.max(), 1))
    left, top, right, bottom = cores.astype(np.int64).clip(0, side - 2).T
    right, bottom = np.maximum(right, left) + 1, np.maximum(bottom, top) + 1
    places = np.concatenate([top * side + left, bottom * side + right, top * side + right, bottom * side + left])
    corners = np.bincount(places, np.repeat([1.0, -1.0], 2 * len(boxes)), side * side).reshape(side, side)
    painted = cv2.integral(corners)[1:, 1:] > 0
    return cv2.connectedComponents(painted.view(np.uint8))[1][top, left]
