import pickle

import cv2
import numpy as np
import pytest

from fruitjet.core.detections import UNTRACKED, Detections
from fruitjet.core.pixels import Pixels, Shape
from fruitjet.runtime.tracking import Tracker, places, track_map
from fruitjet.runtime.tracking.camera import Thumbnail
from fruitjet.runtime.tracking.matching import Boxes
from fruitjet.runtime.tracking.motion import Motion
from fruitjet.runtime.tracking.tracker import MAX_BOXES

WIDTH, HEIGHT = 640, 360
NAMES = ("ripe", "unripe", "stalk")
SCENERY = cv2.resize(np.random.RandomState(0).randint(0, 256, (60, 700, 3), np.uint8), None, fx=6, fy=6)
BLANK = np.zeros_like(SCENERY)


def fruit_at(*corners, size=30):
    corners = np.reshape(corners, (-1, 2))
    return np.hstack([corners, corners + size]).astype(np.float32)


def scattered(count, width=WIDTH - 30):
    random = np.random.RandomState(count)
    return fruit_at(np.c_[np.linspace(0, width, count), random.uniform(0, HEIGHT - 30, count)])


class Camera:
    """Shows a tracker a strip of scenery, with a perfect detector."""

    def __init__(self, scenery=SCENERY, fps=10):
        self.tracker, self.scenery, self.fps, self.seconds = Tracker(NAMES), scenery, fps, 0.0

    def show(self, fruit, along=0, frames=1, class_ids=0, score=0.9, zoom=1):
        """Gives the last frame's track ids."""
        image = cv2.resize(self.scenery[:, along : along + WIDTH], None, fx=zoom, fy=zoom)
        boxes = np.clip(fruit - (along, 0, along, 0), 0, (WIDTH, HEIGHT) * 2).astype(np.float32) * zoom
        found = Detections(boxes, np.full(len(boxes), score, np.float32), np.zeros(len(boxes), np.int64) + class_ids)
        found = found[(boxes[:, 2:] - boxes[:, :2] > 8 * zoom).all(axis=1)]
        for _ in range(frames):
            self.seconds += 1 / self.fps
            tracked = self.tracker.update(found, image, self.seconds)
            assert np.array_equal(tracked.boxes, found.boxes)
        return tracked.track_ids.tolist()

    @property
    def total(self):
        return sum(self.tracker.counts().values())


@pytest.mark.parametrize("fps", [0.2, 10, 60])
def test_a_clear_fruit_is_counted_once_at_any_frame_rate(fps):
    camera, fruit = Camera(fps=fps), fruit_at(100, 100)
    assert camera.show(fruit, frames=2) == [UNTRACKED]
    assert camera.tracker.counts() == {"ripe": 0, "unripe": 0, "stalk": 0}
    assert camera.show(fruit, frames=30) == [1]
    assert camera.tracker.counts() == {"ripe": 1, "unripe": 0, "stalk": 0}


def test_false_alarms_that_recur_in_one_place_never_add_up():
    camera = Camera()
    for _ in range(10):
        camera.show(fruit_at(100, 100), frames=2, score=0.4)
        camera.show(fruit_at(), frames=15)
    assert camera.total == 0


def test_false_alarms_do_not_drag_a_hidden_fruit_from_its_place():
    camera, fruit = Camera(), fruit_at(100, 100)
    camera.show(fruit, frames=5)
    for left in range(115, 300, 15):
        camera.show(fruit_at(), frames=10)
        camera.show(fruit_at(left, 100), score=0.4)
    assert camera.show(fruit, frames=5) == [1]


def test_the_class_follows_the_vote():
    camera, fruit = Camera(), fruit_at(100, 100)
    camera.show(fruit, frames=5, class_ids=0)
    camera.show(fruit, frames=3, class_ids=1)
    assert camera.tracker.counts() == {"ripe": 1, "unripe": 0, "stalk": 0}
    camera.show(fruit, frames=3, class_ids=1)
    assert camera.tracker.counts() == {"ripe": 0, "unripe": 1, "stalk": 0}


def test_a_fruit_boxed_as_two_classes_is_one_fruit():
    camera = Camera()
    assert camera.show(fruit_at((100, 100), (101, 102)), frames=10, class_ids=np.array([1, 0])) == [1, UNTRACKED]
    assert camera.tracker.counts() == {"ripe": 0, "unripe": 1, "stalk": 0}


def test_a_fruit_keeps_its_id_while_hidden_from_a_moving_camera():
    camera, fruit = Camera(), fruit_at(550, 100)
    for along in range(0, 500, 25):
        track_ids = camera.show(fruit_at() if 100 < along < 400 else fruit, along)
    assert (track_ids, camera.total) == ([1], 1)


def test_fruit_are_known_again_on_the_way_back_over_a_bare_stretch():
    camera, fruit = Camera(), scattered(6)
    before = camera.show(fruit, frames=5)
    for along in [*range(0, 2500, 37), *range(2500, -1, -25)]:
        after = camera.show(fruit, along)
    assert (after, camera.total) == (before, 6)


@pytest.mark.parametrize("scenery", [SCENERY, BLANK], ids=["textured", "blank"])
def test_dropped_frames_lose_no_fruit(scenery):
    camera, fruit = Camera(scenery), scattered(60, width=2000)
    for along in [0, 0, *range(0, 500, 20), *range(720, 1400, 20), 1400, 1400, 1400, 1400]:
        camera.show(fruit, along)
    assert camera.total == 60


