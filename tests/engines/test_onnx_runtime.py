import shutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

from fruitjet.core.card import read_card
from fruitjet.core.errors import EngineError, ModelError
from fruitjet.core.files import cache_dir
from fruitjet.core.letterbox import Shape
from fruitjet.engines import onnx_runtime
from fruitjet.engines.base import EngineRequest
from fruitjet.engines.int8.model import with_plan
from fruitjet.engines.onnx_runtime import OnnxRuntimeEngine
from fruitjet.export.int8.calibration import calibrate
from fruitjet.export.int8.tensorrt_form import tensorrt_form
from fruitjet.export.model_file import write_model_file
from tests.support.blobs import picture
from tests.support.convnets import noise_photos, write_network, yolo_like

IMAGE = picture(48, 64, red=(5, 5, 30, 20), blue=(20, 25, 60, 40))


def engine_for(model, backend="cpu", **options):
    return OnnxRuntimeEngine(EngineRequest(model, read_card(model), **options), backend)


def red_box(dense):
    return dense.letterbox.restore(dense.boxes)[0].tolist()


def scores_of(model, **options):
    with engine_for(model, **options) as engine:
        return engine.run(IMAGE, lambda dense: dense.scores.copy())


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A float file and its INT8 file."""
    folder, model = tmp_path_factory.mktemp("int8"), yolo_like()
    plan = calibrate(model, noise_photos(folder))[-1]
    quantized = write_network(folder / "int8.onnx", with_plan(tensorrt_form(model, plan), plan), precision="int8")
    return write_network(folder / "float.onnx", model), quantized


@pytest.fixture
def cuda(monkeypatch):
    """Lets the CPU provider stand in for CUDA's."""
    monkeypatch.setitem(onnx_runtime._PROVIDERS, "cuda", "CPUExecutionProvider")


@pytest.mark.parametrize(
    ("options", "frame", "shape"),
    [
        ({}, (180, 320), (192, 320)),
        ({}, (320, 100), (320, 128)),
        ({"size": 640}, (360, 640), (384, 640)),
        ({"shape": Shape(352, 320)}, (180, 320), (352, 320)),
    ],
)
def test_each_frame_runs_at_its_own_aspect_unless_a_shape_is_given(blob_model, options, frame, shape):
    with engine_for(blob_model, **options) as engine:
        found = engine.run(picture(*frame, red=(10, 20, 70, 90)), lambda dense: (dense.letterbox.shape, red_box(dense)))
    assert found == (shape, [10, 20, 70, 90])
    assert (engine.info.precision, engine.info.shape, engine.info.fallbacks) == ("fp32", options.get("shape"), ())


def test_frames_from_many_threads_each_get_their_own_answer(blob_model):
    boxes = [[index, 2 * index, 100 + index, 120] for index in range(24)]
    images = [picture(160 + 32 * (index % 3), 320, red=box) for index, box in enumerate(boxes)]
    with engine_for(blob_model) as engine, ThreadPoolExecutor(4) as callers:
        queued = [engine.submit(image, red_box) for image in images]
        assert list(callers.map(lambda image: engine.run(image, red_box), images)) == boxes
        assert [future.result() for future in queued] == boxes


@pytest.mark.parametrize(("cores", "lanes"), [(1, 1), (4, 4), (32, 8)])
def test_a_stream_works_on_one_frame_for_each_core(blob_model, monkeypatch, cores, lanes):
    monkeypatch.setattr("fruitjet.engines.lanes.usable_cores", lambda: cores)
    all_at_once = threading.Barrier(lanes, timeout=60)
    with engine_for(blob_model) as engine:
        places = [engine.submit(IMAGE, lambda dense: all_at_once.wait()) for _ in range(lanes)]
        assert sorted(place.result() for place in places) == list(range(lanes))
        assert engine.lanes == lanes < engine.depth


