"""However a file was stored, its conversion gives the original's answers."""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

from fruitjet.core.card import read_card
from fruitjet.core.errors import ModelError
from fruitjet.export.foreign import convert as conversion
from fruitjet.export.graph_facts import opset_of
from fruitjet.runtime import Detector
from tests.support.commands import fruitjet
from tests.support.foreign import SCORES, SIZE, STRIDES, Graph, dense_rows

NEWEST_OPSET = 15 if onnxruntime.__version__.startswith("1.10.") else 18
needs_opset_18 = pytest.mark.skipif(NEWEST_OPSET < 18, reason="needs a newer ONNX Runtime than a Nano's")


def network(graph, batch=0, middle=lambda features: features):
    """A real, if tiny, three-class network in YOLOv8's layout."""
    random = np.random.RandomState(0)
    features = middle(graph.Conv(graph.picture, random.normal(size=(8, 3, 1, 1))))
    levels = [graph.Conv(features, random.normal(size=(7, 8, 1, 1)) / 4, strides=[s, s]) for s in STRIDES]
    table = graph.Sigmoid(graph.Concat(*(graph.Reshape(level, [batch, 7, -1]) for level in levels), axis=2))
    return graph.Mul(table, np.reshape([100.0, 100, 30, 30, 1, 1, 1], (1, 7, 1)))


def plain_file(path, shape=(1, 3, SIZE, SIZE), **metadata):
    graph = Graph(shape)
    return graph.save(path, network(graph), **metadata)


def run(path, picture):
    return onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"]).run(None, {"images": picture})


def assert_agrees(output, reference, height=SIZE, width=SIZE, tolerance=1e-4):
    picture = np.random.RandomState(1).rand(1, 3, height, width).astype(np.float32)
    x, y, w, h, *classes = run(reference, picture)[0][0]
    boxes, scores = run(output, picture)
    corners = np.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2], axis=1)
    np.testing.assert_allclose(boxes[0], corners, atol=100 * tolerance)
    np.testing.assert_allclose(scores[0], np.stack(classes, axis=1), atol=tolerance)


@pytest.fixture
def plain(tmp_path):
    return plain_file(tmp_path / "plain.onnx", (1, 3, "height", "width"))


def test_a_fixed_file_keeps_its_size(original, output, convert, plain):
    plain_file(original, (1, 3, 96, 160))
    card = convert()
    assert (card.fixed_shape, card.size, card.stride, card.parameters) == ((96, 160), 160, 32, 24 + 3 * 56)
    assert read_card(output) == card
    assert_agrees(output, plain, 96, 160)
    with pytest.raises(ModelError, match="only runs at 96x160"):
        convert(size=320)


def test_a_dynamic_file_stays_free(original, output, convert, plain):
    plain_file(original, ("batch", 3, "height", "width"), imgsz=[256, 320])
    assert [(card.size, card.fixed_shape) for card in (convert(), convert(size=64))] == [(320, None), (64, None)]
    assert_agrees(output, plain, 64, 224)


@pytest.mark.parametrize(("size", "reason"), [(100, "multiple of 32"), (0, "from 1 to"), (10**6, "from 1 to")])
def test_a_size_that_cannot_run_is_refused(original, convert, size, reason):
    plain_file(original, (1, 3, "height", "width"))
    with pytest.raises(ModelError, match=reason):
        convert(size=size)


def test_free_sides_with_a_stored_grid_count_as_fixed(original, convert):
    graph = Graph((1, 3, "height", "width"))
    graph.save(original, graph.Add(network(graph), np.zeros((1, 7, 336))))
    assert convert(size=SIZE).fixed_shape == (SIZE, SIZE)


