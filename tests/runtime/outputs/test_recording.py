import json
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from datetime import datetime, timezone

import numpy as np
import pytest

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.outputs import recording, segments
from fruitjet.runtime.outputs.recording import MIN_BYTES, Recorder
from tests.support.cameras import wait_for
from tests.support.disks import small_disk
from tests.support.media import read_video, result_for

NOISE = np.random.RandomState(0).randint(0, 256, (8, 240, 320, 3), np.uint8)


def flat(level, height=48, width=64):
    return np.full((height, width, 3), level, np.uint8)


class Camera:
    """Feeds a recorder faster than real time, but no faster than it writes."""

    def __init__(self, recorder):
        self.recorder, self.started, self.number = recorder, time.monotonic(), 0

    def shoot(self, seconds, image, source_index=0, boxes=()):
        self.recorder.add(source_index, result_for(image, boxes, number=self.number, captured=self.started + seconds))
        self.number += 1
        while not self.recorder._queue.empty():
            time.sleep(0.001)

    def shoot_noise(self):
        self.shoot(self.number / 10, NOISE[self.number % len(NOISE)])


@contextmanager
def filming(folder, max_bytes=10**9):
    with closing(Recorder(folder, max_bytes)) as recorder:
        recorder.start()
        yield Camera(recorder)
    wait_for(lambda: not recorder._thread.is_alive())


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
    assert line["detections"] == [{"box": [1, 2, 30, 40], "score": 0.9, "class_id": 0, "label": "ripe"}]
    assert [line["frame"] for line in lines_in(tmp_path / "new", "*-source0-*")] == [1]


@pytest.mark.parametrize("fps", [2, 7, 30])
def test_video_plays_at_true_speed_through_a_change_of_size(fps, tmp_path):
    with filming(tmp_path) as camera:
        for number in range(4 * fps + 1):
            camera.shoot(number / fps, flat(50) if number < 2 * fps else flat(200, 91, 75))
    (video,) = tmp_path.glob("*.mp4")
    pictures, rate = read_video(video)
    bright = [picture[24, 32, 1] > 125 for picture in pictures]
    assert len(pictures) / rate == pytest.approx(4, abs=0.11)
    assert bright.index(True) / rate == pytest.approx(2, abs=0.11)
    assert len(lines_in(tmp_path)) == 4 * fps + 1


def test_a_power_cut_can_only_cost_the_open_segment(tmp_path):
    with filming(tmp_path) as camera:
        for seconds in range(0, 126, 2):
            camera.shoot(seconds + 0.001 * (seconds // 60), flat(seconds))
        wait_for(lambda: len(lines_in(tmp_path)) == 63)  # with the recorder still running
        finished = sorted(tmp_path.glob("*Z.mp4"))
        assert [len(read_video(video)[0]) for video in finished] == [581, 581]


def test_a_lost_camera_s_segment_is_finished_without_waiting_for_it(tmp_path):
    with filming(tmp_path) as camera:
        camera.shoot(-10, flat(0))
        wait_for(lambda: list(tmp_path.glob("*Z.mp4")))
        camera.shoot(100, flat(0))
    assert len(list(tmp_path.glob("*.jsonl"))) == 2


def test_the_cap_holds_at_every_moment_and_the_newest_is_kept(tmp_path):
    with filming(tmp_path, MIN_BYTES) as camera:
        for _ in range(160):
            camera.shoot_noise()
            assert bytes_in(tmp_path) <= MIN_BYTES
    frames = [line["frame"] for line in lines_in(tmp_path)]
    assert frames == list(range(frames[0], 160))
    assert frames[0] > 0
    assert MIN_BYTES / 2 < bytes_in(tmp_path) <= MIN_BYTES


def test_only_its_own_oldest_files_go_even_after_a_boot_in_the_past(tmp_path):
    oldest = [
        "fruitjet-000007-source0-20990101T000000Z.jsonl",
        "fruitjet-000007-source0-20990101T000000Z.unfinished.mp4",
    ]
    kept = ["fruitjet-000008-source0-19700101T000000Z.mp4", "fruitjet-000001-best.mp4", "holiday.mp4"]
    for name in kept + oldest:
        (tmp_path / name).write_bytes(bytes(2_000_000))
    with filming(tmp_path, MIN_BYTES) as camera:
        camera.shoot(0, flat(0))
    assert {path.name for path in tmp_path.iterdir() if "-000009-" not in path.name} == set(kept)
    assert len(lines_in(tmp_path, "000009-*")) == 1


def test_a_slow_encoder_costs_pictures_but_no_detections(tmp_path, monkeypatch):
    pictures, released = [], threading.Event()
    monkeypatch.setattr(segments.Segment, "write_picture", lambda _, result: pictures.append(released.wait(60)))
    with filming(tmp_path) as camera:
        for number in range(500):
            camera.recorder.add(0, result_for(flat(0), number=number))
        released.set()
        wait_for(camera.recorder._queue.empty)
    assert [line["frame"] for line in lines_in(tmp_path)] == list(range(500))
    assert 0 < len(pictures) < 20


def test_a_disk_that_hangs_holds_up_neither_detection_nor_the_exit(tmp_path, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(segments.Segment, "write_line", lambda *_: released.wait(60))
    with filming(tmp_path) as camera:
        for _ in range(3000):
            camera.recorder.add(0, result_for(flat(0)))
        camera.recorder.close()
        assert camera.recorder._thread.is_alive()
        assert "does not keep up" in camera.recorder.problem
        released.set()


def test_a_full_disk_is_reported_and_recording_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_RETRY_S", 0.01)
    with small_disk(tmp_path):
        (tmp_path / "other").write_bytes(bytes(4_000_000))
        with filming(tmp_path) as camera:
            wait_for(lambda: camera.shoot_noise() or camera.recorder.problem)
            assert "disk is full" in camera.recorder.problem
            wait_for(lambda: list(tmp_path.glob("*Z.mp4")))
            (tmp_path / "other").unlink()
            wait_for(lambda: camera.shoot_noise() or camera.recorder.problem is None)
        first, _ = sorted(tmp_path.glob("*.jsonl"))
        assert len(read_video(first.with_suffix(".mp4"))[0]) == len(first.read_text().splitlines()) > 5


def test_failed_writes_leave_whole_lines_and_no_broken_video(tmp_path):
    script = """
import resource, sys
from pathlib import Path
from tests.runtime.test_recording import NOISE, filming
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
with filming(Path(sys.argv[1])) as camera:
    while not camera.recorder.problem:
        camera.shoot_noise()
"""
    subprocess.run([sys.executable, "-B", "-c", script, str(tmp_path)], stderr=subprocess.PIPE, check=True, timeout=120)
    assert [path.suffix for path in tmp_path.iterdir()] == [".jsonl"]
    assert [line["frame"] for line in lines_in(tmp_path)] == list(range(8))


def test_a_folder_that_cannot_be_made_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with filming(tmp_path / "file" / "folder") as camera:
        camera.shoot(0, flat(0))
    assert "Not a directory" in camera.recorder.problem


def test_a_cap_too_small_to_keep_is_refused(tmp_path):
    with pytest.raises(FruitjetError, match="at least 4 MB"):
        Recorder(tmp_path, 1000)
