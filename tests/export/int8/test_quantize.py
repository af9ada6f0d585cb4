import shutil

import cv2
import numpy as np
import onnx
import pytest

from fruitjet.core.card import read_card
from fruitjet.core.errors import DataError, FruitjetError, ModelError
from fruitjet.core.letterbox import Shape
from fruitjet.engines.int8.model import read_plan
from fruitjet.evaluation.accuracy import evaluate
from fruitjet.evaluation.datasets import load_dataset
from fruitjet.export.int8.data import divide
from fruitjet.export.int8.quantize import OverBudgetError, quantize
from fruitjet.export.model_file import write_model_file
from fruitjet.runtime import Detector
from tests.evaluation.saving import photo, save, voc, voc_object
from tests.support.blobs import NAMES, picture
from tests.support.convnets import write_blob_photos, write_deep_blob_model
from tests.support.gpu import stand_in

LAYERS = {f"layer{index}" for index in range(8)}


def write_data(folder):
    write_blob_photos(folder, "train")
    return write_blob_photos(folder, "val", count=4, seed=1)


@pytest.fixture
def data(tmp_path):
    return write_data(tmp_path / "data")


@pytest.fixture
def model(tmp_path):
    return write_deep_blob_model(tmp_path / "model.onnx")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "int8.onnx"


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    """The file that `model` and `data` give, and its card."""
    folder = tmp_path_factory.mktemp("quantized")
    output = folder / "int8.onnx"
    return output, quantize(write_deep_blob_model(folder / "model.onnx"), write_data(folder / "data"), output)


def float_layers(path):
    """Those of the CPU form, and those of the TensorRT form."""
    model = onnx.load(str(path))
    weights = {tensor.name for tensor in model.graph.initializer}
    unrounded = {node.output[0] for node in model.graph.node if node.op_type == "Conv" and node.input[1] in weights}
    return LAYERS - set(read_plan(model).layers), LAYERS & unrounded


def test_a_model_that_loses_nothing_is_rounded_throughout_and_keeps_its_scores(quantized):
    output, card = quantized
    assert read_card(output) == card
    assert (card.precision, card.names) == ("int8", NAMES)
    assert float_layers(output) == (set(), set())
    assert [card.accuracy[key] for key in ("data", "photos", "cpu_map50_95", "tensorrt_map50_95")] == [
        "the val split",
        4,
        1,
        1,
    ]
    # One step for pixels and probabilities alike would turn these scores into zeros.
    with Detector(output, backend="cpu", size=640) as detector:
        found = detector.detect(picture(360, 640, red=(500, 10, 630, 200), blue=(5, 6, 70, 80)))
    assert found.boxes.tolist() == [[500, 10, 630, 200], [5, 6, 70, 80]]
    np.testing.assert_allclose(found.scores, [0.9, 0.5])


def test_each_form_keeps_just_its_sensitive_layers_in_float(tmp_path, data, output):
    model = write_deep_blob_model(tmp_path / "model.onnx", outliers=(1, 1, 1, 5000, 1, 1, 1, 1))
    card = quantize(model, data, output)
    assert float_layers(output) == ({"layer3", "layer4"}, {"layer4"})  # TensorRT rounds inputs only
    assert card.accuracy["cpu_drop"] == card.accuracy["tensorrt_drop"] == 0


def test_a_budget_that_cannot_be_met_leaves_the_output_as_it_was(tmp_path, data, output):
    model = write_deep_blob_model(tmp_path / "model.onnx", outliers=(5000,) * 8)
    output.write_bytes(b"earlier")
    with pytest.raises(OverBudgetError, match=r"most layers in float.*train split.*Nothing was written"):
        quantize(model, data, output)
    assert output.read_bytes() == b"earlier"


def test_validation_photos_can_fail_a_model_but_never_shape_it(tmp_path, data, output):
    model = write_deep_blob_model(tmp_path / "model.onnx", outliers=(1, 1, 1, 20, 1, 1, 1, 1))
    quantize(model, data, output, max_drop=60)
    first = onnx.load(str(output)).graph
    write_blob_photos(data, "val", count=4, red=129)  # so faint that coarse steps lose it: one class of two
    with pytest.raises(OverBudgetError, match=r"loses 50\.00 points of mAP on the val split \(4 photos\)"):
        quantize(model, data, output, max_drop=49)
    card = quantize(model, data, output, max_drop=60)
    assert onnx.load(str(output)).graph == first
    with Detector(output, backend="cpu") as detector:
        assert evaluate(detector, load_dataset(data)).map50 == card.accuracy["cpu_map50"] == 0.5


