"""The service on a stand-in Jetson."""

import os
import shutil
import sys
from pathlib import Path

from fruitjet.runtime import Detector
from tests.support.cameras import LoopbackCamera
from tests.support.gpu import stand_in
from tests.support.service import Served

ON_A_JETSON = [
    sys.executable,
    "-c",
    "from fruitjet.engines import backends; backends._JETSON_SIGNS = ['/'];"
    "from fruitjet.runtime.live import loading; loading._FIRST_FRAME_S = 0; loading._RETRY_AFTER_S = [0.1] * 999;"
    "from fruitjet.workflows import serving; serving._WATCH_EVERY_S = 0.1;"
    "from fruitjet.cli.main import main; main()",
]


def test_a_failed_gpu_is_retried_and_a_switch_neither_builds_nor_falls_back(blob_model, other_model, clips, tmp_path):
    arguments = (blob_model, clips[0], "--extra-model", other_model, "--size", 96)
    with stand_in(tmp_path, fail=["init"]) as gpu, Served(*arguments, ready=False, command=ON_A_JETSON) as served:
        error = served.wait(lambda: served.json("/api/stats")["model_error"])
        assert "CUDA" in error
        assert error in served.get("/ready").json()["detail"]
        assert (served.get("/ready").status_code, served.get("/health").status_code) == (503, 200)
        gpu.set(fail=[])
        served.wait(lambda: served.get("/ready").ok)
        served.change(model="other")
        stats = served.json("/api/stats")
        assert (stats["backend"], stats["model"], stats["model_error"]) == ("tensorrt", "other", None)

        shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "fruitjet"))
        gpu.forget()
        assert served.request("PATCH", "/api/settings", json={"model": "blobs", "conf": 0.5}).status_code == 503
        settings = served.json("/api/settings")
        assert (settings["model"], settings["conf"], settings["loading"]) == ("other", 0.25, None)
        assert (served.get("/ready").ok, gpu.events("build")) == (True, [])


def test_the_input_shape_follows_a_camera_that_starts_late_if_that_engine_is_built(blob_model, tmp_path):
    with stand_in(tmp_path), LoopbackCamera("http") as upright, LoopbackCamera("http") as other:
        arguments = (blob_model, upright.url, other.url, "--size", 96)
        with Served(*arguments, ready=False, command=ON_A_JETSON) as served:
            served.wait(lambda: served.json("/api/stats")["shape"] == [64, 96])
            upright.start((240, 320))
            served.wait(lambda: "started late" in str(served.json("/api/stats")["warnings"]))
            Detector(blob_model, backend="tensorrt", shape=(96, 96)).close()
            other.start((320, 240))
            served.wait(lambda: "started late" not in str(served.json("/api/stats")["warnings"]))
            assert served.json("/api/stats")["shape"] == [96, 96]
