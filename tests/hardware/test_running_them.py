import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(bool(importlib.util.find_spec("tensorrt")), reason="needs a machine with no TensorRT")
def test_with_no_gpu_the_hardware_tests_fail_rather_than_skip():
    script = Path(__file__).resolve().parents[2] / ".ci" / "hardware"
    environment = {**os.environ, "FRUITJET_PYTHON": sys.executable}
    done = subprocess.run([str(script), "-q", "--tb=line"], env=environment, stdout=subprocess.PIPE, encoding="utf-8")
    assert done.returncode == 1
    for test in (
        "test_doctor_passes",
        "test_finds_known_boxes[real]",
        "agrees_with_opencv_on_bgr_and_bgrx_noise[real]",
    ):
        assert test in done.stdout
    assert not {"passed", "skipped"} & set(done.stdout.splitlines()[-1].replace(",", "").split())
