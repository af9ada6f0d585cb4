"""The export check excuses what rounding does to an unstable network, and nothing else."""

import copy

import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn

from fruitjet.core.card import INPUT
from fruitjet.core.letterbox import Shape
from fruitjet.engines.onnx_runtime import open_session
from fruitjet.export.checking_torch import graph_differs
from fruitjet.export.compare import outputs_differ
from fruitjet.export.tracing_torch import to_onnx, trial_images
from fruitjet.networks.catalogue import build_network

PICTURES = [trial_images(Shape(192, 320)), trial_images(Shape(160, 96), soft=True)]


@pytest.fixture(scope="module")
def mobilenet():
    """A MobileNetV3 with SE, whose BatchNorms have seen only gentle pictures, and its graph."""
    torch.manual_seed(1)
    network = build_network("yolov5:width=0.25,backbone=mobilenetv3", 3)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        network.train().raw(0.4 + 0.5 * nn.functional.interpolate(torch.rand(4, 3, 16, 16), 128, mode="bilinear"))
    return network.eval(), to_onnx(network, 32)


@torch.no_grad()
def test_magnified_rounding_is_no_mismatch(mobilenet):
    network, graph = mobilenet
    found = open_session(graph.SerializeToString()).run(None, {INPUT: PICTURES[0].numpy()})
    assert outputs_differ([x.numpy() for x in network(PICTURES[0])], found)  # more than a stable network is allowed
    assert graph_differs(graph, network, PICTURES) is None


class Restless(nn.Module):
    """Its first answer is 20 pixels off, and later ones are `drift` away from that."""

    def __init__(self, network, drift):
        super().__init__()
        self.network, self.shifts = network, [20 + drift, 20]

    def forward(self, images):
        boxes, scores = self.network(images)
        return boxes + self.shifts.pop(), scores


@pytest.mark.parametrize("drift", [10, float("nan")])
def test_no_instability_excuses_a_large_error(mobilenet, drift):
    network, graph = mobilenet
    assert "boxes differ" in graph_differs(graph, Restless(network, drift), PICTURES[1:])


def setting(operator, name, value):
    def change(graph):
        node = next(node for node in graph.node if node.op_type == operator)
        kept = [entry for entry in node.attribute if entry.name != name]
        del node.attribute[:]
        node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])

    return change


def weights(position, edit):
    def change(graph):
        name = [node for node in graph.node if node.op_type == "Conv"][position].input[1]
        (tensor,) = (tensor for tensor in graph.initializer if tensor.name == name)
        tensor.CopyFrom(numpy_helper.from_array(edit(numpy_helper.to_array(tensor)), name))

    return change


def half_pixel_shift(graph):
    graph.node[[node.output[0] for node in graph.node].index("boxes")].output[0] = "unshifted"
    graph.initializer.append(numpy_helper.from_array(torch.tensor(0.5).numpy(), "shift"))
    graph.node.append(onnx.helper.make_node("Add", ["unshifted", "shift"], ["boxes"]))


@pytest.mark.parametrize(
    "mistake",
    [
        setting("HardSigmoid", "alpha", 0.2),
        setting("Resize", "mode", "linear"),
        weights(0, lambda x: x[:, ::-1]),
        weights(20, lambda x: x * 1.01),
        weights(-1, lambda x: x * 1.05),
        half_pixel_shift,
    ],
    ids=["slope", "upsampling", "bgr", "one-percent", "one-output", "half-a-pixel"],
)
def test_a_small_mistake_in_that_same_graph_is_caught(mobilenet, mistake):
    network, graph = mobilenet[0], copy.deepcopy(mobilenet[1])
    mistake(graph.graph)
    assert " differ: " in graph_differs(graph, network, PICTURES)
