import csv
import json
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import pytest

from tests.support.blobs import picture
from tests.support.brokers import Mosquitto, subscribed, values
from tests.support.cameras import LoopbackCamera, red_box, wait_for
from tests.support.commands import FRUITJET, fruitjet
from tests.support.media import read_video, timed_pictures
from tests.support.scenes import slid, texture

RED, BLUE = (40, 60, 120, 160), (200, 20, 260, 80)
YELLOW = [0, 230, 255]


@pytest.fixture(autouse=True)
def _media(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/row").mkdir(parents=True)
    cv2.imwrite("photos/a.png", picture(192, 320, red=RED, blue=BLUE))
    cv2.imwrite("photos/row/a.png", picture(320, 160, red=RED))
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 12, (320, 192))
    for number in range(20):
        writer.write(picture(192, 320, red=(32 + 2 * number, 64, 112 + 2 * number, 160), blue=BLUE))
    writer.release()


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def fruit_in(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return sorted(row["class"] for row in csv.DictReader(file))


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@contextmanager
def watching(model, camera):
    """A run on a camera that has handled a few frames."""
    command = [*FRUITJET, "detect", str(model), camera.url, "--json", "out.json", "-o", "out.mp4", "--csv", "out.csv"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    # If these tests run under nohup, the command would inherit an ignored SIGHUP.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL), **pipes) as process:
        try:
            wait_for(lambda: Path("out.json").exists() and Path("out.json").read_text().count("\n") > 10, 90)
            yield process
        finally:
            process.kill()


def test_a_photo_prints_its_boxes_and_imports_nothing_heavy(blob_model):
    done = fruitjet("detect", blob_model, "photos/a.png", env={**os.environ, "PYTHONVERBOSE": "1"})
    assert done.stdout.splitlines() == [
        "a.png: 1 red, 1 blue",
        "  red 0.90 at (40, 60) to (120, 160)",
        "  blue 0.50 at (200, 20) to (260, 80)",
    ]
    assert "Back end: cpu" in done.stderr
    imported = set(re.findall(r"^import '(\w+)", done.stderr, re.M))
    assert "onnxruntime" in imported
    assert not imported & {"fastapi", "onnx", "rich", "scipy", "torch", "uvicorn"}


def test_a_folder_gives_one_line_and_one_picture_for_each_photo(blob_model):
    fruitjet("detect", blob_model, "photos", "--conf", 0.95, "-o", "annotated")  # the second run replaces these
    done = fruitjet("detect", blob_model, "photos", "--conf", 0.6, "--json", "-", "-o", "annotated/")
    red = [{"box": list(RED), "score": 0.9, "class_id": 0, "label": "red"}]
    common = {"frame": 0, "captured_at": pytest.approx(time.time(), abs=300), "offset": None, "detections": red}
    assert parsed(done.stdout) == [
        {"source": "a.png", "width": 320, "height": 192, **common},
        {"source": "row/a.png", "width": 160, "height": 320, **common},
    ]
    assert "Total: 2 red" in done.stderr
    for name in ("a.png", "row/a.png"):
        assert cv2.imread(f"annotated/{name}")[100, 40].tolist() == YELLOW


def test_a_video_is_tracked_counted_and_saved(blob_model):
    done = fruitjet("detect", blob_model, "clip.avi", "--json", "out.json", "-o", "out.mp4", "--csv", "out.csv")
    lines = parsed(Path("out.json").read_text())
    assert [line["offset"] for line in lines] == pytest.approx([number / 12 for number in range(20)], abs=1e-3)
    assert fruit_in("out.csv") == ["blue", "red"]
    assert [line["frame"] for line in lines] == list(range(20))
    identities = {(found["label"], found["track_id"]) for line in lines[10:] for found in line["detections"]}
    assert sorted(label for label, _ in identities) == ["blue", "red"]
    assert len({track_id for _, track_id in identities} - {None}) == 2
    assert done.stdout == "Counted: 1 red, 1 blue\n"
    assert "too fast" not in done.stderr
    assert re.search(r"20 frames in [\d.]+ s", done.stderr)
    pictures, rate = read_video("out.mp4")
    assert (len(pictures), rate) == (20, 12)
    assert pictures[19][120, 71, 1] > 150  # the yellow line, on the red box's edge in that frame


def test_a_video_that_moves_too_fast_ends_with_a_warning(blob_model):
    pictures = [slid(texture(0), (130 * number, 0)) for number in range(20)]
    writer = cv2.VideoWriter("fast.avi", cv2.VideoWriter_fourcc(*"MJPG"), 30, pictures[0].shape[1::-1])
    for each in pictures:
        writer.write(each)
    writer.release()
    done = fruitjet("detect", blob_model, "fast.avi", "--json", "-")
    flagged = sum(line["too_fast"] for line in parsed(done.stdout))
    assert flagged > 0
    assert f"too fast to count reliably in {flagged} of 20 frames" in done.stderr


def test_mqtt_ends_with_the_closed_row_and_its_counts(blob_model, program, tmp_path):
    with Mosquitto(program("mosquitto"), tmp_path) as broker, subscribed(broker) as received:
        fruitjet("detect", blob_model, "clip.avi", "--mqtt", broker.address)
        wait_for(lambda: len(values(received, "status")) == 2)
    opened, closed = values(received, "rows")
    assert (opened["ended"], opened["row_id"]) == (None, closed["row_id"])
    assert closed["ended"]
    assert closed["counts"] == {"red": 1, "blue": 1}
    assert sorted(each["label"] for each in values(received, "fruit")) == ["blue", "red"]


def test_classes_limits_what_is_shown_and_totalled_but_not_what_is_logged(blob_model):
    options = "--classes RED --json - --csv out.csv --conf 0.4 -o out.mkv --labels none --line-width 9"
    done = fruitjet("detect", blob_model, "clip.avi", *options.split())
    assert {found["label"] for line in parsed(done.stdout) for found in line["detections"]} == {"red"}
    assert "Counted: 1 red\n" in done.stderr
    assert fruit_in("out.csv") == ["blue", "red"]
    first = read_video("out.mkv")[0][0]
    assert first[120, 39, 1] > 150 > first[55, 50, 1]  # a wide line, and no label above it
    assert first[50, 204].tolist() == pytest.approx(cv2.imread("photos/a.png")[50, 204].tolist(), abs=25)


def test_a_much_shrunk_photo_gets_one_hint_unless_it_is_tiled(blob_model):
    for name in ("photos/b.png", "photos/c.png"):
        cv2.imwrite(name, picture(300, 1300, red=RED))
    assert fruitjet("detect", blob_model, "photos", "--size", 320).stderr.count("shrunk 4.1 times") == 1
    tiled = fruitjet("detect", blob_model, "photos/b.png", "--size", 320, "--tile", 320)
    assert "shrunk" not in tiled.stderr
    assert tiled.stdout.startswith("b.png: 1 red\n")


def test_one_damaged_photo_costs_neither_the_others_nor_an_earlier_run(blob_model):
    Path("photos/b.png").write_bytes(Path("photos/a.png").read_bytes()[:200])
    Path("out.json").write_text("earlier")
    done = fruitjet("detect", blob_model, "photos", "--json", "out.json", "-o", "annotated", expect=1)
    assert "b.png is damaged" in done.stderr
    assert "out-incomplete-1.json" in done.stderr
    assert Path("out.json").read_text() == "earlier"
    assert [line["source"] for line in parsed(Path("out-incomplete-1.json").read_text())] == ["a.png", "row/a.png"]
    assert Path("annotated/row/a.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("MODEL missing.jpg --json old.json", "missing.jpg"),
        ("MODEL cut.avi --json old.json -o old.mp4", "cut short"),
        ("missing.onnx clip.avi --json old.json -o old.mp4", "missing.onnx"),
        ("MODEL photos --json photos/row/a.png", "cannot write a .png file"),
        ("MODEL clip.avi --json old.json --classes pink", "no class 'pink'"),
        ("MODEL photos --collect photos/set", "next run"),
        ("MODEL clip.avi --record day", "is for cameras"),
        ("MODEL clip.avi --json MODEL", "replace the input"),
        ("MODEL clip.avi -o clip.avi", "replace an input"),
        ("MODEL clip.avi -o new --json new", "both write"),
        ("MODEL clip.avi -o -", "cannot be printed"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(arguments, message, blob_model):
    Path("MODEL").write_bytes(blob_model.read_bytes())
    Path("cut.avi").write_bytes(Path("clip.avi").read_bytes()[:100])
    Path("old.json").write_text("earlier")
    Path("old.mp4").write_text("earlier")
    before = everything()
    done = fruitjet("detect", *arguments.split(), expect=2 if message in ("both write", "cannot be printed") else 1)
    assert message in done.stderr
    assert everything() == before


@pytest.mark.parametrize(("stop", "frozen"), [(signal.SIGINT, False), (signal.SIGHUP, True)])
def test_an_interrupt_ends_a_camera_s_run_and_keeps_its_outputs(stop, frozen, blob_model):
    with LoopbackCamera("http").start() as camera, watching(blob_model, camera) as process:
        if frozen:
            camera.freeze()
        process.send_signal(stop)
        stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, stdout) == (0, "Counted: 1 red\n"), stderr
    lines = parsed(Path("out.json").read_text())
    assert [line["frame"] for line in lines] == list(range(len(lines)))
    assert lines[-1]["detections"][0]["box"] == pytest.approx(red_box(320, 240), abs=3)
    assert read_video("out.mp4")[0][0].shape == (240, 320, 3)


def test_a_kill_costs_under_two_seconds_of_a_camera_s_run(blob_model):
    def seconds_of_json():
        first, *_, last, _ = Path("out.json").read_text().split("\n")
        return json.loads(last)["captured_at"] - json.loads(first)["captured_at"]

    with LoopbackCamera("http").start() as camera, watching(blob_model, camera) as process:
        wait_for(lambda: seconds_of_json() > 2.5 and Path("out.csv").stat().st_size and read_video("out.mp4")[0], 90)
        process.kill()
    wait_for(lambda: timed_pictures("out.mp4")[-1][0] > seconds_of_json() - 2)  # GStreamer's child may be finishing
    assert fruit_in("out.csv") == ["red"]


def test_a_camera_that_is_lost_is_an_error_that_keeps_what_it_gave(blob_model):
    with LoopbackCamera("http").start() as camera, watching(blob_model, camera) as process:
        camera.freeze()
        stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, stdout) == (1, "Counted: 1 red\n"), stderr
    assert "No picture is arriving" in stderr
    assert len(parsed(Path("out.json").read_text())) > 10
    assert read_video("out.mp4")[0]
