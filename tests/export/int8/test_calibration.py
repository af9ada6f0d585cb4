import cv2
import numpy as np
import pytest

from fruitjet.core.card import INPUT
from fruitjet.core.errors import ModelError
from fruitjet.core.images import read_image
from fruitjet.engines.editing import constants_of
from fruitjet.export.int8.calibration import calibrate
from fruitjet.export.int8.tensorrt_form import tensorrt_form
from fruitjet.export.int8.trials import Photos, distortion
from fruitjet.export.targets import blockers_by_jetpack
from fruitjet.runtime import Detector
from tests.support.blobs import blob_graph
from tests.support.convnets import Network, noise_photos, write_network, yolo_like


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return noise_photos(tmp_path_factory.mktemp("photos"))


def test_calibration_feeds_the_model_exactly_what_inference_does(photos, tmp_path):
    """Calibrating on 0..255, or in BGR, is the classic way to get an INT8 model that finds nothing."""
    model = yolo_like()
    with Detector(write_network(tmp_path / "model.onnx", model), backend="cpu") as detector:
        inferred = detector.engine.run(read_image(photos.pictures[0]), lambda dense: dense.boxes.copy())
    np.testing.assert_allclose(photos.outputs(model)[0][0][0], inferred, atol=1e-3)


def test_ranges_are_percentiles_of_the_photos_extremes(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(5)]
    for index, path in enumerate(paths):
        cv2.imwrite(str(path), np.full((32, 32, 3), (0, 0, 51 * index), np.uint8))  # red, from 0 to 0.8
    net = Network()
    weights = np.array([[10, 0, 0], [-20, 0, 0]]).reshape(2, 3, 1, 1)
    plain, gated = (net.conv(INPUT, 3, 2, kernel=1, weights=weights, bias=False) for _ in range(2))
    model = net.finish(net.node("Add", plain, net.silu(gated)), 2)
    plans = calibrate(model, Photos(paths, lambda frame: frame))
    np.testing.assert_allclose([plan.ranges[plain] for plan in plans], [[-4, 2], [-8, 4], [-12, 6], [-16, 8]], 0.01)
    np.testing.assert_allclose(plans[-1].ranges[gated], [-6.5, 8], 0.01)  # SiLU makes nothing of the rest
    np.testing.assert_allclose(plans[0].layers[plain], [0.4, 0, 0], 0.01)
    assert plans[0].ranges[INPUT].tolist() == [0, 1]


def test_a_model_with_only_a_last_convolution_is_refused(photos):
    with pytest.raises(ModelError, match="would gain nothing"):
        calibrate(blob_graph(), photos)


def test_the_tensorrt_form_keeps_tensorrts_rules(photos):
    model = yolo_like()
    form = tensorrt_form(model, calibrate(model, photos)[0])
    constants, makers = constants_of(form.graph), {node.output[0]: node for node in form.graph.node}
    assert not any(blockers_by_jetpack(form).values())

    def rounding(name):
        """The tensor behind a Q/DQ pair, and its scale."""
        dequantize = makers[name]
        quantize = makers[dequantize.input[0]]
        assert (quantize.op_type, quantize.input[1:]) == ("QuantizeLinear", dequantize.input[1:])
        assert not constants[quantize.input[2]].any()
        return quantize.input[0], constants[quantize.input[1]]

    layers = [node for node in form.graph.node if node.op_type == "Conv"][:-1]
    for layer in layers:
        weights, scales = rounding(layer.input[1])
        np.testing.assert_allclose(scales * 127, np.abs(constants[weights]).max(axis=(1, 2, 3)), 1e-6)
        assert rounding(layer.input[0])[1].shape == ()
        assert {node.op_type for node in form.graph.node if layer.output[0] in node.input} == {"Sigmoid", "Mul"}
    (shortcut,) = (node for node in form.graph.node if node.op_type == "Add")
    assert rounding(shortcut.input[0]) == rounding(layers[1].input[0])
    assert makers[shortcut.input[1]].op_type == "Mul"
    assert rounding(layers[2].input[0])[1] == rounding(layers[4].input[0])[1]  # a map, and a Concat that takes it in


def test_distortion_adds_moved_scores_to_lost_overlap_and_ignores_the_background():
    boxes = np.array([[[0, 0, 10, 20], [0, 0, 5, 5]]], np.float32)
    exact = [[boxes, np.array([[[0.8], [0.001]]])]]
    moved = [[boxes + np.array([[1, 0, 0, 2], [9, 9, 9, 9]]), np.array([[[0.7], [0.002]]])]]
    assert distortion(exact, exact) == 0
    assert distortion(exact, moved) == pytest.approx(0.1 + 0.8 * (1 / 10 + 2 / 20))
