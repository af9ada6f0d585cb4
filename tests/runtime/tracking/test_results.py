"""The tracker as `detect` and `serve` use it: with results, through changes of model and restarts."""

import cv2
import numpy as np
import pytest

from fruitjet.core.detections import Detections
from fruitjet.runtime.frames import Frame, Result, StageTimes
from fruitjet.runtime.tracking import Tracker, class_labels, count_objects, distinct
from tests.support.row import Row, one_way
from tests.support.scenes import passer_by, slid, texture

NAMES = ("ripe", "unripe", "stalk")
SCENE = slid(texture(0), (0, 0))
BOXES = np.array([[x, 100 + x / 4, x + 30, 130 + x / 4] for x in range(100, 600, 100)], np.float32)


def result_of(number, image=SCENE, boxes=BOXES, class_ids=0, names=NAMES):
    found = Detections(boxes, np.full(len(boxes), 0.9, np.float32), np.zeros(len(boxes), np.int64) + class_ids)
    return Result(Frame(image, number=number, offset=number / 10), found, names, StageTimes(0, 0, 0))


def show(tracker, frames=5, **scene):
    """Gives what was counted, and what was reclassified."""
    tracked = [tracker.track(result_of(number, **scene)) for number in range(frames)]
    return [seen for each in tracked for seen in each.counted], [seen for each in tracked for seen in each.reclassified]


def restarted(tracker):
    return Tracker(first_id=tracker.next_id, memory=tracker.memory())


def test_each_object_is_reported_once_with_an_id_from_the_first():
    counted, _ = show(Tracker(first_id=10**12), class_ids=np.array([0, 1, 0, 0, 2]))
    assert sorted(seen.track_id for seen in counted) == list(range(10**12, 10**12 + 5))
    labels = ["ripe", "unripe", "ripe", "ripe", "stalk"]
    assert sorted((seen.box, seen.label) for seen in counted) == list(zip(map(tuple, BOXES.tolist()), labels))


@pytest.mark.parametrize(
    ("names", "counts"),
    [
        (("Ripe", "Unripe", "Stalk"), {"Ripe": 3, "Unripe": 2, "Stalk": 0}),
        (("ripe", "green", "stalk"), {"ripe": 3, "unripe": 2, "stalk": 0, "green": 0}),
        (("apple", "pear"), {"ripe": 3, "unripe": 2, "apple": 0, "pear": 0}),
    ],
)
def test_another_model_counts_nothing_again(names, counts):
    tracker, class_ids = Tracker(), np.array([0, 0, 0, 1, 1])
    show(tracker, class_ids=class_ids)
    assert show(tracker, 30, class_ids=class_ids, names=names) == ([], [])
    assert tracker.counts() == counts


def test_classes_are_known_by_name_whatever_their_order():
    tracker = Tracker()
    show(tracker)
    assert show(tracker, 30, class_ids=1, names=("unripe", "ripe")) == ([], [])
    assert tracker.counts() == {"ripe": 5, "unripe": 0}


def test_equal_names_are_one_class():
    tracker, names, class_ids = Tracker(), ("ripe", "Ripe", "stalk"), np.array([0, 1, 1, 2, 0])
    show(tracker, class_ids=class_ids, names=names)
    assert tracker.counts() == {"ripe": 4, "stalk": 1}
    assert class_labels(names) == ["ripe", "ripe", "stalk"]
    assert count_objects(result_of(0, class_ids=class_ids).detections, names) == {"ripe": 4, "stalk": 1}


@pytest.mark.parametrize("fruit", [0, 1, 900])
def test_a_photo_has_a_fruit_of_two_classes_once(fruit):
    corners = np.mgrid[0:30, 0:30].reshape(2, -1).T[:fruit] * 40.0
    boxes = np.hstack([corners, corners + 30]).astype(np.float32)
    found = Detections(np.r_[boxes, boxes + 1], np.repeat([0.8, 0.6], fruit), np.repeat([1, 0], fruit))
    assert sorted(distinct(found).boxes.tolist()) == sorted(boxes.tolist())
    assert count_objects(found, NAMES) == ({"unripe": fruit} if fruit else {})


