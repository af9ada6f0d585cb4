"""The check must bite on a picture with nothing in it, where comparing detections would compare nothing."""

import numpy as np
import pytest

from fruitjet.core.letterbox import Shape
from fruitjet.engines.check import TOLERANCES, MismatchError, check, pattern, pictures_to_check, reference_outputs

SHAPE = Shape(384, 640)


def with_first(array, value):
    changed = array.copy()
    changed[0, 0] = value
    return changed


DAMAGE = {
    "zeroed boxes": lambda boxes, scores: (boxes * 0, scores),
    "zeroed scores": lambda boxes, scores: (boxes, scores * 0),
    "one NaN box": lambda boxes, scores: (with_first(boxes, np.nan), scores),
    "one NaN score": lambda boxes, scores: (boxes, with_first(scores, np.nan)),
    "one infinite box": lambda boxes, scores: (with_first(boxes, np.inf), scores),
    "one stray box": lambda boxes, scores: (with_first(boxes, 5000), scores),
    "one invented detection": lambda boxes, scores: (boxes, with_first(scores, 0.9)),
    "boxes a row late": lambda boxes, scores: (np.roll(boxes, 1, axis=0), scores),
    "scores a row late": lambda boxes, scores: (boxes, np.roll(scores, 1, axis=0)),
    "classes one along": lambda boxes, scores: (boxes, np.roll(scores, 1, axis=1)),
    "boxes moved by a stride": lambda boxes, scores: (boxes + 8, scores),
    "scores lowered by 1": lambda boxes, scores: (boxes, scores - 1),
    "a row missing": lambda boxes, scores: (boxes[1:], scores[1:]),
}


@pytest.fixture(scope="module", params=["strawberry_model", "coco_model"])
def empty_scene(request):
    (outputs,) = reference_outputs(str(request.getfixturevalue(request.param)), [pattern(SHAPE)], SHAPE)
    assert outputs[1].max() < 0.1
    return outputs


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_caught_at_every_precision(empty_scene, damage):
    for precision in TOLERANCES:
        with pytest.raises(MismatchError):
            check([empty_scene, DAMAGE[damage](*empty_scene)], [empty_scene, empty_scene], precision)


def test_errors_are_measured_as_stated():
    boxes, scores = np.float32([[0, 0, 100, 50], [0, 0, 2, 2]]), np.float32([[0.5], [0.3]])
    actual = (boxes + np.float32([[4, 0, 0, 0], [0, 0, 0, 2]]), scores + np.float32([[0.02], [-0.06]]))
    errors = check([actual], [(boxes, scores)], "fp16")
    expected = {"mean_box": 6 / 8, "worst_box": 2 / 8, "total_score": 0.1, "worst_score": 0.06}
    assert errors == pytest.approx(expected, rel=1e-4)
    with pytest.raises(MismatchError, match=r"mean box error is 0\.75, above 0\.02"):
        check([actual], [(boxes, scores)], "fp32")


def test_a_real_frame_is_checked_too_unless_it_is_blank():
    scene = pattern(Shape(30, 40))
    samples = (scene, None, np.full_like(scene, (0, 135, 0)), scene // 32)
    assert [len(pictures_to_check(SHAPE, sample)) for sample in samples] == [2, 1, 1, 1]
