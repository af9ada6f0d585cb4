import json
import os
import socket
from pathlib import Path

import pytest

from tests.evaluation.saving import PHOTO, save
from tests.support.commands import fruitjet
from tests.support.gpu import stand_in

pytestmark = pytest.mark.skipif(Path("/etc/nv_tegra_release").exists(), reason="needs a machine that is no Jetson")


def statuses(text):
    return {each["check"]: each["status"] for each in json.loads(text)["checks"]}


def test_a_sound_gpu_passes_and_the_cache_is_left_alone(tmp_path):
    with stand_in(tmp_path) as gpu:
        done = fruitjet("doctor", "--json", tmp_path / "doctor.json")
        assert len(gpu.events("build")) == 1
    found = statuses((tmp_path / "doctor.json").read_text())
    assert [found[name] for name in ("Board", "TensorRT", "PyCUDA", "Kernel", "Engine")] == ["skip", *["ok"] * 4]
    assert "OK    GPU          NVIDIA Tegra X1, sm_53, 1980 MB" in done.stdout
    assert not list(Path(os.environ["XDG_CACHE_HOME"]).glob("fruitjet"))


def test_only_a_dead_camera_fails_on_a_laptop_and_no_secret_is_shown():
    token = Path(os.environ["XDG_STATE_HOME"]) / "fruitjet" / "token"
    token.parent.mkdir()
    token.write_text("hunter2")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = f"rtsp://admin:hunter2@127.0.0.1:{refusing.getsockname()[1]}/live?key=hunter2"
        done = fruitjet("doctor", "--source", address, "--json", "-", expect=1)
    assert [name for name, status in statuses(done.stdout).items() if status == "fail"] == ["Source"]
    assert json.loads(done.stdout)["ok"] is False
    assert "hunter2" not in done.stdout + done.stderr


def test_the_source_is_not_written_over(tmp_path):
    save(tmp_path, {"a.png": PHOTO})
    assert (
        "End its name in .json"
        in fruitjet("doctor", "--source", tmp_path, "--json", tmp_path / "a.png", expect=1).stderr
    )


def test_a_numpy_that_kills_its_process_is_a_finding(tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGILL)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "FAIL  Packages     Its process died of SIGILL. Install" in fruitjet("doctor", expect=1).stdout
