"""Runs a candidate graph over photos, through the letterbox and the NMS that inference uses."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Callable, List, Optional, Sequence, Tuple, TypeVar, Union

import numpy as np
import onnx

from fruitjet.core.card import INPUT
from fruitjet.core.detections import Detections
from fruitjet.core.images import read_image
from fruitjet.core.letterbox import Letterbox, Shape, shape_of, to_tensor
from fruitjet.core.nms import select
from fruitjet.core.progress import Progress, no_progress
from fruitjet.engines.lanes import usable_cores
from fruitjet.engines.onnx_runtime import open_session
from fruitjet.evaluation.metrics import SCORING_THRESHOLDS
from fruitjet.runtime.seams import merge_tiles
from fruitjet.runtime.tiling import windows

Outputs = List[np.ndarray]
_Infer = Callable[[np.ndarray], Tuple[Outputs, Letterbox]]
T = TypeVar("T")

_MAX_THREADS = 8  # each holds a photo's feature maps
_NOTABLE_SCORE = 0.01


@dataclass(frozen=True)
class Photos:
    pictures: Sequence[Union[Path, np.ndarray]]
    shape_for: Callable[[Shape], Shape]  # the network's input for a picture
    progress: Progress = no_progress

    def outputs(self, model: onnx.ModelProto, stage: str = "") -> List[Outputs]:
        return self._run(model, stage, lambda infer, image: infer(image)[0])

    def detections(self, model: onnx.ModelProto, stage: str, tile: Optional[int] = None) -> List[Detections]:
        return self._run(model, stage, partial(_detect, tile))

    def _run(self, model: onnx.ModelProto, stage: str, work: Callable[[_Infer, np.ndarray], T]) -> List[T]:
        session = open_session(model.SerializeToString())

        def infer(image: np.ndarray) -> Tuple[Outputs, Letterbox]:
            letterbox = Letterbox.fit(shape_of(image), self.shape_for(shape_of(image)))
            return session.run(None, {INPUT: to_tensor(image, letterbox.shape)}), letterbox

        def run(picture: Union[Path, np.ndarray]) -> T:
            return work(infer, read_image(picture) if isinstance(picture, Path) else picture)

        results = []
        with ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS)) as pool:
            for result in pool.map(run, self.pictures):
                results.append(result)
                if stage:
                    self.progress(stage, len(results), len(self.pictures))
        return results


def _detect(tile: Optional[int], infer: _Infer, image: np.ndarray) -> Detections:
    def whole(picture: np.ndarray) -> Detections:
        (boxes, scores), letterbox = infer(picture)
        return select(boxes[0], scores[0], SCORING_THRESHOLDS, letterbox)

    places = windows(shape_of(image), tile)
    if len(places) == 1:
        return whole(image)
    return merge_tiles([whole(place.crop(image)) for place in places], whole(image), places, SCORING_THRESHOLDS.iou)


def distortion(exact: Sequence[Outputs], rounded: Sequence[Outputs]) -> float:
    """How far scores and boxes moved, wherever either model sees something.

    It takes in every candidate box, so a few photos settle it. mAP jumps whenever two detections change places.
    """
    total = 0.0
    for (boxes, scores), (other_boxes, other_scores) in zip(exact, rounded):
        weights = np.maximum(scores, other_scores).max(axis=2)
        rows = weights > _NOTABLE_SCORE
        sides = np.tile(np.maximum(boxes[rows][:, 2:] - boxes[rows][:, :2], 1), 2)
        lost_overlap = np.minimum((np.abs(other_boxes[rows] - boxes[rows]) / sides).sum(axis=1), 1)
        total += np.abs(other_scores[rows] - scores[rows]).sum() + weights[rows] @ lost_overlap
    return float(total)
