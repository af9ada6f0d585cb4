"""Precision, recall, F1 and mAP by COCO's method, from labels and detections alone."""

from dataclasses import dataclass, replace
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from fruitjet.core.detections import Detections
from fruitjet.core.errors import DataError
from fruitjet.core.nms import Thresholds, suppress
from fruitjet.evaluation.labels import Labels, box_sizes
from fruitjet.evaluation.matching import Matches, best_of_each_class, first_class_ids, match

SCORING_THRESHOLDS = Thresholds(conf=0.001, iou=0.7)  # mAP needs the doubtful detections too
RECALL_LEVELS = np.linspace(0, 1, 101)
CONFIDENCES = np.arange(1, 1000) / 1000
COCO_MAX_DETECTIONS = 100
# COCO's limit suits its photos, which hold few labels of a class. On a laden tree it would drop real hits.
CROWDED, DETECTIONS_PER_LABEL = 20, 10
SIZES = {"small": (0, 32), "medium": (32, 96), "large": (96, np.inf)}  # COCO's, in the photo's pixels
FIGURE_TITLES = ("mAP50", "mAP50-95", "Precision", "Recall", "F1")  # in the order of Figures
_DECIMALS = 5


class Figures(NamedTuple):
    """Each from 0 to 1. The last three are at IoU 0.5 and at one confidence."""

    map50: float
    map50_95: float
    precision: float
    recall: float
    f1: float

    def to_json(self) -> Dict[str, Any]:
        return rounded(self._asdict())


class ClassScores(NamedTuple):
    name: str
    labels: int
    figures: Figures
    curve: np.ndarray  # the precision at each of RECALL_LEVELS, at IoU 0.5


@dataclass(frozen=True, eq=False)
class Scores:
    overall: Figures  # means over `per_class`; F1 is that of the mean precision and recall
    per_class: Tuple[ClassScores, ...]  # the classes that have labels
    confidence: float  # keeping the detections above it gives the best overall F1
    max_detections: int  # of one class in one photo

    @property
    def map50(self) -> float:
        return self.overall.map50

    @property
    def map50_95(self) -> float:
        return self.overall.map50_95

    @property
    def labels(self) -> int:
        return sum(scores.labels for scores in self.per_class)

    def to_json(self) -> Dict[str, Any]:
        return {
            **self.overall.to_json(),
            "confidence": self.confidence,
            "max_detections": self.max_detections,
            "labels": self.labels,
            "per_class": {name: {**figures.to_json(), "labels": labels} for name, labels, figures, _ in self.per_class},
        }


class _Ranking(NamedTuple):
    """One class's detections over all photos, best first, with running totals as [IoU thresholds, detections + 1]."""

    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    def curves(self) -> np.ndarray:
        """At each IoU threshold and recall level, the best precision at that recall or beyond."""
        envelopes = np.maximum.accumulate(self.precision[:, ::-1], axis=1)[:, ::-1]
        return np.array(
            [np.append(best, 0)[np.searchsorted(recall, RECALL_LEVELS)] for best, recall in zip(envelopes, self.recall)]
        )

    def by_confidence(self) -> Tuple[np.ndarray, np.ndarray]:
        """Precision and recall at IoU 0.5, for each of CONFIDENCES."""
        kept = np.searchsorted(-self.scores, -CONFIDENCES.astype(self.scores.dtype))
        return self.precision[0, kept], self.recall[0, kept]


