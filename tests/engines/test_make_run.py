"""`make run` as a Jetson does it, from an NV12 camera to a counted result, on each version of TensorRT."""

import ctypes.util
import os
import shlex
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import FRUITJET
from tests.support.service import Served

SIDE = 192


@pytest.fixture
def nv12_camera(tmp_path):
    """It shows a red box on grey, in BT.709."""
    if not ctypes.util.find_library("gstapp-1.0"):
        pytest.skip("needs GStreamer")
    luma, chroma = np.full((SIDE, SIDE), 114, np.uint8), np.full((SIDE // 2, SIDE // 2, 2), 128, np.uint8)
    luma[40:100, 60:140], chroma[20:50, 30:70] = 63, (102, 240)
    (tmp_path / "picture").write_bytes(luma.tobytes() + chroma.tobytes())
    caps = f"video/x-raw,format=NV12,width={SIDE},height={SIDE},framerate=15/1,colorimetry=bt709"
    return f"gst:multifilesrc location={tmp_path}/picture caps={caps}"


def test_make_run_counts_from_an_nv12_camera(any_gpu, small_model, nv12_camera, program, tmp_path):
    programs = tmp_path / "programs"
    programs.mkdir()
    for name, script in (("fruitjet", f'exec {" ".join(map(shlex.quote, FRUITJET))} "$@"'), ("systemctl", "exit 3")):
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    make = [program("make"), "run", "JETSON=yes", f"MODEL={small_model}", f"SOURCE={nv12_camera}", "ARGS=--port 0"]
    served = Served(
        command=["sh", "-c", f"exec {' '.join(map(shlex.quote, make))}"],  # the shell drops Served's own arguments
        cwd=Path(__file__).resolve().parents[2],
        env=dict(os.environ, PATH=f"{programs}{os.pathsep}{os.environ['PATH']}"),
        start_new_session=True,
    )
    try:
        with served:
            served.wait(lambda: served.json("/api/counts")["total"] == 1)
            (found,) = served.json("/api/detections")["detections"]
            assert (found["label"], found["box"]) == ("red", pytest.approx([60, 40, 140, 100], abs=2))
            assert "tensorrt" in served.log
    finally:
        with suppress(ProcessLookupError):
            os.killpg(served.process.pid, signal.SIGKILL)
    if any_gpu:
        assert any_gpu.events("upload")[-1]["size"] == SIDE * SIDE * 3 // 2
        assert any_gpu.events("keep_candidates")
        assert bool(any_gpu.events("replay")) == ("TensorRT 8" not in served.log)
