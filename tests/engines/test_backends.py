"""Choosing a back end, and being loud about getting less than the machine should give."""

import importlib.util
import logging
import subprocess
import sys

import onnxruntime
import pytest

from fruitjet.core.errors import EngineError
from fruitjet.engines import backends
from fruitjet.engines.tensorrt import installation
from fruitjet.runtime import Detector
from tests.support.blobs import picture
from tests.support.gpu import stand_in

pytestmark = pytest.mark.skipif(
    bool(importlib.util.find_spec("tensorrt")) or "CUDAExecutionProvider" in onnxruntime.get_available_providers(),
    reason="needs a machine with no GPU software",
)


def choose(model, **options):
    with Detector(model, **options) as detector:
        assert detector.detect(picture(64, 96, red=(8, 8, 40, 40))).boxes.tolist() == [[8, 8, 40, 40]]
        return detector.engine.info


def warnings_in(caplog):
    return tuple(record.getMessage() for record in caplog.records if record.levelno == logging.WARNING)


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    """Gives the board's /usr/lib."""
    monkeypatch.setattr(backends, "_JETSON_SIGNS", [str(tmp_path)])
    monkeypatch.setattr(installation, "_SYSTEM_LIBRARIES", tmp_path)
    return tmp_path


def test_a_laptop_gets_the_cpu_in_silence_and_loads_no_gpu_code(small_model):
    script = (
        "import sys; from fruitjet.engines import backends; from fruitjet.runtime import Detector;"
        "backends._JETSON_SIGNS = backends._DESKTOP_GPU_SIGNS = (); info = Detector(sys.argv[1]).engine.info;"
        "print(info.backend, info.fallbacks, [name for name in sys.modules if 'tensorrt.' in name or name == 'onnx'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, str(small_model)], stderr=subprocess.STDOUT)
    assert printed == b"cpu () ['fruitjet.engines.tensorrt.installation']\n"


def test_tensorrt_comes_first_unless_another_is_forced(ready_nano, small_model, caplog):
    assert choose(small_model).backend == "tensorrt"
    assert choose(small_model, backend="cpu").backend == "cpu"
    assert not warnings_in(caplog)


def test_a_jetson_never_falls_back_to_its_cpu(jetson, small_model):
    with pytest.raises(EngineError) as caught:
        Detector(small_model)
    tensorrt, cuda, advice = str(caught.value).splitlines()
    assert "apt install python3-libnvinfer" in tensorrt
    assert ("Jetson_Zoo" in cuda) == (sys.version_info[:2] not in ((3, 10), (3, 12)))
    assert "--backend cpu" in advice
    assert choose(small_model, backend="cpu").backend == "cpu"


def test_a_desktop_with_a_gpu_that_ends_on_the_cpu_says_why(tmp_path, monkeypatch, small_model, caplog):
    monkeypatch.setattr(backends, "_DESKTOP_GPU_SIGNS", [str(tmp_path)])
    info = choose(small_model)
    assert info.backend == "cpu"
    assert warnings_in(caplog) == info.fallbacks
    tensorrt, cuda = info.fallbacks
    assert "No module named 'tensorrt'" in tensorrt
    assert "onnxruntime-gpu, run: make gpu" in cuda


def test_onnx_runtime_on_cuda_comes_second(jetson, small_model, monkeypatch):
    real_open = backends._open
    tried = []

    def open_with_cuda(request, backend):
        tried.append(backend)
        return real_open(request, backend.replace("cuda", "cpu"))

    monkeypatch.setattr(backends, "_open", open_with_cuda)
    assert len(choose(small_model).fallbacks) == 1
    assert tried == ["tensorrt", "cuda"]


def test_bindings_for_another_python_are_pointed_out(jetson, small_model):
    (jetson / "python3.6" / "dist-packages" / "tensorrt").mkdir(parents=True)
    with pytest.raises(EngineError, match=r"python3\.6 -m venv --system-site-packages"):
        Detector(small_model, backend="tensorrt")


@pytest.mark.parametrize(
    ("complaint", "remedy"),
    [
        ("libnvdla_compiler.so: cannot open shared object file", "apt install nvidia-l4t-dla-compiler"),
        ("libnvinfer.so.8: cannot open shared object file", "apt install nvidia-jetpack"),
        ("/lib/libGLdispatch.so.0: cannot allocate memory in static TLS block", "LD_PRELOAD=/lib/libGLdispatch.so.0"),
    ],
)
def test_a_library_that_does_not_load_is_not_blamed_on_the_environment(jetson, monkeypatch, complaint, remedy):
    packages = jetson / "python3.6" / "dist-packages"
    (packages / "tensorrt").mkdir(parents=True)
    (packages / "tensorrt" / "__init__.py").write_text(f"raise ImportError({complaint!r})")
    monkeypatch.syspath_prepend(str(packages))
    with pytest.raises(EngineError, match=f"{remedy}$"):
        installation.require_tensorrt()


def test_when_nothing_fits_every_reason_is_given(tmp_path, monkeypatch, small_model):
    monkeypatch.setattr(backends, "_DESKTOP_GPU_SIGNS", [str(tmp_path)])
    with pytest.raises(EngineError, match=r"(?s)TensorRT does not import.*FP16 needs TensorRT"):
        Detector(small_model, precision="fp16")


def test_an_older_tensorrt_is_refused(tmp_path, small_model):
    with stand_in(tmp_path, "8.0"):
        assert "8.0.1.6 is too old" in choose(small_model).fallbacks[0]
        with pytest.raises(EngineError, match="too old"):
            Detector(small_model, backend="tensorrt")


def test_missing_pycuda_is_named(nano, small_model):
    importlib.import_module("tensorrt")  # the stand-in itself needs PyCUDA's
    sys.modules["pycuda.driver"] = None
    assert "pip install pycuda" in choose(small_model).fallbacks[0]


def test_an_engines_own_fallbacks_are_logged_too(ready_nano, small_model, caplog):
    ready_nano.set(fail=["letterbox"])
    assert choose(small_model).fallbacks == warnings_in(caplog) != ()


def test_an_unknown_back_end_is_refused(small_model):
    with pytest.raises(EngineError, match="one of tensorrt, cuda, cpu"):
        Detector(small_model, backend="gpu")
