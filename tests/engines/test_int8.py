"""The INT8 file, and the CPU's form of it."""

import platform
import subprocess
import sys
from collections import Counter

import cv2
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import floats

from fruitjet.core.letterbox import Shape
from fruitjet.engines.int8.cpu_form import cpu_form
from fruitjet.engines.int8.model import read_plan, with_plan, without_quantization
from fruitjet.engines.int8.openvino_form import openvino_form
from fruitjet.engines.int8.weights import round_weights
from fruitjet.export.int8.calibration import calibrate
from fruitjet.export.int8.tensorrt_form import tensorrt_form
from fruitjet.export.int8.trials import Photos
from tests.support.convnets import Network, noise_photos, yolo_like


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return noise_photos(tmp_path_factory.mktemp("photos"))


def int8_file(model, photos):
    plan = calibrate(model, photos)[-1]
    return with_plan(tensorrt_form(model, plan), plan)


def calibrated(form, model, photos):
    return form(model, calibrate(model, photos)[-1])


def relative_error(model, form, photos):
    exact, rounded = (np.array([boxes for boxes, _ in photos.outputs(each)]) for each in (model, form))
    return np.std(rounded - exact) / np.std(exact) + abs(np.mean(rounded - exact)) / np.std(exact)


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def test_the_float_model_comes_back_bit_for_bit(photos):
    model = yolo_like()
    assert without_quantization(int8_file(model, photos)) == model


def test_the_plan_survives_saving(photos):
    plan = calibrate(yolo_like(), photos)[0]
    stored = read_plan(onnx.load_from_string(with_plan(yolo_like(), plan).SerializeToString()))
    np.testing.assert_equal(stored._asdict(), plan._asdict())


def test_maps_stay_in_bytes_from_the_picture_to_the_last_convolution(photos):
    counts = operators(calibrated(cpu_form, yolo_like(), photos))
    assert (counts["QLinearConv"], counts["Conv"]) == (5, 1)
    assert (counts["QuantizeLinear"], counts["DequantizeLinear"]) == (1, 1)
    assert counts["Transpose"] == 3  # in, out, and the decoding's own
    assert counts["MaxPool"] == counts["Resize"] == counts["Add"] == 0


def test_a_relu_network_stays_in_bytes_and_its_relus_cost_nothing(photos):
    net = Network()
    first = net.node("Relu", net.conv("images", 3, 8))
    second = net.node("Relu", net.conv(first, 8, 8))
    model = net.finish(net.node("Concat", second, net.conv(first, 8, 8), axis=1), 16)
    form = calibrated(cpu_form, model, photos)
    counts = operators(form)
    assert (counts["QuantizeLinear"], counts["DequantizeLinear"], counts["Relu"]) == (1, 1, 0)
    assert counts["Clip"] == 1  # for the one that shares its range with negative values
    assert relative_error(model, form, photos) < 0.05


def test_openvinos_form_rounds_the_same_layers_and_is_close_to_float(photos):
    form = calibrated(openvino_form, yolo_like(), photos)
    onnx.checker.check_model(form)
    assert sum(tensor.data_type == onnx.TensorProto.INT8 for tensor in form.graph.initializer) == 5
    assert 0 < relative_error(yolo_like(), form, photos) < 0.06


def test_settings_in_constant_nodes_serve_as_well_as_initializers(photos):
    model = yolo_like()
    (resize,) = (node for node in model.graph.node if node.op_type == "Resize")
    (scales,) = (tensor for tensor in model.graph.initializer if tensor.name == resize.input[2])
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [scales.name], value=scales))
    model.graph.initializer.remove(scales)
    assert operators(calibrated(cpu_form, model, photos))["Resize"] == 0


@pytest.mark.parametrize("shape", [Shape(64, 64), Shape(32, 96), Shape(96, 32)])
def test_the_cpu_form_is_close_to_float_at_any_shape(photos, shape):
    model, reshaped = yolo_like(), Photos(photos.pictures, lambda frame: shape)
    assert 0 < relative_error(model, calibrated(cpu_form, model, reshaped), reshaped) < 0.06


