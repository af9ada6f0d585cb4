"""Boxes at the wanted cells only, against the whole model in ONNX Runtime."""

import importlib.util

import numpy as np
import onnx
import pytest

from fruitjet.core.files import cache_dir
from fruitjet.core.images import list_images, read_image
from fruitjet.core.letterbox import Shape, shape_of, to_tensor
from fruitjet.core.nms import Thresholds, select
from fruitjet.engines import forms
from fruitjet.engines.box_head import split_box_head
from fruitjet.engines.check import pattern
from fruitjet.engines.onnx_runtime import open_session
from fruitjet.export.int8.quantize import quantize
from fruitjet.runtime import Detector
from tests.support.convnets import Network, noise_photos, write_network

SHAPE = Shape(64, 96)
BACKENDS = ["cpu", *["openvino"] * bool(importlib.util.find_spec("openvino"))]


def two_layers(net, source):
    return net.layer(net.layer(source, 8, 8), 8, 8)


def detector(branch=two_layers, bins=4, centre=0.5):
    """Two levels with a head like YOLOv8's, for one input shape."""
    net = Network()
    fine = net.layer(net.layer("images", 3, 8, stride=2), 8, 8, stride=2)
    boxes, scores = [], []

    def rows(source, outputs, *shape):
        cells = net.node("Transpose", net.conv(source, 8, outputs, kernel=1), perm=[0, 2, 3, 1])
        return net.node("Reshape", cells, [1, -1, *shape])

    for stride, features in ((4, fine), (8, net.layer(fine, 8, 8, stride=2))):
        sides = rows(branch(net, features), 4 * bins, 4, bins)
        if bins > 1:
            sides = net.node("Mul", net.node("Softmax", sides, axis=3), np.arange(bins, dtype=float))
        y, x = np.indices((SHAPE.height // stride, SHAPE.width // stride)).reshape(2, -1) + centre
        offsets = net.node("Mul", net.node("ReduceSum", sides, [3], keepdims=0), [-1.0, -1.0, 1.0, 1.0])
        boxes.append(net.node("Mul", net.node("Add", offsets, np.c_[x, y, x, y]), float(stride)))
        scores.append(net.node("Sigmoid", rows(net.layer(features, 8, 8), 4, 4)))
    net.node("Concat", *boxes, outputs=["boxes"], axis=1)
    net.node("Concat", *scores, outputs=["scores"], axis=1)
    return net.model


def run(model, image):
    return [output[0] for output in open_session(model).run(None, {"images": to_tensor(image, SHAPE)})]


@pytest.mark.parametrize("bins", [1, 4])
@pytest.mark.parametrize(
    "branch",
    [
        two_layers,
        lambda net, x: net.node("LeakyRelu", net.conv(x, 8, 8, kernel=5, bias=False), alpha=0.2),
        lambda net, x: net.layer(net.node("Clip", net.conv(x, 8, 8, kernel=1), 0.0, 1.0), 8, 8),
        lambda net, x: x,
    ],
)
def test_wanted_rows_get_the_models_boxes_even_at_the_edges(branch, bins):
    model, image = detector(branch, bins), pattern(SHAPE)[::-1]
    split = split_box_head(model, SHAPE)
    boxes, scores = run(model.SerializeToString(), image)
    assert sum(node.op_type == "Conv" for node in split.trunk.graph.node) == 7
    for conf in np.percentile(scores.max(axis=1), [0, 50, 97, 100]).astype(np.float32):
        expected = boxes * (scores.max(axis=1, keepdims=True) > conf)
        np.testing.assert_allclose(run(split.joined(conf).SerializeToString(), image)[0], expected, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"centre": 0.0},
        {"branch": lambda net, x: net.layer(x, 8, 8, group=8)},
        {"branch": lambda net, x: net.node("Add", x, two_layers(net, x))},
        {"branch": lambda net, x: net.node("Mul", net.layer(x, 8, 8), net.node("GlobalAveragePool", x))},
        {"branch": lambda net, x: net.node("Add", net.conv(x, 8, 8), net.conv(x, 8, 8, kernel=1))},
    ],
)
def test_a_head_that_works_in_another_way_stays_whole(options):
    assert split_box_head(detector(**options), SHAPE) is None


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_reference_gives_the_same_detections_either_way(shared, strawberry_model, backend):
    images = list(map(read_image, list_images(shared / "data/strawberries/images/val")[:3]))
    whole = open_session(str(strawberry_model))
    with Detector(strawberry_model, backend=backend, precision="fp32") as split:
        assert forms.load_form(strawberry_model, split.card, None).box_head
        for image, result in zip(images, split.stream(images)):
            dense = split.engine.submit(image, lambda dense: dense._replace(scores=None)).result()
            boxes, scores = whole.run(None, {"images": to_tensor(image, split.input_shape(shape_of(image)))})
            expected = select(boxes[0], scores[0], Thresholds(), dense.letterbox)
            assert len(expected)
            np.testing.assert_allclose(result.detections.boxes, expected.boxes, atol=0.01)
            np.testing.assert_allclose(dense.boxes, boxes[0], atol=0.01)


@pytest.mark.parametrize("backend", BACKENDS)
def test_int8_rounds_the_trunk_and_leaves_the_head_in_float(tmp_path, backend):
    model = write_network(tmp_path / "float.onnx", detector(), gflops=1000, fixed_shape=SHAPE, size=96)
    (tmp_path / "photos").mkdir()
    image = read_image(noise_photos(tmp_path / "photos").pictures[0])
    card = quantize(model, tmp_path / "photos", tmp_path / "int8.onnx", max_drop=100)
    assert (card.accuracy["cpu_layers"], card.accuracy["tensorrt_layers"]) == (5, 9)
    with Detector(tmp_path / "int8.onnx", backend=backend) as rounded:
        assert rounded.engine.info.precision == "int8"
        boxes = rounded.engine.run(image, lambda dense: dense.boxes.copy())
    assert 0 < np.abs(boxes - run(str(model), image)[0]).mean() < 0.2


def test_only_the_newest_forms_are_kept_and_an_open_engine_needs_none(tmp_path, monkeypatch):
    monkeypatch.setattr(forms, "_CACHED_FORMS", 2)
    card = {"gflops": 1000, "fixed_shape": SHAPE, "size": 96}
    first, *others = (
        Detector(write_network(tmp_path / "model.onnx", detector(bins=bins), **card), backend="cpu")
        for bins in (2, 3, 4)
    )
    assert len(list(cache_dir().glob("forms/*"))) == 2
    boxes = first.engine.run(pattern(SHAPE), lambda dense: dense.boxes.copy())
    np.testing.assert_allclose(boxes, run(detector(bins=2).SerializeToString(), pattern(SHAPE))[0], atol=1e-3)
    for each in (first, *others):
        each.close()


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_order_of_a_models_outputs_does_not_matter(tmp_path, backend):
    model = onnx.load(str(write_network(tmp_path / "model.onnx", detector(), fixed_shape=SHAPE, size=96)))
    model.graph.output.reverse()
    onnx.save(model, str(tmp_path / "reversed.onnx"))
    with Detector(tmp_path / "reversed.onnx", backend=backend, precision="fp32") as opened:
        boxes = opened.engine.run(pattern(SHAPE), lambda dense: dense.boxes.copy())
    np.testing.assert_allclose(boxes, run(str(tmp_path / "model.onnx"), pattern(SHAPE))[0], atol=1e-3)
