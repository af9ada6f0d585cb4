"""Which detections found which labels, by COCO's rules."""

from typing import Dict, NamedTuple, Optional, Sequence

import numpy as np

from fruitjet.core.detections import Detections, box_iou
from fruitjet.core.pairing import share_inside, take_greedily
from fruitjet.evaluation.labels import Labels
from fruitjet.runtime.tracking import class_key

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
UNMATCHED = -1


class Matches(NamedTuple):
    """Both are [IoU thresholds, detections]."""

    label_rows: np.ndarray  # the label that each detection found, or UNMATCHED
    false_alarms: np.ndarray  # bool: it found no label, and lies on no ignored box

    @property
    def hits(self) -> np.ndarray:
        return self.label_rows != UNMATCHED


def match(labels: Labels, found: Detections, any_class: bool = False, spare: Optional[np.ndarray] = None) -> Matches:
    """Each detection, best score first, takes the free label of its class that it overlaps most.

    A label that is marked in `spare` is taken only by a detection that can find no other, and is then not a hit.
    """
    spare = np.zeros(len(labels), bool) if spare is None else spare
    overlaps = _overlaps(found.boxes.astype(np.float64), labels)
    if not any_class:
        overlaps *= found.class_ids[:, None] == labels.class_ids
    detections, rows = np.nonzero((overlaps >= IOU_THRESHOLDS[0]) & ~labels.ignored)
    ious = overlaps[detections, rows]
    preference = np.lexsort((-rows, -ious, spare[rows], detections))  # of equal overlaps, COCO takes the later label

    # Each threshold gets its own copy of every detection and label, so that one pass settles all ten.
    levels, pairs = np.nonzero(ious[preference] >= IOU_THRESHOLDS[:, None])
    detections, rows = detections[preference][pairs], rows[preference][pairs]
    taken = take_greedily(levels * len(found) + detections, levels * len(labels) + rows)
    label_rows = np.full((len(IOU_THRESHOLDS), len(found)), UNMATCHED, np.int32)
    label_rows[levels[taken], detections[taken]] = rows[taken]
    excused = overlaps[:, labels.ignored].max(axis=1, initial=0) >= IOU_THRESHOLDS[:, None]
    is_spare = np.append(spare, False)[label_rows]  # UNMATCHED, being -1, picks the appended entry
    return Matches(np.where(is_spare, UNMATCHED, label_rows), (label_rows == UNMATCHED) & ~excused)


def first_class_ids(names: Sequence[str]) -> np.ndarray:
    """For each class, the number of the first with an equal name. Equal names are one class."""
    first: Dict[str, int] = {}
    return np.array([first.setdefault(class_key(name), class_id) for class_id, name in enumerate(names)], np.int64)


def best_of_each_class(found: Detections, limit: int) -> Detections:
    """Best score first, with no more than `limit` of a class."""
    found = found[np.argsort(-found.scores, kind="stable")]
    kept = np.ones(len(found), bool)
    for class_id in np.flatnonzero(np.bincount(found.class_ids) > limit):
        kept[np.flatnonzero(found.class_ids == class_id)[limit:]] = False
    return found[kept]


def _overlaps(boxes: np.ndarray, labels: Labels) -> np.ndarray:
    """IoU, except that against a crowd it is the share of the detection that lies inside."""
    overlaps = box_iou(boxes, labels.boxes)
    if labels.crowd.any():
        overlaps[:, labels.crowd] = share_inside(boxes[:, None], labels.boxes[labels.crowd])
    return overlaps