@pytest.mark.parametrize(
    "change",
    [
        lambda image, boxes: (image, boxes),
        lambda image, boxes: (image // 3, boxes),
        lambda image, boxes: (cv2.resize(image, None, fx=2, fy=2), 2 * boxes),
        lambda image, boxes: (slid(texture(0), (-70, 20)), boxes + np.float32([-70, 20, -70, 20])),
    ],
    ids=["same", "darker", "larger", "nudged"],
)
def test_restarts_before_a_still_scene_count_nothing_again(change):
    tracker, (image, boxes) = Tracker(), change(SCENE, BOXES)
    show(tracker)
    for _ in range(3):
        tracker = restarted(restarted(tracker))  # the first of the two never gets a frame
        show(tracker, image=np.zeros_like(image), boxes=BOXES[:0])  # a camera starts dark
        assert show(tracker, image=image, boxes=boxes) == ([], [])
    assert sorted(tracker.track(result_of(9, image, boxes)).result.detections.track_ids) == [1, 2, 3, 4, 5]


def test_the_memory_of_the_very_frame_that_counted_is_enough():
    tracker = Tracker()
    assert len(show(tracker, 3)[0]) == 5
    assert show(restarted(tracker)) == ([], [])


def test_memory_that_was_saved_behind_a_passer_by_is_as_good():
    tracker, views = Tracker(), list(passer_by(0))
    covered = next(number for number, view in enumerate(views) if not len(view.detections))
    for number, view in enumerate(views[: covered + 2]):
        tracker.track(result_of(number, view.image, view.detections.boxes))
    assert tracker.next_id == 9
    assert show(restarted(tracker), image=views[0].image, boxes=views[0].detections.boxes) == ([], [])


def test_a_restart_before_another_scene_counts_its_fruit_under_new_ids():
    tracker = Tracker()
    show(tracker)
    counted, _ = show(Tracker(memory=tracker.memory()), image=slid(texture(1), (0, 0)))
    assert sorted(seen.track_id for seen in counted) == [6, 7, 8, 9, 10]


def test_a_fruit_from_before_a_restart_can_change_class():
    tracker = Tracker()
    show(tracker, boxes=BOXES[:1])
    tracker = restarted(tracker)
    counted, reclassified = show(tracker, 10, boxes=BOXES[:1], class_ids=1)
    assert (counted, [seen[:2] for seen in reclassified]) == ([], [(1, "unripe")])
    assert not any(tracker.counts().values())


def test_the_memory_is_small_and_damage_to_it_is_survived(caplog):
    tracker, corners = (
        Tracker(),
        np.random.RandomState(0).uniform(0, 20, (50, 2)) + np.mgrid[:10, :5].reshape(2, -1).T * 60,
    )
    show(tracker, boxes=np.hstack([corners, corners + 25]).astype(np.float32))
    memory = tracker.memory()
    assert len(memory) < 5000
    for damaged in (memory[:-9], memory[:50] + b"x" + memory[51:], b"text"):
        assert len(show(Tracker(memory=damaged))[0]) == 5
    assert caplog.text.count("unreadable") == 3


@pytest.mark.parametrize("lost", [0, 3])
def test_frames_can_be_prepared_ahead_even_if_their_results_never_come(lost):
    views = list(Row(0, widths=3).exact_views(one_way(500, 1200, 10)))
    results = [result_of(number, view.image, view.detections.boxes) for number, view in enumerate(views)]
    plain, ahead = Tracker(), Tracker()
    for result in results:
        ahead.prepare(result.frame)
        plain.track(result)
    for result in results[:10] + results[10 + lost :]:
        ahead.track(result)
    assert ahead.counts() == plain.counts()


def test_a_camera_that_moves_too_fast_is_reported_until_it_slows():
    tracker, along = Tracker(), np.cumsum([30] * 10 + [200] + [30] * 10 + [130] * 15 + [30] * 20)
    results = (result_of(number, slid(texture(0), (x, 0)), BOXES[:0]) for number, x in enumerate(along))
    too_fast = [tracker.track(result).result.to_json()["too_fast"] for result in results]
    assert not any(too_fast[:21])
    assert all(too_fast[28:37])
    assert not any(too_fast[-8:])