@pytest.mark.parametrize("kept", range(5))
def test_any_layer_can_stay_in_float(photos, kept):
    model = yolo_like()
    plan = calibrate(model, photos)[-1]
    del plan.layers[list(plan.layers)[kept]]
    form = cpu_form(model, plan)
    assert operators(form)["Conv"] == 2
    assert relative_error(model, form, photos) < 0.05


def swapped_by_split(net, source):
    net.node("Split", source, net.ints(3, 5), outputs=["first", "second"], axis=1)
    return net.node("Concat", "second", "first", axis=1)


def swapped_by_slices(net, source):
    halves = [net.node("Slice", source, net.ints(start), net.ints(start + 4), net.ints(-3)) for start in (4, 0)]
    return net.node("Concat", *halves, axis=-3)


def zeroed_filters(net, source):
    return net.conv(source, 8, 8, weights=net.random.randn(8, 8, 3, 3) * (np.arange(8) < 2)[:, None, None, None] / 8)


def attention(net, source):
    rows = net.node("Reshape", source, net.ints(1, 2, 4, -1))
    weights = net.node("Softmax", net.node("MatMul", rows, net.node("Transpose", rows, perm=[0, 1, 3, 2])))
    mixed = net.node("Reshape", net.node("MatMul", net.node("Sigmoid", weights), rows), net.node("Shape", source))
    return net.node("Add", mixed, net.conv(source, 8, 8, group=8))


def gate(net, source):
    squeezed = net.conv(net.node("GlobalAveragePool", source), 8, 8, kernel=1)
    return net.node("Mul", source, net.node("Sigmoid", squeezed))


def resized(net, source, *scales, **how):
    return net.node("Resize", source, "", net.constant([1, 1, *scales], np.float32), **how)


BLOCKS = {
    "split": swapped_by_split,
    "slices": swapped_by_slices,
    "every other row": lambda net, x: net.node("Slice", x, net.ints(1), net.ints(999), net.ints(2), net.ints(2)),
    "leaky ReLU": lambda net, x: net.node("LeakyRelu", net.conv(x, 8, 8), alpha=0.1),
    "ReLU": lambda net, x: net.node("Relu", net.conv(x, 8, 8)),
    "hard swish": lambda net, x: net.node("Mul", x, net.node("HardSigmoid", x, alpha=1 / 6)),
    "depthwise": lambda net, x: net.layer(x, 8, 8, group=8),
    "grouped, with no bias": lambda net, x: net.layer(x, 8, 8, group=2, bias=False),
    "odd widths": lambda net, x: net.layer(net.layer(x, 8, 13), 13, 8),
    "zeroed filters": zeroed_filters,
    "dead layer": lambda net, x: net.node("Add", x, net.conv(x, 8, 8, bias=False, weights=np.zeros((8, 8, 3, 3)))),
    "halving pool": lambda net, x: net.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], storage_order=0),
    "linear upsampling": lambda net, x: resized(net, x, 2, 2, mode="linear"),
    "uneven upsampling": lambda net, x: resized(net, x, 3, 1),
    "attention": attention,
    "gate": gate,
}


@pytest.mark.parametrize("block", BLOCKS)
def test_all_forms_follow_float_through_other_blocks(photos, block):
    net = Network()
    model = net.finish(net.layer(BLOCKS[block](net, net.layer("images", 3, 8, stride=2)), 8, 8), 8)
    for form in (cpu_form, openvino_form, tensorrt_form):
        assert relative_error(model, calibrated(form, model, photos), photos) < 0.06


@pytest.mark.parametrize(("block", "is_rounded"), [("attention", False), ("depthwise", True), ("dead layer", True)])
def test_tensorrt_gets_a_depthwise_layer_that_feeds_a_sum_in_float(photos, block, is_rounded):
    net = Network()
    model = net.finish(net.layer(BLOCKS[block](net, net.layer("images", 3, 8, stride=2)), 8, 8), 8)
    nodes = int8_file(model, photos).graph.node
    rounded = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    inputs = [[name in rounded for name in node.input[:2]] for node in nodes if node.op_type == "Conv"]
    assert inputs[:3] == [[True, True], [is_rounded, is_rounded], [True, True]]


