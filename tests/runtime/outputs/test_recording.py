import json
import logging
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.drawing import Style
from fruitjet.runtime.outputs import recording
from fruitjet.runtime.outputs.growing_files import LineFile, VideoFile
from fruitjet.runtime.outputs.recording import Recorder
from fruitjet.runtime.outputs.segments import list_recordings
from tests.support.cameras import wait_for
from tests.support.disks import small_disk
from tests.support.media import flat, noise, read_video, result_for, timed_pictures

CAP = 1_000_000


class Camera:
    """Feeds a recorder faster than real time, but no faster than it writes."""

    def __init__(self, recorder):
        self.recorder, self.started, self.number = recorder, time.monotonic(), 0

    def shoot(self, seconds, image, source_index=0, boxes=()):
        self.recorder.add(source_index, result_for(image, boxes, number=self.number, captured=self.started + seconds))
        self.number += 1
        self.recorder._jobs.join()

    def shoot_noise(self):
        self.shoot(self.number / 10, noise(self.number))


@contextmanager
def filming(folder, max_bytes=10**9):
    recorder = Recorder(folder, max_bytes, Style())
    recorder.start()
    try:
        yield Camera(recorder)
    finally:
        recorder.stop()
        recorder.join(60)


def store(folder, number, suffix, size):
    """A file as this release or the last one names it."""
    path = folder / f"fruitjet-{number:06}-source0-20990101T000000Z{suffix}"
    with path.open("wb") as file:
        file.truncate(size)
    return path


