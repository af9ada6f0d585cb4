import gc
import importlib.util
import os
import shutil
from pathlib import Path

import pytest

from tests.support.blobs import write_blob_model
from tests.support.commands import fruitjet

SHARED = Path(__file__).resolve().parents[2] / "shared"
HAS_TORCH = importlib.util.find_spec("torch") is not None

# These need PyTorch, and may use syntax that a board's Python lacks.
collect_ignore_glob = [] if HAS_TORCH else ["networks", "training", "*_torch.py"]

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", ORT_DISABLE_TELEMETRY="1", LC_ALL="C.UTF-8")


def pytest_collection_finish():
    if HAS_TORCH:  # each full collection would otherwise walk all of PyTorch's objects
        gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _private_settings(tmp_path_factory):
    """Covers fixtures that outlive one test."""
    for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME", "YOLO_CONFIG_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp(name.lower()))


@pytest.fixture(autouse=True)
def _fresh_cache_and_state(tmp_path_factory, monkeypatch):
    for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the sample models and data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def program():
    """Finds a system program, or skips the test."""
    return lambda name: shutil.which(name) or pytest.skip(f"needs {name}")


@pytest.fixture(scope="session")
def blob_model(tmp_path_factory):
    return write_blob_model(tmp_path_factory.mktemp("models") / "blobs.onnx")


@pytest.fixture(scope="session")
def exported(shared, tmp_path_factory):
    """Exports a sample checkpoint at 640. With no PyTorch, FRUITJET_TEST_MODELS must hold an earlier run's exports."""
    folder = Path(os.environ.get("FRUITJET_TEST_MODELS") or tmp_path_factory.mktemp("exported"))

    def export(name):
        model = folder / f"{name}.onnx"
        if not model.exists():
            if not HAS_TORCH:
                pytest.skip("needs PyTorch, or exported models in FRUITJET_TEST_MODELS")
            fruitjet("export", shared / "models" / f"{name}.pt", "--size", 640, "-o", model)
        return model

    return export


@pytest.fixture(scope="session")
def strawberry_model(exported):
    return exported("strawberry-yolov8n")


@pytest.fixture(scope="session")
def coco_model(exported):
    return exported("yolov5n-coco")