@pytest.mark.parametrize(("gap_s", "zoom"), [(600, 1), (86400, 2), (5, 0.5), (-100, 1)])
def test_the_same_scene_after_an_outage_is_not_counted_again(gap_s, zoom):
    camera, fruit = Camera(), scattered(3)
    before = camera.show(fruit, frames=5)
    camera.seconds += gap_s
    assert camera.show(fruit, frames=5, zoom=zoom) == before
    assert camera.total == 3


@pytest.mark.parametrize("swing", [5, 15])
def test_fruit_that_swing_and_hide_before_a_fixed_camera_are_counted_once(swing):
    camera, fruit, random = (
        Camera(),
        scattered(8, width=500) + 40 * np.array([1, 0, 1, 0]),
        np.random.RandomState(swing),
    )
    phases, showing = random.uniform(0, 6, (8, 1)), np.ones(8, bool)
    for _ in range(1500):
        swung = fruit + swing * np.sin(4 * camera.seconds + phases) * (1, 0, 1, 0)
        camera.show(swung[showing] + random.normal(0, 1.5, (showing.sum(), 4)))
        showing ^= random.rand(8) < 0.04
    assert camera.total == 8


@pytest.mark.parametrize("step", [2, 12, 30])
def test_things_that_pass_a_fixed_camera_both_ways_are_each_counted(step):
    camera = Camera()
    for direction in (1, -1, 1):
        for left in range(-60, WIDTH, step)[::direction]:
            camera.show(fruit_at((left, 150), size=60))
        camera.show(fruit_at(), frames=30)
    assert camera.total == 3


def test_fruit_on_a_belt_are_each_counted():
    camera, fruit = Camera(), scattered(40, width=3000)
    for moved in range(-WIDTH, 3100, 12):
        camera.show(fruit - (moved, 0, moved, 0))
    assert camera.total == 40


def test_memory_stays_flat_and_counting_goes_on_along_an_endless_row(monkeypatch):
    monkeypatch.setattr(places, "CAPACITY", 10)
    camera, sizes = Camera(fps=5), []
    grid = fruit_at(np.mgrid[10:630:30, 5:345:60].reshape(2, -1).T, size=12)
    for along in range(0, 4800, 30):  # the grid looks the same after each step, so only the scenery shows the movement
        camera.scenery = np.roll(SCENERY[:, :1200], -along, axis=1)
        camera.show(grid)
        sizes.append(len(pickle.dumps(camera.tracker)))
    assert camera.total == 6 * (21 + 160 - 5)  # the first and last columns were seen too few times
    assert max(sizes[-40:]) <= 1.01 * max(sizes[-80:-40])


def test_the_objects_hidden_longest_make_way_before_a_fixed_camera(monkeypatch):
    monkeypatch.setattr(track_map, "CAPACITY", 3)
    camera = Camera()
    assert [camera.show(fruit_at(left, 100), frames=4) for left in (0, 150, 300, 450, 150, 0)] == [
        [1],
        [2],
        [3],
        [4],
        [2],
        [5],
    ]


def test_boxes_past_the_limit_stay_untracked():
    corners = np.mgrid[0:WIDTH:12, 0:HEIGHT:12].reshape(2, -1).T
    camera = Camera()
    track_ids = camera.show(fruit_at(corners[corners[:, 0] < 630], size=10), frames=5)
    assert sorted(track_ids[:MAX_BOXES]) == list(range(1, MAX_BOXES + 1))
    assert set(track_ids[MAX_BOXES:]) == {UNTRACKED}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(5))
def test_ids_and_counts_agree_whatever_the_input(seed):
    random, tracker, given = np.random.RandomState(seed), Tracker(NAMES), set()
    for number in range(100):
        if number == 0 or random.rand() < 0.2:
            height, width = random.choice([1, 7, 90], 2)
            image = random.randint(0, 256, (height, width, 3), np.uint8)
        count = random.choice([0, 1, 30])
        boxes = np.sort(random.randint(0, 5, (count, 2, 2)), axis=1).reshape(-1, 4) / 4 * (width, height, width, height)
        found = Detections(
            boxes.astype(np.float32), random.rand(count).astype(np.float32), random.randint(3, size=count)
        )
        track_ids = tracker.update(found, image, random.choice([0, 0.1, 1e9])).track_ids
        tracked = track_ids[track_ids != UNTRACKED].tolist()
        assert len(set(tracked)) == len(tracked)
        given.update(tracked)
        assert min(tracker.counts().values()) >= 0
        assert sum(tracker.counts().values()) == len(given)
    assert given


def zoom_on(tracker_map, turn, frames):
    """Drives along the line of sight, past nothing. The motion is given, since so many pictures would be slow."""
    picture, nothing = Thumbnail.of(Pixels.of(SCENERY[:, -WIDTH:])), Boxes.of(fruit_at(), Shape(HEIGHT, WIDTH))
    for _ in range(frames):
        tracker_map.advance(picture, Motion(turn, 0j), nothing, 0.1)
        tracker_map.renew(picture, tracker_map.tracks[:0], nothing, 100)
        tracker_map.snapshot()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("turn", [0.2, 5])
def test_a_long_drive_along_the_line_of_sight_leaves_no_tracks_and_counting_goes_on(turn):
    camera = Camera()
    camera.show(scattered(6), frames=8)
    zoom_on(camera.tracker._map, complex(turn), frames=500)
    assert len(camera.tracker._map.tracks) == 0
    camera.show(scattered(4), frames=8)
    assert camera.total == 10
