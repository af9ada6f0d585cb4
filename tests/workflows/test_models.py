import subprocess
import sys

import numpy as np
import onnx
import pytest

from fruitjet.core.errors import ModelError
from fruitjet.runtime import Detector
from fruitjet.workflows import models
from fruitjet.workflows.models import resolve_model
from tests.support.foreign import SCORES, SIZE, dense_file, dense_rows


def resolve_in_new_process(model, **options):
    """The model file's path, and the heavy packages that finding it imported."""
    script = (
        "import sys; from fruitjet.workflows.models import resolve_model; print(resolve_model(sys.argv[1])); "
        "print(*{'torch', 'onnx', 'onnxruntime'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, str(model)], encoding="utf-8", **options)
    return printed.splitlines()


def test_a_model_file_is_returned_as_it_is_with_no_heavy_import(blob_model):
    assert resolve_in_new_process(blob_model) == [str(blob_model), ""]


def test_a_conversion_is_reused_until_the_content_or_the_converter_changes(blob_model, tmp_path, monkeypatch):
    converted = []

    def convert(source, output):
        converted.append(source.name)
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(blob_model.read_bytes())

    def resolve(name, content):
        (tmp_path / name).write_bytes(b"PK\x03\x04" + content)
        return resolve_model(str(tmp_path / name))

    monkeypatch.setattr(models, "_export_in_child", convert)
    first = resolve("best.pt", b"one")
    assert resolve("copy.pt", b"one") == first
    assert resolve("best.pt", b"two") != first
    first.write_bytes(first.read_bytes()[:100])
    assert resolve("damaged.pt", b"one") == first
    monkeypatch.setattr(models, "source_digest", lambda *packages: "next")
    assert resolve("upgraded.pt", b"one") != first
    assert converted == ["best.pt", "best.pt", "damaged.pt", "upgraded.pt"]


def test_a_change_to_external_weights_alone_is_noticed(tmp_path):
    def save(folder, gain):
        rows = dense_rows(classes=3)
        rows[:, 4:] *= gain
        folder.mkdir()
        path = dense_file(folder / "model.onnx", rows, channels_first=True)
        onnx.save(onnx.load(str(path)), str(path), save_as_external_data=True, location="weights")
        return path

    def best_score(model):
        with Detector(resolve_model(model)) as detector:
            return detector.detect(np.full((SIZE, SIZE, 3), (0, 0, 255), np.uint8)).scores[0]

    model, retrained = save(tmp_path / "first", gain=1), save(tmp_path / "second", gain=0.5)
    assert best_score(model) == pytest.approx(max(SCORES), abs=0.01)
    assert resolve_model(model) == resolve_model(model)
    retrained.with_name("weights").replace(model.with_name("weights"))
    assert best_score(model) == pytest.approx(max(SCORES) / 2, abs=0.01)


def test_without_pytorch_a_checkpoint_gets_advice(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "best.pt").write_bytes(b"PK\x03\x04")
    with pytest.raises(ModelError, match=r"needs PyTorch.*fruitjet export best\.pt -o model\.onnx"):
        resolve_model(tmp_path / "best.pt")