def test_without_labels_agreement_guides_the_choice(tmp_path, output):
    model = write_deep_blob_model(tmp_path / "model.onnx", outliers=(1, 5000, 1, 1, 1, 1, 1, 1))
    card = quantize(model, write_blob_photos(tmp_path / "photos", labelled=False), output)
    assert (card.accuracy["against"], card.accuracy["photos"], card.accuracy["cpu_map50_95"]) == ("FP32", 3, 1)
    assert float_layers(output) == ({"layer1", "layer2"}, {"layer2"})


@pytest.mark.parametrize(
    ("labelled_splits", "titles"),
    [
        ({"train": True, "val": True, "test": True}, ("the train split", "the val split")),
        ({"train": True, "test": True}, ("the train split", "the test split")),
        ({"val": True}, ("half of the val split",) * 2),
        ({"train": False, "val": True}, ("half of the val split",) * 2),
        ({"": True}, ("half of the data",) * 2),
        ({"train": False, "val": False}, ("half of the data",) * 2),
    ],
)
def test_no_photo_serves_both_to_choose_and_to_report(tmp_path, labelled_splits, titles):
    for split, labelled in labelled_splits.items():
        write_blob_photos(tmp_path, split, labelled=labelled)
    choosing, reporting = divide(tmp_path, NAMES)
    assert (choosing.title, reporting.title) == titles
    assert set(choosing.paths).isdisjoint(reporting.paths)
    assert min(len(choosing.paths), len(reporting.paths)) >= 3
    assert (reporting.labels is not None) == any(labelled_splits.values())


def test_a_fixed_shape_is_kept(tmp_path, data, output):
    model = write_deep_blob_model(tmp_path / "model.onnx", fixed_shape=Shape(96, 64))
    graph = onnx.load(str(model))
    for side, value in zip(graph.graph.input[0].type.tensor_type.shape.dim, (1, 3, 96, 64)):
        side.dim_value = value
    write_model_file(graph, read_card(model), model)
    assert quantize(model, data, output).fixed_shape == (96, 64)
    with Detector(output, backend="cpu") as detector:
        assert detector.detect(picture(48, 64, green=(3, 4, 30, 40))).boxes.tolist() == [[3, 4, 30, 40]]


@pytest.mark.parametrize(("tensorrt", "precision"), [("10", "int8"), ("8.2", "fp16")])
def test_the_same_file_builds_on_an_orin_and_on_a_nano(quantized, tmp_path, tensorrt, precision):
    output, _ = quantized
    with stand_in(tmp_path, tensorrt), Detector(output, backend="tensorrt") as detector:
        assert detector.engine.info.precision == precision
        assert detector.detect(picture(64, 64, blue=(3, 4, 30, 40))).boxes.tolist() == [[3, 4, 30, 40]]


def test_unusable_models_are_refused(quantized, model, data, output):
    with pytest.raises(ModelError, match="already INT8"):
        quantize(quantized[0], data, output)
    old = onnx.load(str(model))
    old.opset_import[0].version = 11
    write_model_file(old, read_card(model), model)
    with pytest.raises(ModelError, match="needs opset 13"):
        quantize(model, data, output)


def test_unusable_photos_are_refused(model, output, tmp_path):
    folder = write_blob_photos(tmp_path / "photos", count=3, labelled=False)
    with pytest.raises(DataError, match="at least 4 photos"):
        quantize(model, folder, output)
    shutil.rmtree(str(folder))
    folder.mkdir()
    for index in range(4):
        cv2.imwrite(str(folder / f"{index}.png"), picture(48, 64))
    with pytest.raises(DataError, match="finds nothing"):
        quantize(model, folder, output)


@pytest.mark.parametrize("max_drop", [-1, 101, float("nan")])
def test_a_senseless_budget_is_refused(model, data, output, max_drop):
    with pytest.raises(FruitjetError, match="from 0 to 100"):
        quantize(model, data, output, max_drop=max_drop)


def test_a_tiled_model_is_judged_on_tiles_and_keeps_its_tile(model, tmp_path, output):
    """Shrunk whole to the input, these boxes would be off by several pixels."""
    size = read_card(model).size
    for number in range(4):
        box = (size + 31 * number, 51, size + 31 * number + 13, 64)
        labels = voc(voc_object("red", box), height=2 * size, width=5 * size)
        save(tmp_path / "large", {f"{number}.png": photo(2 * size, 5 * size, red=box), f"{number}.xml": labels})
    card = quantize(model, tmp_path / "large", output, tile=size)
    assert (read_card(output).tile, card.accuracy["fp32_map50_95"], card.accuracy["cpu_map50_95"]) == (size, 1, 1)
