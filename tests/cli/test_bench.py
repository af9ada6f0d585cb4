import json

import pytest

from tests.evaluation.saving import BOX, ROW, photo, save
from tests.support.commands import fruitjet


@pytest.fixture
def data(tmp_path):
    return save(tmp_path / "data", {"classes.txt": "red\ngreen\nblue", "a.png": photo(red=BOX), "a.txt": f"0 {ROW}"})


def test_each_shape_is_measured_in_its_own_process_and_a_failed_case_costs_no_other(blob_model, data, tmp_path):
    shapes = ["--shape", "512x512", "--shape", "100x100", "--shape", "32x64"]
    outputs = ["--json", tmp_path / "bench.json", "--report", tmp_path / "bench.html"]
    options = ["--source", data, "--data", data, "--seconds", 1, "--backend", "cpu"]
    done = fruitjet("bench", blob_model, *shapes, *options, *outputs, expect=1)
    result = json.loads((tmp_path / "bench.json").read_text())
    large, small = result["cases"]
    assert (large["shape"], small["shape"]) == ([512, 512], [32, 64])
    assert small["peak_memory_mb"] < large["peak_memory_mb"] - 5
    assert small["accuracy"]["map50"] == pytest.approx(1)
    assert small["fps"] == small["frames"] / small["seconds"]
    assert "multiple of 32" in result["failures"][0]["error"]
    assert "blobs 100x100: Not measured." in done.stdout
    assert f"End-to-end FPS {large['fps']:.1f} {small['fps']:.1f}" in " ".join(done.stdout.replace("*", "").split())
    assert f">{small['fps']:.1f}</td>" in (tmp_path / "bench.html").read_text(encoding="utf-8")


def test_a_recipe_s_folder_is_tiled_over_the_simulated_row(blob_model, tmp_path):
    row = {"stage": "pruned", "ratio": 2, "precision": 0.5, "model": "/another/machine/stages/pruned-1f.onnx"}
    save(tmp_path, {"stages/pruned-1f.onnx": blob_model.read_bytes(), "sweep.json": json.dumps({"rows": [row]})})
    save(tmp_path, {"earlier.json": '{"cases": []}'})
    options = ("--size", 64, "--tile", 720, "--seconds", 1, "--backend", "cpu", "--table", tmp_path / "table.tex")
    result = json.loads(fruitjet("bench", tmp_path, *options, "--json", "-").stdout)
    assert "Model & pruned ratio=2" in (tmp_path / "table.tex").read_text()
    assert [result["cases"][0][name] for name in ("tile", "file_mb")] == [720, blob_model.stat().st_size / 1e6]
    assert result["source"] == "simulated:0, drawn beforehand"
    assert (result["cases"][0]["shape"], result["cases"][0]["accuracy"]) == ([64, 64], None)


def test_mistakes_are_found_before_any_measuring(blob_model, data):
    for arguments, reason in (
        (["--source", data / "a.png", "--report", data / "a.png"], "End its name in"),
        (["--source", data, "--data", data, "--json", data / "a.txt"], "End its name in"),
        (["--source", "missing.mp4"], "missing.mp4"),
    ):
        errors = fruitjet("bench", blob_model, *arguments, expect=1).stderr
        assert reason in errors
        assert "Warming up" not in errors
