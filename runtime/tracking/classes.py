"""Which names are one class, and which boxes are one object."""

from collections import Counter
from typing import Dict, List, Sequence

import numpy as np

from fruitjet.core.detections import UNTRACKED, Detections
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


class Census:
    """Each track's vote on its class, and the counts by class. Classes keep their numbers when the model changes."""

    def __init__(self, known: Sequence[str], first_id: int) -> None:
        self.labels = list(known)  # of every class so far, as it was last spelled
        self._counts = [0] * len(known)
        self._first_id = first_id  # objects with lower ids were counted by an earlier tracker
        self.use(())

    def use(self, names: Sequence[str]) -> None:
        """Takes class ids to mean these names from now on."""
        self.names = tuple(names)
        by_key = {class_key(label): label for label in self.labels + class_labels(names)}
        numbers = {key: number for number, key in enumerate(by_key)}
        self.labels = list(by_key.values())
        self._counts += [0] * (len(self.labels) - len(self._counts))
        self._numbers = np.array([numbers[class_key(name)] for name in names], np.int64)
        self._is_current = np.isin(np.arange(len(self.labels)), self._numbers)

    def counts(self) -> Dict[str, int]:
        by_class = zip(self.labels, self._counts, self._is_current)
        return {label: count for label, count, is_current in by_class if count or is_current}

    def vote(self, tracks: np.ndarray, class_ids: np.ndarray, scores: np.ndarray) -> List[int]:
        """Adds each box's vote to its track, and gives the rows of the counted tracks that changed class.

        A running majority finds the class with more than half of the summed scores, whatever the number of classes.
        """
        labels, votes = tracks["label"], self._numbers[class_ids]
        leads = tracks["lead"] + np.where(votes == labels, scores, -scores)
        tracks["lead"] = np.abs(leads)
        changed = []
        for row in (leads < 0).nonzero()[0].tolist():
            track_id, before = tracks["id"][row], labels[row]
            # A model that lacks an object's class cannot judge it.
            if track_id == UNTRACKED or self._is_current[before]:
                labels[row] = votes[row]
                if track_id != UNTRACKED:
                    self.add(track_id, before, -1)
                    self.add(track_id, votes[row])
                    changed.append(row)
        return changed

    def add(self, track_id: int, label: int, count: int = 1) -> None:
        if track_id >= self._first_id:
            self._counts[label] += count
