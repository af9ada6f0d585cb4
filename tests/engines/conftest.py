import os
import shutil
from pathlib import Path

import pytest

from fruitjet.runtime import Detector
from tests.support.blobs import write_blob_model
from tests.support.gpu import GENERATIONS, stand_in
from tests.support.hardware import require_real_gpu

_caches = {}


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    return write_blob_model(tmp_path_factory.mktemp("models") / "small.onnx", size=96)


@pytest.fixture
def nano(tmp_path):
    """A Nano with an empty cache."""
    with stand_in(tmp_path, "8.2") as gpu:
        yield gpu


@pytest.fixture
def ready_nano(nano, small_model, tmp_path_factory):
    """A Nano whose cache holds the small model's engine."""
    _fill_cache("8.2", small_model, tmp_path_factory)
    nano.forget()
    return nano


@pytest.fixture
def nano_with_fp32(nano, small_model, tmp_path_factory):
    """A Nano whose cache holds only the FP32 engine, so that a fallback to it needs no second build."""
    _fill_cache("8.2", small_model, tmp_path_factory, "fp32")
    nano.forget()
    return nano


@pytest.fixture
def ready_orin(small_model, tmp_path, tmp_path_factory):
    with stand_in(tmp_path, "10") as gpu:
        _fill_cache("10", small_model, tmp_path_factory)
        yield gpu


@pytest.fixture(params=[*GENERATIONS, pytest.param("real", marks=pytest.mark.hardware)])
def any_gpu(request, small_model, tmp_path, tmp_path_factory):
    """Each stand-in and this machine's own GPU, with the small model's engine cached. It is None for the real one."""
    if request.param != "real":
        with stand_in(tmp_path, request.param) as gpu:
            _fill_cache(request.param, small_model, tmp_path_factory)
            yield gpu
    else:
        require_real_gpu(request.config)
        _fill_cache(request.param, small_model, tmp_path_factory)
        yield None


def _fill_cache(machine, model, tmp_path_factory, precision="fp16"):
    """Builds once for each machine and precision, and copies the result after that."""
    cache = Path(os.environ["XDG_CACHE_HOME"]) / "fruitjet"
    if (machine, precision) in _caches:
        shutil.copytree(_caches[machine, precision], cache)
    else:
        Detector(model, backend="tensorrt", precision=precision).close()
        _caches[machine, precision] = shutil.copytree(cache, tmp_path_factory.mktemp("built") / "fruitjet")


@pytest.fixture(scope="session")
def nvidia():
    """Finds something that .ci/nvidia fetches, or skips the test."""

    def find(name):
        path = Path(__file__).resolve().parents[2] / "build" / "nvidia" / name
        return path if path.exists() else pytest.skip(f"needs {name}: run .ci/nvidia with this Python")

    return find