def test_a_file_for_grey_pictures_is_given_grey(original, output, convert):
    graph = Graph((1, 1, SIZE, SIZE))
    brightness = graph.Reshape(graph.GlobalAveragePool(graph.Conv(graph.picture, np.ones((1, 1, 1, 1)))), [1, 1, 1])
    rows, is_score = dense_rows(3).T[None], np.arange(7)[None, :, None] >= 4
    graph.save(original, graph.Add(graph.Mul(rows * is_score, brightness), rows * ~is_score))
    convert()
    with Detector(output, backend="cpu") as detector:
        scores = detector.detect(np.full((SIZE, SIZE, 3), (50, 250, 200), np.uint8)).scores
    grey = cv2.cvtColor(np.uint8([[[50, 250, 200]]]), cv2.COLOR_BGR2GRAY)[0, 0]
    np.testing.assert_allclose(scores, SCORES * grey / 255, atol=0.003)


def test_a_backbone_that_is_coarser_than_the_recorded_stride_stays_free(original, convert):
    def through_stride_32(x):
        return graph.Add(
            x, graph.Resize(graph.MaxPool(x, kernel_shape=[32, 32], strides=[32, 32]), [], [1.0, 1, 32, 32])
        )

    graph = Graph((1, 3, "height", "width"))
    graph.save(original, network(graph, middle=through_stride_32), stride=16)
    card = convert(size=SIZE)
    assert (card.stride, card.fixed_shape) == (32, None)


def test_a_fixed_batch_becomes_one_picture(original, output, convert, plain):
    graph = Graph((4, 3, SIZE, SIZE))
    graph.save(original, network(graph, batch=4))
    convert()
    assert_agrees(output, plain)


def test_a_batch_that_cannot_be_taken_out_is_refused(original, output, convert):
    graph = Graph((2, 3, SIZE, SIZE))
    graph.save(original, graph.Add(network(graph), np.zeros((2, 1, 1))))
    with pytest.raises(ModelError, match="batch of 1"):
        convert()
    assert not output.exists()


def test_float16_in_any_node_order_becomes_float32(original, output, convert, plain):
    graph = Graph(dtype=np.float16)
    model = graph.model(network(graph))
    nodes = list(model.graph.node)[::-1]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    onnx.save(model, str(original))
    convert()
    assert_agrees(output, plain, tolerance=2e-3)
    assert TensorProto.FLOAT16 not in {tensor.data_type for tensor in onnx.load(str(output)).graph.initializer}


def test_bytes_that_the_graph_scales_itself(original, output, convert, plain):
    graph = Graph(dtype=np.uint8)
    graph.dtype = np.float32
    graph.picture = graph.Div(graph.Cast(graph.picture, to=TensorProto.FLOAT), 255.0)
    graph.save(original, network(graph))
    convert()
    assert_agrees(output, plain)


def test_external_weights_are_taken_in(original, output, convert, plain):
    model = onnx.load(str(plain_file(original)))
    onnx.save(model, str(original), save_as_external_data=True, location="weights.data", size_threshold=0)
    convert()
    (original.parent / "weights.data").unlink()
    assert_agrees(output, plain)
    with pytest.raises(ModelError, match="data file beside it"):
        convert()


def test_tensors_that_share_the_contracts_names(original, output, convert, plain):
    graph = Graph(name="scores")
    table = network(graph, middle=lambda features: graph.Identity(features, name="images"))
    graph.save(original, graph.Identity(table, name="boxes"))
    convert()
    assert_agrees(output, plain)


@pytest.mark.parametrize(
    ("opset", "middle"),
    [
        (9, lambda g, x: g.Upsample(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), [1.0, 1, 2, 2])),
        (11, lambda g, x: g.Concat(*g.Split(x, outputs=2, axis=1, split=[3, 5])[::-1], axis=1)),
        (14, lambda g, x: g.HardSwish(x)),
        (15, lambda g, x: g.Reshape(x, g.Concat([1], g.Shape(x, start=1), axis=0), allowzero=1)),
        pytest.param(18, lambda g, x: g.Mish(g.Sub(x, g.ReduceMean(x, [2, 3]))), marks=needs_opset_18),
        pytest.param(
            18, lambda g, x: g.Concat(*g.Split(x, outputs=2, axis=1, num_outputs=2), axis=1), marks=needs_opset_18
        ),
    ],
)
def test_other_opsets_become_13(original, output, convert, opset, middle):
    graph = Graph()
    graph.save(original, network(graph, middle=lambda features: middle(graph, features)), opset=opset)
    convert()
    assert opset_of(onnx.load(str(output))) == 13
    assert_agrees(output, original)


