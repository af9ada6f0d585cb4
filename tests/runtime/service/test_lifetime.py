import json
import sys
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from fruitjet.core.files import state_dir
from fruitjet.runtime.fieldlog.field_log import FieldLog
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


def test_counts_survive_being_killed(blob_model):
    def saved():
        return [row.counts for row in FieldLog(state_dir(), "").rows()] == [{"red": 1}]

    with LoopbackCamera("http") as camera:
        with Served(blob_model, camera.start().url) as served:
            served.wait(saved)
            served.process.kill()
        camera.stop()
        with Served(blob_model, camera.url, ready=False) as restarted:
            assert restarted.json("/api/counts")["counts"]["red"] == 1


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
