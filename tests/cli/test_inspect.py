import json

import numpy as np
import pytest

from fruitjet.core.card import ModelCard
from fruitjet.export.inspection import inspect_unconverted
from fruitjet.export.model_file import write_model_file
from tests.support.blobs import NAMES, blob_graph
from tests.support.commands import fruitjet
from tests.support.foreign import Graph, dense_file, dense_rows


def inspect(model):
    return json.loads(fruitjet("inspect", model, "--json", "-").stdout)


def stack_report(path, width, mask=1.0):
    graph, random = Graph(), np.random.RandomState(0)
    features = graph.picture
    for shape in ((width, 3, 3, 3), (width, width, 3, 3), (7, width, 1, 1)):
        weights = random.uniform(1, 2, shape)
        features = graph.Relu(graph.Conv(features, weights * mask if shape[1] == width == shape[0] else weights))
    return inspect_unconverted(graph.save(path, features), "no detector")


def test_a_model_file(blob_model, tmp_path):
    text = fruitjet("inspect", blob_model, "--json", tmp_path / "report.json").stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["names"], report["size"], report["bytes"]) == (
        ["red", "green", "blue"],
        320,
        blob_model.stat().st_size,
    )
    assert [verdict["builds"] for verdict in report["jetpack"].values()] == [True] * 4
    assert "3: red, green, blue" in text
    assert "JetPack 4.6  should build (TensorRT 8.2)" in text


def test_measured_accuracy_is_shown(tmp_path):
    card = ModelCard(NAMES, 32, 320, "a test", precision="int8", accuracy={"photos": 90, "cpu": {"map50": 0.58}})
    write_model_file(blob_graph(), card, tmp_path / "int8.onnx")
    lines = [" ".join(line.split()) for line in fruitjet("inspect", tmp_path / "int8.onnx").stdout.splitlines()]
    assert {"Accuracy photos=90", "cpu: map50=0.58"} <= set(lines)


def test_a_real_model_is_not_accused_of_a_bad_pruning(coco_model):
    report = inspect(coco_model)
    assert (len(report["names"]), round(report["gflops"], 1), report["notes"]) == (80, 4.5, [])


def test_a_foreign_file_is_shown_as_converted_and_as_it_came(tmp_path):
    original = dense_file(tmp_path / "v8.onnx", dense_rows(2), channels_first=True, names=["a", "b"], opset=15)
    report = inspect(original)
    assert (report["names"], report["size"], report["fixed_shape"], report["opset"]) == (
        ["a", "b"],
        128,
        [128, 128],
        13,
    )
    assert report["jetpack"]["4.6"]["builds"]
    assert not report["original_jetpack"]["4.6"]["builds"]
    assert "cured by conversion: opset 15" in fruitjet("inspect", original).stdout


def test_a_file_that_cannot_be_converted_still_names_the_operator(tmp_path):
    graph = Graph()
    _, best = graph.TopK(graph.Flatten(graph.Conv(graph.picture, np.ones((8, 3, 1, 1)))), [10], outputs=2)
    original = graph.save(tmp_path / "top.onnx", graph.Mod(best, [3]))
    report = inspect(original)
    assert (report["names"], report["size"], report["parameters"]) == (None, 128, 24)
    assert report["gflops"] == pytest.approx(2 * 24 * 640**2 / 1e9)
    assert [verdict["builds"] for verdict in report["jetpack"].values()] == [False, True, True, True]
    text = fruitjet("inspect", original).stdout
    assert "Mod: TensorRT 8.2 does not have this operator" in text
    assert "fruitjet export" in text


def test_unaligned_channels_are_reported(tmp_path):
    aligned, pruned = (stack_report(tmp_path / "stack.onnx", width) for width in (64, 51))
    assert (aligned["unaligned_layers"], aligned["notes"]) == ({}, [])
    assert pruned["unaligned_layers"] == {"Conv_0": 51, "Conv_2": 51}
    assert "(51) is not a multiple of 8" in fruitjet("inspect", tmp_path / "stack.onnx").stdout


@pytest.mark.parametrize(("mask_shape", "filters"), [((64, 1, 1, 1), 32), ((1, 64, 1, 1), 0)])
def test_zeroed_weights_are_reported_and_cost_the_same(tmp_path, mask_shape, filters):
    dense = stack_report(tmp_path / "stack.onnx", 64)
    sparse = stack_report(tmp_path / "stack.onnx", 64, mask=np.arange(64).reshape(mask_shape) % 2)
    assert (sparse["parameters"], sparse["gflops"]) == (dense["parameters"], dense["gflops"])
    assert sparse["zero_share"] == pytest.approx(64 * 64 * 9 / 2 / dense["parameters"])
    assert sparse["zeroed_filters"] == filters
    assert "47% of the weights are zero" in sparse["notes"][0]


def test_mistakes(blob_model, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(blob_model.read_bytes()[:300])
    assert "cut short" in fruitjet("inspect", tmp_path / "cut.onnx", expect=1).stderr
    assert "End its name in .json" in fruitjet("inspect", blob_model, "--json", blob_model, expect=1).stderr
