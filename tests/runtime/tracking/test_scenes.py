"""Whole scenes, on other seeds than those that the tracker's constants were chosen on."""

import cv2
import numpy as np
import pytest

from fruitjet.runtime import Detector
from fruitjet.runtime.bundled import STRAWBERRY
from tests.support import scenes
from tests.support.counting import audited, count_frames
from tests.support.row import NAMES, Row, sure_detections, walk


@pytest.mark.parametrize(("seed", "fps"), [(200, 30), (201, 10)])
def test_a_simulated_row_is_counted_within_5_percent(seed, fps):
    row = Row(seed)
    audit = audited(row.views(fps))
    counts, score = [audit.tracker.counts()[name] for name in NAMES], audit.score()
    assert sum(counts) == pytest.approx(row.total, rel=0.05)
    assert counts == pytest.approx(np.bincount(row.class_ids).tolist(), abs=0.05 * row.total)
    assert max(score.split, score.merged + score.missed, score.false) < 0.07 * row.total


def test_a_hand_held_walk_is_counted_within_5_percent():
    row = Row(203, widths=5)
    score = audited(row.exact_views(walk(203, row.length, 10))).score()
    assert max(score.split, score.merged + score.missed) < 0.05 * row.total


def test_an_upright_camera_counts_as_well():
    row = Row(203, widths=4)
    views = (
        view._replace(
            image=cv2.transpose(view.image), detections=sure_detections(view.detections.boxes[:, [1, 0, 3, 2]])
        )
        for view in row.exact_views(walk(203, row.length, 8))
    )
    assert audited(views).score().counted == pytest.approx(row.total, rel=0.05)


def test_the_way_back_counts_another_row_but_not_the_same_one():
    first, second = Row(204, widths=4), Row(205, widths=4)
    other = audited(scenes.up_and_back(first, second, 8)).score(least_sightings=3)
    assert other.merged == other.split == 0
    assert other.counted == other.true > 1.5 * first.total
    same = audited(scenes.up_and_back(first, first, 8)).score(least_sightings=3)
    assert same.counted == same.true


@pytest.mark.parametrize(
    ("step", "degrees", "options"),
    [
        (40, 0, {}),
        (64, 180, {"surface": "plain"}),
        (64, 270, {"scatter": 0.2, "surface": "half"}),
        (60, 35, {"pause": 10}),
        (55, 90, {"surface": "moving"}),
        (64, 0, {"lanes": 1, "pitch": 400, "scatter": 0.3}),
    ],
)
def test_fruit_on_a_conveyor_are_each_counted_once(step, degrees, options):
    score = audited(scenes.belt(206, step, degrees, **options)).score()
    assert score.counted == score.true == 20 * options.get("lanes", 3)
    assert score.split == 0


def test_a_conveyor_that_backs_up_counts_nothing_again():
    views = list(scenes.belt(207, 25, 0, scatter=0.2))
    order = [*range(50), *range(50, 38, -1), *range(38, len(views))]
    assert count_frames([views[n].image for n in order], [views[n].detections for n in order], 30) == pytest.approx(
        60, rel=0.03
    )


@pytest.mark.parametrize(("step", "width"), [(50, 800), (20, 480)])
def test_a_passer_by_changes_no_count(step, width):
    assert audited(scenes.passer_by(208, step, width)).score().counted == 8


def test_the_real_strawberry_rack(shared):
    views = scenes.recorded_tracks(shared / "data" / "tracks" / "rack.txt", 30)
    assert audited(views).score().counted == pytest.approx(140, rel=0.07)


def test_a_real_table_forwards_and_back(shared):
    images, fps = scenes.video_frames(shared / "data" / "tracks" / "tabletop.mp4")
    found = [sure_detections(boxes) for _, boxes in scenes.labelled_frames(shared / "data" / "tracks" / "tabletop.txt")]
    forwards = count_frames(images, found, fps)
    assert count_frames(images + images[-2::-1], found + found[-2::-1], fps) == pytest.approx(forwards, rel=0.08)


@pytest.mark.parametrize(
    ("video", "objects", "strides"), [("data/video/car-detection.mp4", 4, (1, 3)), ("cases/belt40.mp4", 60, (1,))]
)
def test_a_model_counts_what_passes_a_fixed_camera(shared, coco_model, video, objects, strides):
    images, fps = scenes.video_frames(shared / video)
    with Detector(STRAWBERRY if "belt" in video else coco_model) as detector:
        found = [result.detections for result in detector.stream(images)]
    for stride in strides:
        assert count_frames(images[::stride], found[::stride], fps / stride, detector.names) == objects
