"""What is truly in one photo."""

from dataclasses import dataclass
from typing import Union

import numpy as np

from fruitjet.core.detections import Detections


@dataclass(frozen=True, eq=False)
class Labels:
    """Parallel arrays. Finding or missing an `ignored` box counts neither for nor against a model."""

    boxes: np.ndarray  # float64 [n, 4]: left, top, right, bottom, in the upright photo's pixels
    class_ids: np.ndarray  # int64 [n]
    ignored: np.ndarray  # bool [n]: a crowd, or what Pascal VOC calls difficult
    crowd: np.ndarray  # bool [n]: one box around many objects

    @classmethod
    def from_detections(cls, detections: Detections) -> "Labels":
        """One model's answers as the truth, to measure how far another agrees with it."""
        unmarked = np.zeros(len(detections), bool)
        return cls(detections.boxes.astype(np.float64), detections.class_ids, unmarked, unmarked)

    @property
    def sizes(self) -> np.ndarray:
        return box_sizes(self.boxes)

    def __len__(self) -> int:
        return len(self.class_ids)

    def __getitem__(self, rows: Union[np.ndarray, slice]) -> "Labels":
        return Labels(self.boxes[rows], self.class_ids[rows], self.ignored[rows], self.crowd[rows])


def box_sizes(boxes: np.ndarray) -> np.ndarray:
    """The square root of each box's area."""
    return np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
