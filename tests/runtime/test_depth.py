import json

import numpy as np
import pytest

from fruitjet.core.errors import SourceError
from fruitjet.runtime.depth import locate
from tests.support.spheres import INTRINSICS, as_measured, box_of, detections_of, leaf, random_scene, sphere

FRUIT = (0.1, -0.05, 0.5, 0.05)
DEPTH = sphere(*FRUIT)
FOUND = detections_of(box_of(np.isfinite(DEPTH)))


def assert_within_5_mm(location, fruit):
    assert np.linalg.norm(np.subtract(location[:3], fruit[:3])) < 0.005
    assert location.diameter == pytest.approx(fruit[3], abs=0.005)


@pytest.mark.parametrize("covered", [0, 0.3, 0.6])
def test_a_fruit_is_placed_through_noise_holes_and_a_leaf(covered):
    random = np.random.RandomState(0)
    for _ in range(6):
        fruit, found, depth = random_scene(random, covered)
        assert_within_5_mm(*locate(found, depth, INTRINSICS), fruit)


def test_exact_depth_gives_the_centre_to_a_millimetre_in_any_unit():
    tenths = np.where(np.isfinite(DEPTH), DEPTH * 1e4, 0).astype(np.uint16)
    for depth, unit in [(DEPTH, None), (np.where(np.isinf(DEPTH), np.nan, DEPTH), None), (tenths, 1e-4)]:
        (location,) = locate(FOUND, depth, INTRINSICS, unit)
        assert json.loads(json.dumps(location)) == pytest.approx(FRUIT, abs=0.001)


def test_a_box_round_the_visible_half_still_gives_the_whole_fruit():
    in_front = leaf(FRUIT, 0.03, 0.45, 0)
    depth = as_measured(np.minimum(DEPTH, in_front), np.random.RandomState(0))
    assert_within_5_mm(*locate(detections_of(box_of(in_front > DEPTH)), depth, INTRINSICS), FRUIT)
    at_edge = (0.255, 0, 0.5, 0.05)
    depth = sphere(*at_edge)
    assert_within_5_mm(*locate(detections_of(box_of(np.isfinite(depth))), depth, INTRINSICS), at_edge)


def test_a_fruit_behind_another_gets_its_own_place():
    nearer = (0.105, -0.04, 0.44, 0.05)
    found = detections_of(*FOUND.boxes, box_of(np.isfinite(sphere(*nearer))))
    depth = as_measured(np.minimum(DEPTH, sphere(*nearer)), np.random.RandomState(0))
    for location, fruit in zip(locate(found, depth, INTRINSICS), (FRUIT, nearer)):
        assert_within_5_mm(location, fruit)


def test_where_it_cannot_tell_the_answer_is_none():
    random, is_fruit = np.random.RandomState(0), np.isfinite(DEPTH)
    hidden = [leaf(FRUIT, 0.03, 2, 0), np.where(is_fruit, 0.4, np.inf), np.full_like(DEPTH, np.inf)]
    depths = [as_measured(each, random) for each in hidden]
    for depth in [*depths, as_measured(DEPTH, random) * ~is_fruit, np.zeros_like(DEPTH)]:
        assert locate(FOUND, depth, INTRINSICS) == [None]
    assert locate(detections_of([440, 170, 443, 173]), DEPTH, INTRINSICS) == [None]
    assert locate(detections_of(), DEPTH, INTRINSICS) == []


@pytest.mark.parametrize(("depth", "message"), [(DEPTH[::2, ::2], "Align"), (np.dstack([DEPTH] * 3), "one channel")])
def test_a_depth_image_that_does_not_fit_is_refused(depth, message):
    with pytest.raises(SourceError, match=message):
        locate(FOUND, depth, INTRINSICS)
