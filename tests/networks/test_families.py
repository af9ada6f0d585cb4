"""Each family's checkpoint, rebuilt on our blocks and exported, gives what its authors' code gives."""

import onnx
import pytest
import torch

from fruitjet.core.card import INPUT, OUTPUTS
from fruitjet.core.letterbox import Shape
from fruitjet.engines.graph import decoding_nodes, fix_shape
from fruitjet.engines.onnx_runtime import open_session
from fruitjet.export.targets import blockers
from fruitjet.export.tracing_torch import to_onnx
from fruitjet.networks.checkpoint import load_checkpoint
from tests.networks.layouts import YOLOV5_BLOCKS, yolov7
from tests.networks.peers import (
    assert_same,
    classic_model,
    classic_package,
    pictures,
    save,
    their_answer,
    ultralytics_model,
)


def build(family):
    if family == "classic-v5":
        model = classic_model("yolov5", YOLOV5_BLOCKS)
        model.model[15] = classic_package("yolov5").Sum(2, weight=True)
        model.model[15].i, model.model[15].f = 15, [-1, 8]
        model.save.append(8)
        return model
    if family.startswith("v7-"):
        return classic_model("yolov7", yolov7(family[3:]))
    return ultralytics_model(family, width=0.25 if family in ("yolo11", "yolov10s") else 0.125)  # two attention heads


def assert_loads_as(model, folder):
    checkpoint = load_checkpoint(save(model, folder))
    assert {type(module).__module__.split(".")[0] for module in checkpoint.network.modules()} == {"fruitjet", "torch"}
    with torch.no_grad():
        assert_same(checkpoint.network(pictures(2)), their_answer(model, pictures(2)))
    return checkpoint


@pytest.mark.parametrize("family", ["yolov5", "yolov8-p6", "yolov8-ghost", "yolo11", "v7-Detect", "v7-IAuxDetect"])
def test_loads(family, tmp_path):
    model = build(family)
    assert assert_loads_as(model, tmp_path).stride == model.stride.max()


@pytest.mark.parametrize("family", ["yolov10s", "yolo26", "classic-v5", "v7-IDetect"])
def test_exports_dense_for_a_nano_at_any_size(family, tmp_path):
    model = build(family)
    graph = to_onnx(assert_loads_as(model, tmp_path).network, 32)
    onnx.checker.check_model(graph)
    assert blockers(graph, "4.6") == []
    for images in (pictures(1, 96, 160), pictures(1, 224, 64)):
        answer = open_session(graph.SerializeToString()).run(OUTPUTS, {INPUT: images.numpy()})
        assert_same(answer, their_answer(model, images))

    fixed = fix_shape(graph, Shape(96, 160)).graph
    assert not {node.op_type for node in fixed.node} & {"Shape", "Range"}
    decoding = decoding_nodes(fixed)
    assert set(OUTPUTS) <= decoding
    assert not any(node.op_type == "Conv" and node.output[0] in decoding for node in fixed.node)


@pytest.mark.parametrize("family", ["yolov10s", "v7-IDetect"])
def test_loads_a_model_that_was_saved_fused(family, tmp_path):
    model = build(family)
    with torch.no_grad():
        assert_loads_as(model.fuse(), tmp_path)


def test_uses_the_nms_free_branches_where_fusing_left_no_others(tmp_path):
    model = build("yolo26")
    head = model.model[-1]
    head.cv2, head.cv3 = head.one2one_cv2, head.one2one_cv3
    expected = their_answer(model, pictures())
    head.cv2 = head.cv3 = None
    with torch.no_grad():
        assert_same(load_checkpoint(save(model, tmp_path)).network(pictures()), expected)


def test_a_lone_class_scores_its_objectness_and_not_half_of_it(tmp_path):
    model = classic_model("yolov7", yolov7("Detect"), classes=1)
    with torch.no_grad():
        for conv in model.model[-1].m:
            conv.weight.zero_()
            conv.bias.copy_(torch.tensor([0.5, 0.5, 0.5, 0.5, 0.9, 0.5] * 3).logit())
        _, scores = load_checkpoint(save(model, tmp_path)).network(pictures())
    assert scores.shape[2] == 1
    assert scores.unique().tolist() == pytest.approx([0.9])


def test_parallel_branches_are_exported_as_one_convolution(tmp_path):
    network = load_checkpoint(save(build("v7-Detect"), tmp_path)).network
    trained = sum(isinstance(layer, torch.nn.Conv2d) for layer in network.modules())
    operators = [node.op_type for node in to_onnx(network, 32).graph.node]
    assert operators.count("Conv") == trained - 3  # three RepConv blocks
    assert "BatchNormalization" not in operators
