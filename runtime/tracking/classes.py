"""Which names are one class, and which boxes are one object."""

from collections import Counter
from typing import Dict, List, Sequence

import numpy as np

from fruitjet.core.detections import Detections
from fruitjet.core.nms import surviving_rows

_SAME_OBJECT_IOU = 0.6


def class_key(name: str) -> str:
    """Names with the same key are one class, within a model and from one model to the next."""
    return name.strip().casefold()


def class_labels(names: Sequence[str]) -> List[str]:
    """The label of each class id. Names that are one class all get the first one's spelling."""
    first: Dict[str, str] = {}
    return [first.setdefault(class_key(name), name) for name in names]


def distinct_rows(detections: Detections) -> np.ndarray:
    """The row of each object's best box. A model that cannot decide between two classes reports a box for both."""
    return surviving_rows(detections.boxes, detections.scores, _SAME_OBJECT_IOU)


def distinct(detections: Detections) -> Detections:
    """One box for each object. Hide classes after this, or a hidden object's weaker box would take its place."""
    return detections[distinct_rows(detections)]


def count_objects(detections: Detections, names: Sequence[str]) -> "Counter[str]":
    """The objects in one picture, by label."""
    labels = class_labels(names)
    return Counter(labels[class_id] for class_id in distinct(detections).class_ids.tolist())