def score(truths: Sequence[Labels], detections: Sequence[Detections], names: Sequence[str]) -> Scores:
    """Takes the labels and the detections of each photo, with class ids that index `names`."""
    if len(truths) != len(detections):
        raise ValueError(f"{len(truths)} photos have labels, but {len(detections)} have detections")
    counts = count_labels(truths, len(names))
    totals = counts.sum(axis=0)
    limit = COCO_MAX_DETECTIONS if counts.max() <= CROWDED else DETECTIONS_PER_LABEL * int(counts.max())
    detections = scored_detections(detections, names, limit)
    rankings = _rank([match(labels, found) for labels, found in zip(truths, detections)], detections, totals)

    curves = np.array([ranking.curves() for ranking in rankings])
    precision, recall = np.array([ranking.by_confidence() for ranking in rankings]).transpose(1, 0, 2)
    f1 = _f1(precision.mean(axis=0), recall.mean(axis=0))
    equally_good = np.flatnonzero(f1 == f1.max())
    best = equally_good[len(equally_good) // 2]
    at_best = curves, precision[:, best], recall[:, best]
    per_class = tuple(
        ClassScores(names[class_id], int(totals[class_id]), _figures(*(of[[row]] for of in at_best)), curves[row, 0])
        for row, class_id in enumerate(np.flatnonzero(totals).tolist())
    )
    return Scores(_figures(*at_best), per_class, float(CONFIDENCES[best]), limit)


def scored_detections(detections: Sequence[Detections], names: Sequence[str], limit: int) -> List[Detections]:
    """Of each photo: best score first, with equally named classes as one, and no more than `limit` of a class."""
    class_ids = first_class_ids(names)
    if len(set(class_ids)) < len(names):
        merged = (replace(found, class_ids=class_ids[found.class_ids]) for found in detections)
        detections = [suppress(found, SCORING_THRESHOLDS.iou) for found in merged]
    return [best_of_each_class(found, limit) for found in detections]


def average_precisions(
    truths: Sequence[Labels], detections: Sequence[Detections], classes: int, size: str
) -> Dict[int, float]:
    """AP50-95 for objects of one of SIZES, by class id, where a class has any. Takes `scored_detections`."""
    least, most = SIZES[size]
    totals, matches = np.zeros(classes, np.int64), []
    for labels, found in zip(truths, detections):
        spare, outside = ((sizes < least) | (sizes > most) for sizes in (labels.sizes, box_sizes(found.boxes)))
        totals += np.bincount(labels.class_ids[~spare & ~labels.ignored], minlength=classes)
        label_rows, false_alarms = match(labels, found, spare=spare)
        matches.append(Matches(label_rows, false_alarms & ~outside))
    rankings = zip(np.flatnonzero(totals).tolist(), _rank(matches, detections, totals))
    return {class_id: float(ranking.curves().mean()) for class_id, ranking in rankings}


def rounded(figures: Mapping[str, Optional[float]]) -> Dict[str, Optional[float]]:
    return {name: value and round(value, _DECIMALS) for name, value in figures.items()}


def count_labels(truths: Sequence[Labels], classes: int) -> np.ndarray:
    """The labels that count, as [photos, classes]. Raises if there are none, since no score would mean anything."""
    counts = np.array([np.bincount(labels.class_ids[~labels.ignored], minlength=classes) for labels in truths])
    if not counts.any():
        raise DataError("These photos have no labelled objects, so there is nothing to score. Choose other data.")
    return counts


def _rank(matches: Sequence[Matches], detections: Sequence[Detections], totals: np.ndarray) -> List[_Ranking]:
    """A ranking for each class that has labels."""
    hits = np.concatenate([photo.hits for photo in matches], axis=1)
    false_alarms = np.concatenate([photo.false_alarms for photo in matches], axis=1)
    scores = np.concatenate([found.scores for found in detections])
    class_ids = np.concatenate([found.class_ids for found in detections])
    rankings = []
    for class_id in np.flatnonzero(totals):
        rows = np.flatnonzero(class_ids == class_id)
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        right, wrong = (np.pad(marks[:, rows].cumsum(axis=1), ((0, 0), (1, 0))) for marks in (hits, false_alarms))
        rankings.append(_Ranking(scores[rows], right / np.maximum(right + wrong, 1), right / totals[class_id]))
    return rankings


def _figures(curves: np.ndarray, precisions: np.ndarray, recalls: np.ndarray) -> Figures:
    """The means over some classes, which run along the first axis."""
    precision, recall = precisions.mean(), recalls.mean()
    return Figures(*map(float, (curves[:, 0].mean(), curves.mean(), precision, recall, _f1(precision, recall))))


def _f1(precision: np.ndarray, recall: np.ndarray) -> np.ndarray:
    return 2 * precision * recall / np.maximum(precision + recall, 1e-12)
