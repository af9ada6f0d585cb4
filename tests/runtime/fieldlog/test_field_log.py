import itertools
import random
import shutil
import time
from collections import Counter

import cv2
import pytest

from fruitjet.core.detections import Detections
from fruitjet.runtime.fieldlog import tables
from fruitjet.runtime.fieldlog.database import FILE_NAME
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.frames import Frame, Result, StageTimes
from fruitjet.runtime.tracking import Tracker
from tests.runtime.fieldlog.scenes import BOXES, CAMERA, IMAGE, NAMES, counts, fruit, open_log, show

FIVE_RIPE = [0] * 5


@pytest.fixture
def video(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "row.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 30, (320, 180))
    writer.write(IMAGE)
    writer.release()
    return str(tmp_path / "row.avi")


def test_a_fruit_is_recorded_with_its_row_class_score_and_box(tmp_path):
    with open_log(tmp_path) as log:
        ids = show(log, [0, 1])
    ((origin, found),) = FieldLog(tmp_path, "").fruit()
    assert origin == ("cart", CAMERA, 1, "Row 1")
    assert {one[:7] for one in found} == {(ids[0], "ripe", 0.9, *BOXES[0]), (ids[1], "unripe", 0.9, *BOXES[1])}
    assert {one[-3:] for one in found} == {(None, None, None)}


def test_a_restart_before_a_still_scene_counts_nothing_again(tmp_path):
    for _ in range(3):
        with open_log(tmp_path) as log:
            assert sorted(show(log, FIVE_RIPE)) == [1, 2, 3, 4, 5]
            assert counts(log) == [{"ripe": 5}]
        with open_log(tmp_path):
            pass  # the camera was off for this run


def test_after_a_power_cut_the_unsaved_fruit_count_once_under_new_ids(tmp_path):
    with open_log(tmp_path / "before") as log:
        show(log, FIVE_RIPE)
        log.save()
        recorded = show(log, [*FIVE_RIPE, 1, 1])
        shutil.copytree(tmp_path / "before", tmp_path / "after")
    with open_log(tmp_path / "after") as log:
        assert counts(log) == [{"ripe": 5}]
        ids = show(log, [*FIVE_RIPE, 1, 1])
        assert counts(log) == [{"ripe": 5, "unripe": 2}]
    assert ids[:5] == recorded[:5]
    assert min(ids[5:]) > max(recorded)


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        (f"{CAMERA}?channel=1", f"{CAMERA}?channel=2", False),
        ("usb:0", "/dev/video0", True),
        ("rtsp://admin:old@camera.test/a", "rtsp://admin:new@camera.test/a", True),
        (("usb:0", "left"), (CAMERA, "left"), True),
        (("usb:0", "left"), ("usb:0", "right"), False),
    ],
)
def test_a_source_is_known_by_its_name_or_whole_address(tmp_path, first, second, is_same):
    with open_log(tmp_path, first) as log:
        show(log, FIVE_RIPE)
    with open_log(tmp_path, second) as log:
        assert counts(log) == ([{"ripe": 5}] if is_same else [{}, {"ripe": 5}])


def test_look_alike_cameras_keep_their_counts_in_any_order_and_their_secrets(tmp_path):
    one, two = (f"{CAMERA}?channel={number}&pass=hunter2" for number in (1, 2))
    with open_log(tmp_path, one, two) as log:
        show(log, [0], source=0)
        show(log, [0, 0], source=1)
    with open_log(tmp_path, two, one) as log:
        log.next_row([log.sources[0]], None)
        assert [source.counting.counts() for source in log.sources] == [{}, {"ripe": 1}]
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir())


def test_two_services_share_a_folder_even_on_one_camera(tmp_path):
    with open_log(tmp_path) as first, open_log(tmp_path) as second, open_log(tmp_path, "usb:0") as third:
        for count, log in enumerate((first, second, third), 1):
            show(log, [0] * count)
            log.save()
        second.next_row(second.sources, "next")
        assert counts(first) == counts(third) == [{}, {"ripe": 3}, {"ripe": 2}, {"ripe": 1}]
        assert [row.ended is None for row in first.rows()] == [True, True, False, True]


@pytest.mark.parametrize("names", [("Ripe", "unripe", "peduncle"), ("ripe", "green", "stalk"), ("berry", "unripe")])
def test_a_switch_of_model_counts_the_fruit_in_view_once(tmp_path, names):
    with open_log(tmp_path) as log:
        show(log, FIVE_RIPE)
        for _ in range(3):
            show(log, FIVE_RIPE, names=names)
        log.save()
        assert list(counts(log)[0].values()) == [5]


def test_equal_names_are_one_class(tmp_path):
    with open_log(tmp_path) as log:
        show(log, [0, 0, 1, 1, 1, 2], names=("ripe", "ripe", "peduncle"))
        assert counts(log) == [{"ripe": 5, "peduncle": 1}]


def test_a_fruit_moves_to_the_class_that_wins_its_vote_even_after_a_restart(tmp_path):
    with open_log(tmp_path) as log:
        show(log, [0, 0])
    with open_log(tmp_path) as log:
        for _ in range(3):
            show(log, [0, 1])
    assert counts(log) == [{"ripe": 1, "unripe": 1}]
    assert [one.label for one in sorted(fruit(log), key=lambda one: one.left)] == ["ripe", "unripe"]


def test_a_video_shows_its_last_complete_pass_and_is_never_saved(tmp_path, video):
    with open_log(tmp_path / "state", video) as log:
        seen = []
        for count in (5, 5, 2, 2):
            show(log, [0] * count, numbers=range(12))
            seen.append(counts(log)[0]["ripe"])
            log.save()
        assert seen == [5, 5, 5, 2]
        assert [one.track_id for one in fruit(log)] == [11, 12]
    assert not (tmp_path / "state").exists()


