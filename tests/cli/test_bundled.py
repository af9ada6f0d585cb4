"""The name `strawberry` in each command. A small model stands in for the bundled one, which a fault could overwrite."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from fruitjet.cli.main import fruitjet as cli
from fruitjet.core.card import read_card
from fruitjet.runtime import Detector
from tests.evaluation.saving import BOX, ROW, photo, save
from tests.support.blobs import NAMES, picture


@pytest.fixture(autouse=True)
def _bundled(tmp_path, blob_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"bundled/strawberry.onnx": blob_model.read_bytes(), "names.txt": "a\nb\nc", "one-name.txt": "a"}
    save(tmp_path, {**files, "data/a.png": photo(red=BOX), "data/a.txt": f"0 {ROW}"})
    shutil.copy(str(blob_model), "other.onnx")
    monkeypatch.setattr("fruitjet.runtime.bundled.STRAWBERRY", tmp_path / "bundled/strawberry.onnx")
    monkeypatch.setattr("signal.signal", lambda *_: None)  # detect would take this process's SIGTERM


def run(arguments, expect=0):
    result = CliRunner().invoke(cli, arguments.split(), catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result.output


def written():
    return json.loads(Path("out.json").read_text())


def test_inspect_eval_and_detect_take_it():
    run("inspect strawberry --json out.json")
    assert written()["names"] == list(NAMES)
    run("eval strawberry data --json out.json")
    assert written()["map50"] == 1
    Path("out.json").unlink()
    run("detect strawberry data/a.png --json out.json")
    assert [found["label"] for found in written()["detections"]] == ["red"]


def test_export_copies_it_with_another_size_and_other_names():
    run("export strawberry -o copy.onnx")
    assert read_card(Path("copy.onnx")) == read_card(Path("bundled/strawberry.onnx"))
    run("export strawberry -o mine.onnx --size 64 --names names.txt")
    with Detector("mine.onnx") as detector:
        (found,) = detector.detect(picture(64, 64, green=(0, 0, 32, 32))).to_json(detector.names)
        assert (detector.card.size, found["label"]) == (64, "b")
    assert "has 3 classes" in run("export strawberry -o mine.onnx --names one-name.txt", expect=1)


@pytest.mark.parametrize(
    "arguments",
    [
        "export strawberry -o new/../bundled/strawberry.onnx",
        "export other.onnx -o link.onnx",
        "quantize strawberry data -o link.onnx",
        "inspect strawberry --json link.json",
        "detect strawberry data/a.png --json link.json",
        "eval strawberry data --report link.html",
        "bench strawberry --source data/a.png --json link.json",
    ],
)
def test_no_output_replaces_it(arguments, blob_model):
    for suffix in ("onnx", "json", "html"):
        Path(f"link.{suffix}").symlink_to("bundled/strawberry.onnx")
    assert "would replace the bundled model" in run(arguments, expect=1)
    assert Path("bundled/strawberry.onnx").read_bytes() == blob_model.read_bytes()