def test_closing_finishes_the_queue_and_one_failure_spoils_no_other_frame(blob_model):
    image = picture(320, 320, red=(1, 2, 30, 40))
    engine = engine_for(blob_model)
    failing, *others = [engine.submit(image, finish) for finish in (lambda dense: 1 / 0, *[red_box] * 5)]
    engine.close()
    engine.close()
    assert isinstance(failing.exception(0), ZeroDivisionError)
    assert [future.result(0) for future in others] == [[1, 2, 30, 40]] * 5


def test_a_graph_that_cannot_load_is_a_model_error(blob_model, tmp_path):
    model = onnx.load(str(blob_model))
    model.graph.node[0].op_type = "Unheard"
    write_model_file(model, read_card(blob_model), tmp_path / "odd.onnx")
    with pytest.raises(ModelError, match=r"cannot load.*Unheard"):
        engine_for(tmp_path / "odd.onnx")


def test_precisions_that_cannot_be_had_name_the_remedy(blob_model):
    with pytest.raises(EngineError, match="FP16 needs TensorRT"):
        engine_for(blob_model, precision="fp16")
    with pytest.raises(ModelError, match="fruitjet quantize"):
        engine_for(blob_model, precision="int8")


def test_cuda_is_refused_where_it_does_not_start(blob_model, monkeypatch):
    on_cpu = onnx_runtime.open_session(str(blob_model))  # what ONNX Runtime quietly gives when CUDA fails
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnx_runtime, "open_session", lambda *arguments: on_cpu)
    with pytest.raises(EngineError, match="could not start CUDA"):
        engine_for(blob_model, "cuda")


def test_cuda_keeps_one_shape(blob_model, cuda):
    with engine_for(blob_model, "cuda", frames=(Shape(180, 320),)) as engine:
        assert engine.run(picture(320, 100), lambda dense: dense.letterbox.shape) == engine.info.shape == (192, 320)


def test_an_int8_file_runs_rounded_unless_fp32_is_asked_for(models):
    plain, quantized = models
    with engine_for(quantized) as engine:
        assert engine.info.precision == "int8"
    assert 0 < np.abs(scores_of(quantized) - scores_of(plain)).mean() < 0.02
    np.testing.assert_array_equal(scores_of(quantized, precision="fp32"), scores_of(plain))


def test_cuda_runs_an_int8_file_unrounded_and_says_so(models, cuda):
    plain, quantized = models
    with engine_for(quantized, "cuda") as engine:
        assert engine.info.precision == "fp32"
        assert "no fast INT8" in engine.info.fallbacks[0]
    np.testing.assert_array_equal(scores_of(quantized, backend="cuda"), scores_of(plain, backend="cuda"))


def test_a_form_is_derived_once_and_outside_the_process(models):
    script = "import sys; from fruitjet.runtime import Detector; Detector(sys.argv[1], backend='cpu'); "
    command = [sys.executable, "-c", script + "print('onnx' in sys.modules)", str(models[1])]
    stamps = set()
    for _ in range(2):
        assert subprocess.check_output(command).strip() == b"False"
        stamps |= {path.stat().st_mtime_ns for path in cache_dir().glob("forms/*")}
    assert len(stamps) == 1


def test_the_cache_follows_the_files_content_and_mends_itself(models, tmp_path):
    model = tmp_path / "model.onnx"
    shutil.copy(str(models[1]), str(model))
    first = scores_of(model)
    (cached,) = cache_dir().glob("forms/*")
    cached.write_bytes(cached.read_bytes()[:1000])
    np.testing.assert_array_equal(scores_of(model), first)
    assert zipfile.is_zipfile(str(cached))

    other = yolo_like()
    write_network(model, with_plan(other, calibrate(other, noise_photos(tmp_path))[0]), precision="int8")
    assert not np.array_equal(scores_of(model), first)


def test_int8_runs_where_the_cache_cannot_be_written(models, tmp_path, monkeypatch):
    expected = scores_of(models[1])
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    np.testing.assert_array_equal(scores_of(models[1]), expected)