@pytest.mark.parametrize(("kernel", "padding"), [(3, 1), (6, 2), (7, 3), (5, 2), (4, 1), (3, 0), (2, 0), (1, 0)])
def test_any_halving_stem_runs_over_blocks_of_pixels(photos, kernel, padding):
    net = Network()
    weights = net.constant(net.random.randn(8, 3, kernel, kernel), np.float32)
    stem = net.node("Conv", "images", weights, strides=[2, 2], pads=[padding] * 4)
    model = net.finish(net.conv(stem, 8, 8), 8)
    form = calibrated(cpu_form, model, photos)
    assert operators(form)["SpaceToDepth"] == 1
    assert relative_error(model, form, photos) < 0.04


@pytest.mark.parametrize("form", [cpu_form, openvino_form])
def test_the_bias_makes_up_for_rounded_weights(photos, form):
    net = Network()
    weights = np.full((8, 3, 5, 5), 0.003)  # each rounds to zero beside the large one; together they matter
    weights[:, 0, 2, 2] = 1
    model = net.finish(net.layer(net.conv("images", 3, 8, kernel=5, weights=weights), 8, 8), 8)
    plan = calibrate(model, photos)[-1]
    blind = plan._replace(layers={name: 0 * means for name, means in plan.layers.items()})
    corrected, uncorrected = (relative_error(model, form(model, each), photos) for each in (plan, blind))
    assert corrected < uncorrected / 2


@settings(derandomize=True, deadline=None, max_examples=60)
@given(arrays(np.float32, array_shapes(min_dims=4, max_dims=4, max_side=4), elements=floats(-8, 8, width=32)))
def test_no_two_neighbouring_products_can_overflow_16_bits(weights):
    rounded, scales = round_weights(weights, np.full(len(weights), 1e-6))
    rows = rounded.astype(int).transpose(0, 2, 3, 1).reshape(len(weights), -1)
    assert np.abs(255 * (rows[:, 1:] + rows[:, :-1])).max(initial=0) < 2**15
    assert (np.abs(rounded - weights / scales[:, None, None, None]) <= 0.5001).all()


RUN_ON_WHITE = """
import sys, numpy, onnxruntime
for path in sys.argv[1:]:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    print(session.run(None, {"images": numpy.ones((1, 3, 8, 8), "f")})[0][0, 27, 0])
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 saturates")
def test_a_cpu_without_vnni_does_not_saturate(program, tmp_path, monkeypatch):
    haswell = [program("qemu-x86_64"), "-cpu", "Haswell", sys.executable, "-c", RUN_ON_WHITE]
    net = Network()
    stem = net.conv("images", 3, 16, weights=np.ones((16, 3, 3, 3)), bias=False)
    model = net.finish(net.layer(stem, 16, 16, weights=np.ones((16, 16, 3, 3)) / 100), 16)
    cv2.imwrite(str(tmp_path / "white.png"), np.full((8, 8, 3), 255, np.uint8))
    white = Photos([tmp_path / "white.png"], lambda frame: frame)
    onnx.save(calibrated(cpu_form, model, white), str(tmp_path / "ours.onnx"))
    monkeypatch.setattr("fruitjet.engines.int8.cpu_form.round_weights", at_eight_bits)
    onnx.save(calibrated(cpu_form, model, white), str(tmp_path / "control.onnx"))

    ours, control = map(float, subprocess.check_output([*haswell, "ours.onnx", "control.onnx"], cwd=tmp_path).split())
    exact = white.outputs(model)[0][0][0, 27, 0]
    assert ours == pytest.approx(exact, rel=0.02)
    assert control != pytest.approx(exact, rel=0.2)


def at_eight_bits(weights, least_scales):
    scales = weights.max(axis=(1, 2, 3)) / 127
    return np.round(weights / scales[:, None, None, None]), scales
