"""The OpenVINO back end, against ONNX Runtime and Ultralytics' own answers."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fruitjet.core.detections import box_iou
from fruitjet.core.errors import EngineError
from fruitjet.core.images import read_image
from fruitjet.engines import check
from fruitjet.runtime import Detector
from tests.support.blobs import picture
from tests.support.quantized import write_quantized_blob_model

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="needs the openvino extra")

RED = picture(64, 96, red=(8, 8, 40, 40))
NEVER = check.Errors(-1, -1, -1, -1)


@pytest.mark.parametrize("frames", [(), [(64, 96)]])
def test_single_frames_and_streams_give_each_frame_its_own_boxes(small_model, frames):
    images = [picture(64, 96, red=(left, 8, left + 32, 40)) for left in (8, 40)] * 4
    with Detector(small_model, backend="openvino", frames=frames) as detector:
        assert not detector.engine.info.on_gpu
        assert detector.engine.info.shape == (frames[0] if frames else None)
        expected = [detector.detect(image).boxes.tolist() for image in images]
        assert [result.detections.boxes.tolist() for result in detector.stream(images)] == expected
    np.testing.assert_allclose(expected[0], [[8, 8, 40, 40]], atol=0.5)
    assert expected[0] != expected[1]


def test_the_reference_finds_what_ultralytics_finds(shared, strawberry_model):
    lines = (shared / "models" / "strawberry-yolov8n.expected.jsonl").read_text().splitlines()[:4]
    with Detector(strawberry_model, backend="openvino") as detector:
        assert detector.engine.info.fallbacks == ()
        for record in map(json.loads, lines):
            found = detector.detect(read_image(shared / "data/strawberries/images/val" / Path(record["source"]).name))
            sure = np.array([row["box"] for row in record["detections"] if row["score"] > 0.4])
            assert box_iou(sure, found.boxes).max(axis=1).min() > 0.9


def test_a_precision_that_fails_its_check_gives_way_to_the_next(tmp_path, monkeypatch):
    model = write_quantized_blob_model(tmp_path / "int8.onnx")
    with Detector(model, backend="openvino") as detector:
        assert (detector.engine.info.precision, len(detector.detect(RED))) == ("int8", 1)

    monkeypatch.setitem(check.TOLERANCES, "int8", NEVER)
    monkeypatch.setitem(check.TOLERANCES, "bf16", NEVER)
    with Detector(model, backend="openvino") as detector:
        assert detector.engine.info.fallbacks[0].startswith("Running in FP32, not INT8: The engine failed its check")
        assert detector.detect(RED).boxes.tolist() == [[8, 8, 40, 40]]

    monkeypatch.setitem(check.TOLERANCES, "fp32", NEVER)
    with pytest.raises(EngineError, match="does not compute this model correctly"):
        Detector(model, backend="openvino")


def test_fp16_is_refused(small_model):
    with pytest.raises(EngineError, match="no FP16"):
        Detector(small_model, backend="openvino", precision="fp16")


def test_it_loads_only_when_asked_for_and_never_loads_its_usage_reports(small_model):
    script = """
import sys
from fruitjet.runtime import Detector
for backend in ("auto", "openvino"):
    Detector(sys.argv[1], backend=backend).close()
    print([name for name in ("openvino", "openvino_telemetry") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script, str(small_model)]) == b"[]\n['openvino']\n"


def test_signals_still_work_after_another_thread_has_freed_an_engine(small_model):
    script = """
import gc, signal, sys, threading
from fruitjet.runtime import Detector
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
detectors = [Detector(sys.argv[1], backend="openvino")]
other = threading.Thread(target=lambda: (detectors.pop().close(), gc.collect()))
other.start()
other.join()
signal.raise_signal(signal.SIGUSR1)
"""
    assert subprocess.check_output([sys.executable, "-c", script, str(small_model)]) == b"handled\n"