def lines_in(folder, pattern="*"):
    paths = sorted(folder.glob(f"fruitjet-{pattern}.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def bytes_in(folder):
    while True:
        try:
            return sum(path.stat().st_size for path in folder.glob("fruitjet-*"))
        except FileNotFoundError:
            continue


def test_each_source_s_detections_are_kept_with_the_time_of_capture(tmp_path):
    with filming(tmp_path / "new") as camera:
        before = datetime.fromtimestamp(time.time() - 3602, timezone.utc).isoformat()
        camera.shoot(-3600, flat(0), 1, [[1, 2, 30, 40]])
        camera.shoot(-3600, flat(0), 0)
        after = datetime.fromtimestamp(time.time() - 3598, timezone.utc).isoformat()
    (line,) = lines_in(tmp_path / "new", "*-source1-*")
    assert before < line["time"] < after
    assert line["captured_at"] == pytest.approx(time.time() - 3600, abs=60)
    assert line["detections"] == [{"box": [1, 2, 30, 40], "score": 0.9, "class_id": 0, "label": "ripe"}]
    assert [line["frame"] for line in lines_in(tmp_path / "new", "*-source0-*")] == [1]


@pytest.mark.parametrize("fps", [2, 7, 30])
def test_video_plays_at_true_speed_through_a_change_of_size(fps, tmp_path):
    with filming(tmp_path) as camera:
        for number in range(4 * fps + 1):
            camera.shoot(number / fps, flat(50) if number < 2 * fps else flat(200, 91, 75))
    (video,) = tmp_path.glob("*.mp4")
    shown = timed_pictures(video)
    assert shown[-1][0] == pytest.approx(4, abs=0.11)
    assert next(at for at, picture in shown if picture[24, 32, 1] > 125) == pytest.approx(2, abs=0.11)
    assert len(lines_in(tmp_path)) == 4 * fps + 1


def test_a_segment_lasts_a_minute_or_until_its_camera_is_lost(tmp_path, monkeypatch):
    with filming(tmp_path) as camera:
        for seconds in range(0, 130, 4):  # ahead of the clock, so that the camera is never silent meanwhile
            camera.shoot(seconds + 0.001 * (seconds // 60), flat(0))
        assert camera.recorder._open
        monkeypatch.setattr(recording, "time", SimpleNamespace(monotonic=lambda: camera.started + 134))
        wait_for(lambda: not camera.recorder._open)
    assert [len(each.detections.read_text().splitlines()) for each in list_recordings(tmp_path)] == [3, 15, 15]


def test_the_cap_holds_at_every_moment_at_the_cost_of_video_alone(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    with filming(tmp_path, CAP) as camera:
        for _ in range(200):
            camera.shoot_noise()
            assert bytes_in(tmp_path) <= CAP
    assert bytes_in(tmp_path) > CAP / 2
    assert [line["frame"] for line in lines_in(tmp_path)] == list(range(200))
    deleted = [each for each in list_recordings(tmp_path) if each.video is None]
    assert [each.number for each in deleted] == list(range(len(deleted), 0, -1))
    assert caplog.text.count("Deleted") == len(deleted) > 0


def test_detections_go_last_and_other_files_never_even_after_a_boot_in_the_past(tmp_path):
    for number, suffix, size in [(7, ".jsonl", 400_000), (7, ".unfinished.mp4", 100_000), (9, ".mp4", 100_000)]:
        store(tmp_path, number, suffix, size)
    kept = {store(tmp_path, 8, ".jsonl", 400_000), store(tmp_path, 1, "-best.mp4", 5 * CAP)}
    with filming(tmp_path, CAP) as camera:
        camera.shoot(0, flat(0))
    assert {path for path in tmp_path.iterdir() if "-000010-" not in path.name} == kept
    assert len(lines_in(tmp_path, "000010-*")) == 1


def test_the_last_release_s_recordings_are_listed_and_kept(tmp_path):
    files = [store(tmp_path, *each, 10) for each in [(1, ".mp4"), (1, ".jsonl"), (2, ".jsonl"), (2, ".unfinished.mp4")]]
    with filming(tmp_path) as camera:
        camera.shoot(0, flat(0))
    started = "2099-01-01T00:00:00+00:00"
    assert list_recordings(tmp_path)[1:] == [(2, 0, started, None, files[2]), (1, 0, started, files[0], files[1])]
    assert all(path.exists() for path in files)


def test_a_folder_far_above_the_cap_is_refused_at_the_start_or_when_it_is_mounted(tmp_path):
    with filming(tmp_path, 2 * 10**9) as camera:
        files = [store(tmp_path, number, ".mp4", 10**8) for number in range(60)]
        camera.shoot(0, flat(0))
    assert "--record-cap 7" in camera.recorder.problem
    with pytest.raises(FruitjetError, match=r"holds 6 GB.*--record-cap 7"):
        Recorder(tmp_path, 2 * 10**9, Style())
    assert sorted(tmp_path.iterdir()) == files


def test_clearing_the_folder_loses_nothing_that_follows(tmp_path):
    with filming(tmp_path / "day") as camera:
        camera.shoot(0, flat(0))
        shutil.rmtree(str(tmp_path / "day"))
        for number in (1, 2, 3):
            camera.shoot(number / 10, flat(0))
    assert [line["frame"] for line in lines_in(tmp_path / "day")] == [1, 2, 3]
    assert len(read_video(list_recordings(tmp_path / "day")[0].video)[0]) == 3


def test_video_gives_way_to_crowded_detections_so_that_an_hour_takes_under_500_mb(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_SEGMENT_S", 8)
    boxes = [[number, 10.5, number + 0.5, 20.5] for number in range(120)]  # as many a second as 40 at 30 FPS
    with filming(tmp_path) as camera:
        for number in range(160):
            camera.shoot(number / 10, noise(number, 120, 160), boxes=boxes)
    second, first = (each.video.stat().st_size + each.detections.stat().st_size for each in list_recordings(tmp_path))
    assert second * 3600 / 8 < 500e6 < first * 3600 / 8


def test_a_slow_encoder_costs_pictures_but_no_detections(tmp_path, monkeypatch):
    pictures, released = [], threading.Event()
    monkeypatch.setattr(VideoFile, "write", lambda *_: pictures.append(released.wait(60)))
    with filming(tmp_path) as camera:
        for number in range(500):
            camera.recorder.add(0, result_for(flat(0), number=number))
        released.set()
        camera.recorder._jobs.join()
    assert [line["frame"] for line in lines_in(tmp_path)] == list(range(500))
    assert 0 < len(pictures) < 20


def test_a_disk_that_hangs_holds_up_neither_detection_nor_the_exit(tmp_path, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(LineFile, "write", lambda *_: released.wait(60))
    with filming(tmp_path) as camera:
        for _ in range(2100):
            camera.recorder.add(0, result_for(flat(0)))
        camera.recorder.stop()
        camera.recorder.join(0.01)
        assert "does not keep up" in camera.recorder.problem
        released.set()


def test_a_full_disk_is_reported_and_recording_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_RETRY_S", 0.01)
    with small_disk(tmp_path):
        (tmp_path / "other").write_bytes(bytes(5_100_000))
        with filming(tmp_path) as camera:
            wait_for(lambda: camera.shoot_noise() or camera.recorder.problem)
            assert "disk is full" in camera.recorder.problem
            (tmp_path / "other").unlink()
            wait_for(lambda: camera.shoot_noise() or camera.recorder.problem is None)
        _, first = list_recordings(tmp_path)
        assert len(read_video(first.video)[0]) == len(first.detections.read_text().splitlines()) > 5


def test_failed_writes_leave_whole_lines(tmp_path):
    script = """
import resource, sys
from pathlib import Path
from tests.runtime.outputs.test_recording import filming, flat
with filming(Path(sys.argv[1])) as camera:
    camera.shoot(0, flat(0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    while not camera.recorder.problem:
        camera.shoot(0, flat(0))
"""
    subprocess.run([sys.executable, "-B", "-c", script, str(tmp_path)], stderr=subprocess.PIPE, check=True, timeout=120)
    frames = [line["frame"] for line in lines_in(tmp_path)]
    assert frames == list(range(len(frames)))
    assert 800 < list_recordings(tmp_path)[0].detections.stat().st_size <= 1000


def test_a_folder_that_cannot_be_made_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with filming(tmp_path / "file" / "folder") as camera:
        camera.shoot(0, flat(0))
    assert "Not a directory" in camera.recorder.problem