@needs_opset_18
@pytest.mark.parametrize(
    "middle",
    [
        lambda g, x: g.LayerNormalization(x, np.ones(SIZE)),
        lambda g, x: g.Resize(g.Resize(x, "", [1.0, 1, 0.25, 0.25], mode="linear", antialias=1), "", [1.0, 1, 4, 4]),
    ],
)
def test_an_opset_stays_where_13_would_answer_differently(original, output, convert, middle, caplog):
    graph = Graph()
    graph.save(original, network(graph, middle=lambda features: middle(graph, features)), opset=18)
    convert()
    assert opset_of(onnx.load(str(output))) == 18
    assert "A Jetson Nano cannot build this model" in caplog.text
    assert_agrees(output, original)


def test_a_conversion_that_changes_the_answers_is_not_written(original, output, convert, monkeypatch):
    def damaged(model):
        model = real(model)
        (weights,) = (tensor for tensor in model.graph.initializer if list(tensor.dims) == [8, 3, 1, 1])
        weights.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) * np.float32(1.05), weights.name)
        )
        return model

    real = conversion.in_float32
    monkeypatch.setattr(conversion, "in_float32", damaged)
    plain_file(original)
    output.write_text("earlier")
    with pytest.raises(ModelError, match="does not match"):
        convert()
    assert output.read_text() == "earlier"


@pytest.mark.parametrize(
    ("stored", "names"),
    [
        ("{2: 'c', 0: 'a', 1: 'b'}", ("a", "b", "c")),
        ('{"0": "\\u8349\\u8393", "1": "b", "2": 7}', ("草莓", "b", "7")),
        (" ['a', \"b's\", 'c']\r\n", ("a", "b's", "c")),
        ("__import__('os')", ("class0", "class1", "class2")),
    ],
)
def test_names_as_exporters_store_them(original, convert, stored, names):
    plain_file(original, names=stored)
    assert convert().names == names
    assert convert(names=["x", "y", "z"]).names == ("x", "y", "z")


@pytest.mark.parametrize("field", ["ir_version", "opset"])
def test_a_file_too_new_for_this_machine_is_sent_to_the_workstation(original, convert, field):
    model = onnx.load(str(plain_file(original, opset=99 if field == "opset" else 13)))
    model.ir_version = 99 if field == "ir_version" else 7
    onnx.save(model, str(original))
    with pytest.raises(ModelError, match="Convert it on the workstation"):
        convert()


def test_files_that_are_no_detector_are_refused(original, convert):
    for shape in ((1, SIZE, SIZE, 3), (1, 4, SIZE, SIZE)):
        plain_file(original, shape)
        with pytest.raises(ModelError, match="not one picture"):
            convert()
    graph = Graph()
    graph.save(original, graph.Flatten(graph.GlobalAveragePool(graph.picture)))
    with pytest.raises(ModelError, match=r"no table .*\[1, 3\]"):
        convert()
    graph.save(original, graph.DequantizeLinear(graph.QuantizeLinear(network(graph), 5.0), 5.0))
    with pytest.raises(ModelError, match="fruitjet quantize"):
        convert()
    original.write_bytes(plain_file(original).read_bytes()[:500])
    with pytest.raises(ModelError, match="cut short"):
        convert()


def test_the_original_is_never_replaced(original):
    before = plain_file(original).read_bytes()
    with pytest.raises(ModelError, match="would replace"):
        conversion.convert_onnx(original, original)
    assert original.read_bytes() == before


def test_the_command_line(original, output, tmp_path, plain):
    (tmp_path / "names.txt").write_text("ripe\nunripe\nstem\n")
    fruitjet("export", plain, "-o", output, "--size", 96, "--names", tmp_path / "names.txt")
    assert (read_card(output).names, read_card(output).size) == (("ripe", "unripe", "stem"), 96)
    assert_agrees(output, plain)
