"""Measures what rounding costs: against the labels, and against the float model's own answers."""

from dataclasses import replace
from typing import Callable, List, NamedTuple, Optional, Sequence

import numpy as np
import onnx

from fruitjet.core.detections import Detections
from fruitjet.core.errors import DataError
from fruitjet.core.images import read_image
from fruitjet.core.letterbox import Shape, shape_of
from fruitjet.core.nms import Thresholds
from fruitjet.core.pairing import share_inside
from fruitjet.core.progress import Progress
from fruitjet.evaluation.labels import Labels
from fruitjet.evaluation.metrics import score
from fruitjet.export.int8.data import Part
from fruitjet.export.int8.trials import Photos
from fruitjet.runtime.tiling import windows

# Labels are loose and rounding errs both ways, so most disagreement costs no accuracy. On the strawberry model, ten
# points of agreement (mAP50-95) went with at most one point of either mAP.
AGREEMENT_PER_POINT = 10


class Maps(NamedTuple):
    """Each from 0 to 1."""

    map50: float
    map50_95: float


class Marks(NamedTuple):
    accuracy: Optional[Maps]  # None without labels
    agreement: Maps  # with the float model's detections as the labels


class Judge:
    """Marks models on one part of the data."""

    def __init__(
        self,
        model: onnx.ModelProto,
        part: Part,
        shape_for: Callable[[Shape], Shape],
        tile: Optional[int],
        progress: Progress,
    ) -> None:
        self.part = part
        self._tile = tile
        self._photos = Photos(part.paths, shape_for, progress)
        detections = self._photos.detections(model, f"Running FP32 on {part.title}", tile)
        self._answers = [Labels.from_detections(found[found.scores > Thresholds.conf]) for found in detections]
        if not any(map(len, self._answers)):
            raise DataError(
                f"The model finds nothing in {part.title}, so what INT8 loses cannot be measured. "
                "Give photos like those that it will see, and --tile if their objects are small."
            )
        self.exact = self._marks(detections)

    def mark(self, model: onnx.ModelProto, stage: str) -> Marks:
        return self._marks(self._photos.detections(model, stage, self._tile))

    def first(self, count: int) -> Photos:
        return self._inputs(range(len(self._answers))[:count], count)

    def last(self, count: int) -> Photos:
        return self._inputs(range(len(self._answers))[-count:], count)

    def expected_drop(self, marks: Marks) -> float:
        """In points, from agreement alone. It is far steadier than a measured drop."""
        return 100 * (self.exact.agreement.map50_95 - marks.agreement.map50_95) / AGREEMENT_PER_POINT

    def drop(self, marks: Marks) -> float:
        """In points, of whichever mAP fell more. Without labels, the expected drop."""
        if self.exact.accuracy is None or marks.accuracy is None:
            return self.expected_drop(marks)
        return 100 * max(before - after for before, after in zip(self.exact.accuracy, marks.accuracy))

    def _inputs(self, rows: Sequence[int], count: int) -> Photos:
        """Up to `count` pictures as the network sees them: these photos, or their tiles with the most objects."""
        if not self._tile:
            return replace(self._photos, pictures=[self.part.paths[row] for row in rows])
        tiles: List[np.ndarray] = []
        for row in rows:
            image = read_image(self.part.paths[row])
            places = windows(shape_of(image), self._tile)
            objects = share_inside(self._answers[row].boxes[:, None], np.array(places)).sum(axis=0)
            tiles += [places[each].crop(image).copy() for each in np.argsort(-objects)[: count // len(rows)]]
        return replace(self._photos, pictures=tiles)

    def _marks(self, detections: Sequence[Detections]) -> Marks:
        def maps(truths: Sequence[Labels]) -> Maps:
            scores = score(truths, detections, self.part.names)
            return Maps(scores.map50, scores.map50_95)

        return Marks(maps(self.part.labels) if self.part.labels else None, maps(self._answers))
