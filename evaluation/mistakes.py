"""What a detector got right and wrong in each photo, at one confidence and IoU 0.5."""

from typing import List, NamedTuple, Sequence

import numpy as np

from fruitjet.core.detections import Detections, box_iou
from fruitjet.evaluation.labels import Labels
from fruitjet.evaluation.matching import IOU_THRESHOLDS, match

CAUSES = ("duplicate", "wrong class", "loose box", "background")  # of a false alarm; the first that fits is given
_LOOSE_IOU = 0.1


class Outcome(NamedTuple):
    hits: Detections
    misses: Labels
    false_alarms: Detections
    causes: List[str]  # one of CAUSES for each false alarm

    @property
    def mistakes(self) -> int:
        return len(self.misses) + len(self.false_alarms)

    def count_errors(self, classes: int) -> np.ndarray:
        """For each class, the objects detected minus those labelled."""
        too_many, too_few = (
            np.bincount(each.class_ids, minlength=classes) for each in (self.false_alarms, self.misses)
        )
        return too_many - too_few


def judge(labels: Labels, found: Detections) -> Outcome:
    matches = match(labels, found)
    missed = ~labels.ignored
    missed[matches.label_rows[0, matches.hits[0]]] = False
    false_alarms = found[matches.false_alarms[0]]
    return Outcome(found[matches.hits[0]], labels[missed], false_alarms, _causes(labels[~labels.ignored], false_alarms))


def confusion_matrix(outcomes: Sequence[Outcome], classes: int) -> np.ndarray:
    """Counts as [labelled class, detected class]. The last row and column stand for nothing there."""
    matrix = np.zeros((classes + 1, classes + 1), np.int64)
    for hits, misses, false_alarms, _ in outcomes:
        # A false alarm that lies on a miss is the right object under the wrong name.
        rows = match(misses, false_alarms, any_class=True).label_rows[0]
        labelled_as = np.append(misses.class_ids, classes)[rows]  # UNMATCHED, being -1, picks the appended entry
        np.add.at(matrix, (hits.class_ids, hits.class_ids), 1)
        np.add.at(matrix, (labelled_as, false_alarms.class_ids), 1)
        np.add.at(matrix[:, classes], misses.class_ids[~np.isin(np.arange(len(misses)), rows)], 1)
    return matrix


def _causes(labels: Labels, false_alarms: Detections) -> List[str]:
    ious = box_iou(false_alarms.boxes.astype(np.float64), labels.boxes)
    any_class = ious.max(axis=1, initial=0)
    own_class = (ious * (false_alarms.class_ids[:, None] == labels.class_ids)).max(axis=1, initial=0)
    fits = [own_class >= IOU_THRESHOLDS[0], any_class >= IOU_THRESHOLDS[0], own_class >= _LOOSE_IOU]
    return [CAUSES[cause] for cause in np.select(fits, range(len(fits)), len(fits))]
