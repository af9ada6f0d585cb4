"""Scores a detector on a data set, through its real engine."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from fruitjet.core.detections import Detections
from fruitjet.core.images import read_image
from fruitjet.core.letterbox import Shape
from fruitjet.core.progress import Progress, no_progress
from fruitjet.engines.base import EngineInfo
from fruitjet.evaluation.classes import renumber
from fruitjet.evaluation.datasets import Dataset
from fruitjet.evaluation.labels import Labels
from fruitjet.evaluation.matching import first_class_ids
from fruitjet.evaluation.metrics import (
    COCO_MAX_DETECTIONS,
    CROWDED,
    DETECTIONS_PER_LABEL,
    SCORING_THRESHOLDS,
    SIZES,
    Scores,
    average_precisions,
    count_labels,
    rounded,
    score,
    scored_detections,
)
from fruitjet.evaluation.mistakes import CAUSES, Outcome, judge
from fruitjet.evaluation.tile_choice import small_objects_note
from fruitjet.runtime import Detector, Frame


@dataclass(frozen=True, eq=False)
class Accuracy(Scores):
    """Scores, and what they were measured on."""

    dataset: Dataset  # with its classes numbered as the model's
    detections: Tuple[Detections, ...]  # for each of its samples: those that were scored
    engine: EngineInfo
    size: int  # the input's long side
    tile: Optional[int]
    unknown_classes: Tuple[str, ...]  # those that have labels, and that the model lacks
    outcomes: Tuple[Outcome, ...]  # for each sample, at `confidence`
    details: Tuple[Dict[str, Optional[float]], ...]  # AP by size and count error: overall, then for each of `per_class`

    @property
    def notes(self) -> Tuple[str, ...]:
        too_small = None if self.tile else small_objects_note(self.dataset, self.size)
        return (*self.dataset.notes, *filter(None, [too_small]))

    @property
    def detection_limit(self) -> str:
        """The rule that gave `max_detections`, in words."""
        most = self.max_detections // DETECTIONS_PER_LABEL
        reason = (
            f"{DETECTIONS_PER_LABEL} for each of the {most} labels that one class has in the most crowded photo"
            if self.max_detections > COCO_MAX_DETECTIONS
            else f"COCO's limit, which is raised if a photo has over {CROWDED} labels of one class"
        )
        return f"The best {self.max_detections} detections of each class in a photo count: {reason}."

    @property
    def photo_names(self) -> List[str]:
        """Each photo's path from the folder that holds them all."""
        paths = [sample.image.absolute() for sample in self.dataset.samples]
        root = Path(os.path.commonpath([str(path.parent) for path in paths]))
        return [str(path.relative_to(root)) for path in paths]

    def to_json(self) -> Dict[str, Any]:
        scores = super().to_json()
        for figures, details in zip((scores, *scores["per_class"].values()), self.details):
            figures.update(rounded(details))
        return {
            **scores,
            "photos": len(self.dataset.samples),
            "split": self.dataset.split,
            "backend": self.engine.backend,
            "engine_precision": self.engine.precision,
            "size": self.size,
            "shape": self.engine.shape,
            "tile": self.tile,
            "unknown_classes": self.unknown_classes,
            "notes": self.notes,
            "photos_with_mistakes": sum(outcome.mistakes > 0 for outcome in self.outcomes),
            "per_photo": [_photo_json(name, outcome) for name, outcome in zip(self.photo_names, self.outcomes)],
        }


def evaluate(detector: Detector, dataset: Dataset, progress: Progress = no_progress) -> Accuracy:
    """Classes are matched by name. The detector runs at SCORING_THRESHOLDS, and gets its own back afterwards."""
    dataset = renumber(dataset, detector.names)
    names, truths = dataset.names, [sample.labels for sample in dataset.samples]
    is_labelled = count_labels(truths, len(names)).sum(axis=0) > 0
    detections = _detect(detector, dataset, np.flatnonzero(is_labelled[first_class_ids(names)]), progress)
    scores = score(truths, detections, names)
    scored = scored_detections(detections, names, scores.max_detections)
    outcomes = [judge(labels, found[found.scores > scores.confidence]) for labels, found in zip(truths, scored)]
    return Accuracy(
        **vars(scores),
        dataset=dataset,
        detections=tuple(scored),
        engine=detector.engine.info,
        size=max(detector.input_shape(Shape(1, 1))),
        tile=detector.tile,
        unknown_classes=tuple(names[each] for each in np.flatnonzero(is_labelled) if each >= len(detector.names)),
        outcomes=tuple(outcomes),
        details=_details(truths, scored, outcomes, is_labelled),
    )


def _detect(detector: Detector, dataset: Dataset, class_ids: np.ndarray, progress: Progress) -> List[Detections]:
    own_thresholds = detector.thresholds
    detector.thresholds = replace(SCORING_THRESHOLDS, classes=tuple(class_ids.tolist()))
    detections = []
    try:
        for result in detector.stream(Frame(read_image(sample.image)) for sample in dataset.samples):
            detections.append(result.detections)
            progress("Scoring photos", len(detections), len(dataset.samples))
    finally:
        detector.thresholds = own_thresholds
    return detections


def _details(
    truths: List[Labels], detections: List[Detections], outcomes: List[Outcome], is_labelled: np.ndarray
) -> Tuple[Dict[str, Optional[float]], ...]:
    classes, labelled = len(is_labelled), np.flatnonzero(is_labelled).tolist()
    by_size = {size: average_precisions(truths, detections, classes, size) for size in SIZES}
    errors = np.array([outcome.count_errors(classes) for outcome in outcomes])
    return tuple(
        {
            **{f"ap_{size}": _mean([aps[each] for each in group if each in aps]) for size, aps in by_size.items()},
            **_count_figures(errors[:, group].sum(axis=1)),
        }
        for group in (labelled, *([class_id] for class_id in labelled))
    )


def _mean(values: List[float]) -> Optional[float]:
    return sum(values) / len(values) if values else None


def _count_figures(errors: np.ndarray) -> Dict[str, float]:
    figures = {
        "count_mae": np.abs(errors).mean(),
        "count_rmse": np.sqrt((errors**2).mean()),
        "count_bias": errors.mean(),
    }
    return {name: float(value) for name, value in figures.items()}


def _photo_json(name: str, outcome: Outcome) -> Dict[str, Any]:
    hits, misses, false_alarms = len(outcome.hits), len(outcome.misses), len(outcome.false_alarms)
    return {
        "photo": name,
        "labels": hits + misses,
        "detections": hits + false_alarms,
        "count_error": false_alarms - misses,
        "hits": hits,
        "misses": misses,
        "false_alarms": false_alarms,
        "causes": {cause.replace(" ", "_"): outcome.causes.count(cause) for cause in CAUSES},
    }