def test_a_pass_of_a_video_comes_with_each_fruit_under_its_last_class(video):
    with open_log(None, video) as log:
        for class_ids, numbers in (([0], range(12)), ([0], range(12)), ([1], range(12, 48)), ([], [0])):
            show(log, class_ids, numbers=numbers)
        assert counts(log) == [{"unripe": 1}]


def test_frames_that_are_in_the_engine_when_a_row_starts_reach_the_new_tracker_in_order(monkeypatch):
    prepared, prepare = [], Tracker.prepare
    monkeypatch.setattr(Tracker, "prepare", lambda self, frame: (prepared.append(frame.number), prepare(self, frame)))
    frames = [Frame(IMAGE, number=number) for number in range(6)]
    with open_log(None) as log:
        counting = log.sources[0].counting
        counting.prepare(frames[0])
        for frame, following in zip(frames, frames[1:]):
            if frame.number == 2:
                log.next_row(log.sources, None)
            counting.prepare(following)
            counting.track(Result(frame, Detections.empty(), NAMES, StageTimes(0, 0, 0)))
    assert prepared == [0, 1, 2, 2, 3, 4, 5]


def test_kept_and_temporary_rows_change_together_under_one_name(tmp_path, video):
    with open_log(tmp_path, CAMERA, video) as log:
        assert [row.name for row in log.next_row(log.sources, None)] == ["Row 2"] * 2
        assert len({row.id for row in log.rows()}) == 4
    assert [row.source for row in FieldLog(tmp_path, "").rows()] == [CAMERA] * 2


def test_a_run_that_will_not_be_resumed_ends_its_row_and_opens_no_other():
    with open_log(None) as log:
        show(log, FIVE_RIPE)
        log.close_rows()
    (row,) = log.rows()
    assert (row.counts, bool(row.ended)) == ({"ripe": 5}, True)
    assert log.sources[0].events(0, 99)[-1].data == row.to_json()


def test_a_row_records_its_settings_and_totals_the_classes_that_it_showed(tmp_path):
    first = {"model": "a", "model_hash": "1f", "conf": 0.25, "classes": list(NAMES), "hidden": []}
    change = {"classes": ["ripe", "unripe"], "hidden": ["peduncle"]}
    log = open_log(tmp_path)
    log.note_settings(first)
    with log:
        show(log, [0, 0, 2])
        log.note_settings({**first, **change})
        log.next_row(log.sources, "north")
        log.note_settings(first)
    newer, older = (row.to_json() for row in log.rows())
    assert (older["counts"], older["total"], older["model"]) == ({"ripe": 2, "unripe": 0, "peduncle": 1}, 2, "1f")
    assert [{**entry, "time": 0} for entry in older["settings"]] == [{**first, "time": 0}, {**change, "time": 0}]
    assert (newer["name"], newer["ended"], newer["hidden"]) == ("north", None, [])


def test_order_does_not_follow_the_wall_clock(tmp_path, monkeypatch):
    clock = itertools.count(2e9, -1e4)
    monkeypatch.setattr(time, "time", lambda: next(clock))
    with open_log(tmp_path) as log:
        for name in "abc":
            log.next_row(log.sources, name)
        assert [row.name for row in log.rows()] == ["c", "b", "a", "Row 1"]
        assert [event.data["name"] for event in log.sources[0].events(0, 99)] == ["Row 1", "Row 1", *"aabbc"]


def test_a_reader_goes_on_from_its_bookmark_after_a_restart(tmp_path):
    with open_log(tmp_path, CAMERA, "usb:0") as log:
        show(log, [0, 0, 0])
        show(log, [1], source=1)
        log.save()
        source = log.sources[0]
        events = source.events(source.bookmark("mqtt"), 2)
        assert [event.kind for event in events] == ["rows", "fruit"]
        source.set_bookmark("mqtt", events[-1].id)
    with open_log(tmp_path) as log:
        log.rename(log.row(1), "north")
        (source,) = log.sources
        rest = source.events(source.bookmark("mqtt"), 99)
        assert [event.data.get("label") or event.data["name"] for event in rest] == ["ripe", "ripe", "north"]
        assert source.events(source.bookmark("a new reader"), 99) == rest[-1:]


def test_a_scene_with_nothing_new_is_seldom_written(tmp_path, monkeypatch):
    now, versions = time.monotonic(), set()
    with open_log(tmp_path) as log:
        show(log, FIVE_RIPE)
        for step in range(400):  # ten minutes of batches
            monkeypatch.setattr(time, "monotonic", lambda step=step: now + 1.5 * step)
            show(log, FIVE_RIPE, numbers=[1000 + step])
            log.save()
            versions.add((tmp_path / FILE_NAME).read_bytes()[24:28])  # SQLite's count of changes
    assert 3 < len(versions) < 12


@pytest.mark.parametrize("seed", range(3))
def test_rows_counts_and_fruit_agree_after_any_sequence(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(tables, "PAGE", 3)
    choices, expected = random.Random(seed), [[]]  # the class ids in each row, oldest first
    for _ in range(4):
        with open_log(tmp_path) as log:
            for action in choices.choices(["count", "count", "save", "next"], k=6):
                if action == "count":
                    expected[-1] = (expected[-1] + choices.choices(range(3), k=2))[: len(BOXES)]
                    show(log, expected[-1])
                elif action == "next":
                    log.next_row(log.sources, None)
                    expected.append([])
                else:
                    log.save()
                assert counts(log)[::-1] == [Counter(NAMES[index] for index in row) for row in expected]
                found = fruit(log)
                assert Counter(one.label for one in found) == sum(map(Counter, counts(log)), Counter())
                assert len({one.track_id for one in found}) == len(found)
