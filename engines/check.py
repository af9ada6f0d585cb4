"""Compares an engine's dense outputs with the model's.

Every row counts, however low its score, so the check bites even on a picture that holds nothing the model knows.
"""

from typing import Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple, Union

import cv2
import numpy as np

from fruitjet.core.card import INPUT, OUTPUTS
from fruitjet.core.errors import EngineError
from fruitjet.core.letterbox import Shape, to_tensor

Outputs = Tuple[np.ndarray, np.ndarray]  # boxes [N, 4] and scores [N, C]

_SIGMOID_NOISE = 2e-7  # ONNX Runtime's sigmoid is only this exact
_BLANK_SPREAD = 8  # grey levels
_SMALLEST_BOX = 8  # pixels: a smaller box is judged as if it were this large


class MismatchError(EngineError):
    """An engine does not compute what its model does."""


class Errors(NamedTuple):
    mean_box: float  # pixels
    worst_box: float  # as a share of that box's long side
    total_score: float  # as a share of the sum of all scores: 1 if they are zeroed, however small they were
    worst_score: float


# Well above what rounding alone causes: see benchmarks/check_tolerances.py.
TOLERANCES = {
    "fp32": Errors(mean_box=0.02, worst_box=0.02, total_score=0.01, worst_score=0.01),
    "fp16": Errors(mean_box=1.0, worst_box=0.5, total_score=0.15, worst_score=0.1),
    "bf16": Errors(mean_box=2.0, worst_box=1.0, total_score=0.3, worst_score=0.25),
    "int8": Errors(mean_box=5.0, worst_box=3.0, total_score=0.6, worst_score=0.6),
}


def pattern(shape: Shape) -> np.ndarray:
    """Blocks of colour at several scales: nothing to detect, yet every row of the outputs differs from the next."""
    random = np.random.RandomState(0)
    layers = [
        cv2.resize(random.rand(cells, cells, 3), shape[::-1], interpolation=cv2.INTER_NEAREST) * weight
        for cells, weight in ((5, 150), (17, 75), (61, 30))
    ]
    return np.sum(layers, axis=0).astype(np.uint8)


def pictures_to_check(shape: Shape, sample: Optional[np.ndarray]) -> List[np.ndarray]:
    """Leaves out a blank sample, as from a waking camera: there one rounding error repeats in every row."""
    if sample is None or cv2.meanStdDev(sample)[1].max() < _BLANK_SPREAD:
        return [pattern(shape)]
    return [pattern(shape), sample]


def reference_outputs(model: Union[str, bytes], pictures: Sequence[np.ndarray], shape: Shape) -> List[Outputs]:
    """What an engine ought to give. `model` is a path as text, or a serialized graph."""
    from fruitjet.engines.onnx_runtime import open_session  # here, so that serving on TensorRT does not load it

    session = open_session(model)
    batches = [session.run(OUTPUTS, {INPUT: to_tensor(picture, shape)}) for picture in pictures]
    return [(boxes[0], scores[0]) for boxes, scores in batches]


def measure(actual: Outputs, expected: Outputs) -> Errors:
    box_errors, score_errors = (np.abs(ours.astype(np.float64) - right) for ours, right in zip(actual, expected))
    boxes, scores = expected
    sides = np.maximum((boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True), _SMALLEST_BOX)
    total_score = np.maximum(score_errors - _SIGMOID_NOISE, 0).sum() / max(scores.sum(), _SIGMOID_NOISE)
    return Errors(*map(float, (box_errors.mean(), (box_errors / sides).max(), total_score, score_errors.max())))


def check(actuals: Iterable[Outputs], expecteds: Iterable[Outputs], precision: str) -> Dict[str, float]:
    """The largest errors over all pictures. Raises MismatchError if any is past the precision's tolerance."""
    measured = []
    for actual, expected in zip(actuals, expecteds):
        if [output.shape for output in actual] != [output.shape for output in expected]:
            raise MismatchError("The engine failed its check: its outputs have the wrong shape.")
        if not all(np.isfinite(output).all() for output in actual):
            raise MismatchError("The engine failed its check: its outputs hold NaN or infinity.")
        measured.append(measure(actual, expected))
    largest = dict(zip(Errors._fields, np.max(measured, axis=0).tolist()))
    for (name, error), tolerance in zip(largest.items(), TOLERANCES[precision]):
        if not error <= tolerance:
            what = name.replace("_", " ")
            raise MismatchError(f"The engine failed its check: its {what} error is {error:.3g}, above {tolerance}.")
    return largest
