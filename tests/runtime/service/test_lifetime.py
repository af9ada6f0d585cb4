import json
import sys
from contextlib import ExitStack

import cv2
import numpy as np
import psutil
import pytest

from fruitjet.core.files import state_dir
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.sources import PICTURE_FAULTS
from tests.support.cameras import LoopbackCamera, has_rtsp_server, red_box, wait_for
from tests.support.commands import fruitjet
from tests.support.service import Served

PASSWORD = "s3cr3t-word"


def with_fault(code):
    """The command, with one of its parts made to fail."""
    prelude = (
        "import itertools, time\n"
        "from fruitjet.runtime import detector, sources\n"
        "from fruitjet.runtime.live import pipeline\n"
        "pipeline._HUNG_AFTER_S = 1\n"
        "calls, select = itertools.count(), detector.refine\n"
    )
    return [sys.executable, "-c", f"{prelude}{code}\nfrom fruitjet.cli.main import main; main()"]


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_camera_may_be_absent_freeze_and_return_at_another_size(blob_model, scheme):
    if scheme == "rtsp" and not has_rtsp_server():
        pytest.skip("needs GStreamer's RTSP server")
    with ExitStack() as stack:
        camera = stack.enter_context(LoopbackCamera(scheme, login=("admin", PASSWORD)))
        served = stack.enter_context(Served(blob_model, camera.url, ready=False))
        replies = [served.get("/ready")]
        assert (replies[0].status_code, served.get("/health").status_code) == (503, 200)
        for size in ((320, 240), (480, 272)):
            camera.start(size)
            served.wait(lambda: served.get("/ready").ok)
            result = served.json("/api/detections")
            assert (result["width"], result["height"]) == size
            np.testing.assert_allclose(result["detections"][0]["box"], red_box(*size), atol=3)
            camera.freeze()
            served.wait(lambda: not served.get("/ready").ok)
            assert served.get("/api/detections").status_code == served.get("/api/snapshot.jpg").status_code == 503
            replies += [served.get(path) for path in ("/ready", "/api/stats", "/metrics")]
        assert served.json("/api/stats")["source"]["reconnects"] >= 1
        children = psutil.Process(served.process.pid).children(recursive=True)
        assert served.stop() == 0
        assert not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children)
    assert PASSWORD not in served.log + "".join(reply.text for reply in replies)


def test_counts_and_settings_survive_being_killed_and_nothing_counts_twice(blob_model, other_model, tmp_path):
    def start(conf):
        source = f"{{address: '{camera.url}', name: left, rotate: 90}}"
        (tmp_path / "serve.yaml").write_text(f"name: cart\nconf: {conf}\nsource: [{source}]\nmodel: {blob_model}")
        return Served("--config", tmp_path / "serve.yaml", "--extra-model", other_model)

    def track_id():
        return served.wait(lambda: served.json("/api/detections")["detections"][0]["track_id"])

    def saved():
        (row,) = (row.to_json() for row in FieldLog(state_dir(), "").rows())
        return row["board"], row["source"], row["total"], row["model_name"]

    with LoopbackCamera("http") as camera:
        camera.start((320, 240))
        with start(conf=0.3) as served:
            first = track_id()
            assert served.json("/api/detections")["width"] == 240
            changed = served.change(model="other", conf=0.4, hide=[1])
            served.wait(lambda: saved() == ("cart", "left", 1, "other"))
            served.process.kill()
        with start(conf=0.3) as served:
            assert (served.json("/api/settings"), track_id(), served.json("/api/counts")["total"]) == (
                changed,
                first,
                1,
            )
        with start(conf=0.35) as served:
            assert served.json("/api/settings") == {**changed, "conf": 0.35}
            served.request("DELETE", "/api/counts")
            assert served.wait(lambda: track_id() != first and track_id()) > first


def test_a_log_that_cannot_be_written_shows_and_stops_nothing(blob_model):
    (state_dir() / "fieldlog.sqlite").mkdir(parents=True)
    with LoopbackCamera("http") as camera, Served(blob_model, camera.start().url) as served:
        served.wait(lambda: served.json("/api/counts")["total"] == 1)
        stats = served.json("/api/stats")
        assert "fieldlog.sqlite" in stats["log_problem"]
        assert stats["log_problem"] in stats["warnings"]
        assert "fruitjet_log_ok 0" in served.get("/metrics").text
        assert served.request("DELETE", "/api/counts").status_code == 503
        (state_dir() / "fieldlog.sqlite").rmdir()
        served.wait(lambda: served.json("/api/stats")["log_problem"] is None)
        assert [row["total"] for row in served.json("/api/rows")] == [1]


def test_tiles_count_an_object_on_a_seam_once(blob_model, clips):
    with Served(blob_model, clips[0], "--tile", 128, "--size", 128) as served:
        served.wait(lambda: served.json("/api/stats")["frames"] > 20 and served.json("/api/counts")["total"] >= 2)
        assert served.json("/api/counts")["counts"] == {"red": 1, "green": 0, "blue": 1}
        assert served.json("/api/rows")[0]["settings"][0]["tile"] == served.json("/api/stats")["tile"] == 128


def test_a_black_picture_is_reported_while_results_go_on(blob_model, tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "black.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (64, 48))
    video.write(np.zeros((48, 64, 3), np.uint8))
    video.release()
    with Served(blob_model, tmp_path / "black.avi", "--size", 64) as served:
        served.wait(lambda: served.json("/api/stats")["picture_fault"] == "black")
        stats, metrics = served.json("/api/stats"), served.get("/metrics").text
        assert (stats["warnings"], stats["problem"]) == ([PICTURE_FAULTS["black"]], None)
        assert 'fruitjet_picture_fault{fault="black",source="0"} 1' in metrics


def test_sigterm_ends_it_cleanly_with_a_viewer_attached_and_keeps_the_recording(blob_model, clips, tmp_path):
    with Served(blob_model, clips[0], "--record", tmp_path) as served, served.get("/api/stream.mjpg", stream=True):
        served.wait(lambda: served.json("/api/stats")["frames"] > 10)
        assert served.stop() == 0
    lines = [line for path in tmp_path.rglob("*.jsonl") for line in path.read_text().splitlines()]
    assert len(lines) >= 10
    assert json.loads(lines[0])["detections"][0]["label"] == "red"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("detector.refine = lambda *given: select(*given) if next(calls) < 3 else time.sleep(999)", "no result for"),
        ("detector.refine = lambda *given: select(*given) if next(calls) < 3 else 1 / 0", "pipeline stopped"),
        ("sources.Feed._publish = lambda *given: 1 / 0", "has died"),
    ],
)
def test_a_hung_engine_or_dead_worker_ends_the_process(blob_model, clips, code, message):
    served = Served(blob_model, clips[0], ready=False, command=with_fault(code))
    try:
        assert wait_for(served.process.poll, 60) == 1
    finally:
        served.process.kill()
    assert message in served.log


def test_a_port_in_use_is_explained(served, blob_model, clips):
    assert "--port" in fruitjet("serve", blob_model, clips[0], "--port", served.port, expect=1).stderr


def test_a_camera_given_in_place_of_the_model_keeps_its_password(clips):
    assert PASSWORD not in fruitjet("serve", f"rtsp://admin:{PASSWORD}@127.0.0.1/a", clips[0], expect=1).stderr
