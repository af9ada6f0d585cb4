"""Each family's checkpoint, rebuilt on our blocks and exported, gives what its authors' code gives."""

import copy
import sys

import cv2
import onnx
import pytest
import torch

from fruitjet.core.card import INPUT, OUTPUTS
from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import Shape
from fruitjet.engines.box_head import split_box_head
from fruitjet.engines.graph import decoding_nodes, fix_shape
from fruitjet.engines.onnx_runtime import open_session
from fruitjet.export.checkpoint_torch import export_checkpoint
from fruitjet.export.targets import blockers
from fruitjet.export.tracing_torch import to_onnx
from fruitjet.export.trainable_torch import load_trainable
from fruitjet.networks.checkpoint import load_checkpoint
from tests.networks.layouts import NO_P5, YOLOV5_BLOCKS, YOLOV9_BLOCKS, yolov7
from tests.networks.peers import (
    assert_same,
    classic_model,
    classic_package,
    pictures,
    save,
    their_answer,
    ultralytics_model,
)

_TWO_HEADS = ("yolo11", "yolo12", "yolov10s")  # wide enough for that many in their attention


def build(family):
    if family == "classic-v5":
        model = classic_model("yolov5", YOLOV5_BLOCKS)
        model.model[15] = classic_package("yolov5").Sum(2, weight=True)
        model.model[15].i, model.model[15].f = 15, [-1, 8]
        model.save.append(8)
        return model
    if family == "v9":
        return ultralytics_model(YOLOV9_BLOCKS)
    if family.startswith("v7-"):
        return classic_model("yolov7", yolov7(family[3:]))
    if family == "yolo12-large":  # the sizes l and x scale a residual
        return ultralytics_model("yolo12", width=0.25, scale="l")
    if family == "classic-v5-seg":
        layers = "- [-1, 1, Conv, [16, 8, 8, 0]]\n" + "- [-1, 1, Conv, [16, 3, 2]]\n" * 2
        return classic_model("yolov5", f"{layers}- [[0, 1, 2], 1, Segment, [nc, anchors, 8, 16]]")
    kind = {"seg": "SegmentationModel", "pose": "PoseModel"}.get(family.partition("-")[2], "DetectionModel")
    return ultralytics_model(family, kind=kind, width=0.25 if family in _TWO_HEADS else 0.125)


def assert_loads_as(model, folder):
    checkpoint = load_checkpoint(save(model, folder))
    assert {type(module).__module__.split(".")[0] for module in checkpoint.network.modules()} == {"fruitjet", "torch"}
    with torch.no_grad():
        assert_same(checkpoint.network(pictures(2)), their_answer(model, pictures(2)))
    return checkpoint


@pytest.mark.parametrize(
    "family",
    [
        *("yolov5", "yolov8-p6", "yolov8-ghost", "yolo11", "yolo12-large", "v7-Detect", "v7-IAuxDetect"),
        *("yolov8-seg", "yolo26-seg", "yolo26-pose", "classic-v5-seg"),
    ],
)
def test_loads(family, tmp_path):
    model = build(family)
    assert assert_loads_as(model, tmp_path).stride == model.stride.max()


@pytest.mark.parametrize("family", ["yolov10s", "yolo26", "classic-v5", "v7-IDetect", "v9", "yolo12"])
def test_exports_dense_for_a_nano_at_any_size(family, tmp_path):
    model = build(family)
    graph = to_onnx(assert_loads_as(model, tmp_path).network, 32)
    onnx.checker.check_model(graph)
    assert blockers(graph, "4.6") == []
    for images in (pictures(1, 96, 160), pictures(1, 224, 64)):
        answer = open_session(graph.SerializeToString()).run(OUTPUTS, {INPUT: images.numpy()})
        assert_same(answer, their_answer(model, images))

    has_box_branches = family not in ("classic-v5", "v7-IDetect")
    assert (split_box_head(graph, Shape(96, 160)) is not None) == has_box_branches

    fixed = fix_shape(graph, Shape(96, 160)).graph
    assert not {node.op_type for node in fixed.node} & {"Shape", "Range"}
    decoding = decoding_nodes(fixed)
    assert set(OUTPUTS) <= decoding
    assert not any(node.op_type == "Conv" and node.output[0] in decoding for node in fixed.node)


@pytest.mark.parametrize("family", ["yolov10s", "v7-IDetect", "v9"])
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


def test_yolov9s_dual_head_gives_its_main_branch_and_drops_the_auxiliary_layers(tmp_path):
    model = build("v9")
    expected, head = their_answer(model, pictures()), model.model[-1]
    auxiliary = copy.deepcopy(model.model[1])
    auxiliary.f = 1
    model.model.insert(len(model.model) - 1, auxiliary)
    head.cv4, head.cv5, head.dfl2, head.f = head.cv2, head.cv3, head.dfl, [-1, -1, -1, *head.f]
    head.cv2, head.cv3 = head.cv5, head.cv4
    network = load_checkpoint(save(model, tmp_path)).network
    assert isinstance(network.layers[-1], torch.nn.Identity)
    with torch.no_grad():
        assert_same(network(pictures()), expected)


def test_the_yolov12_authors_attention_is_read_like_ultralytics(tmp_path):
    """Theirs has one convolution for all queries and then all keys, and another for the values."""
    model = build("yolo12")
    expected = their_answer(model, pictures())
    for block in (x for x in list(model.modules()) if type(x).__name__ == "AAttn"):
        rows = torch.arange(3 * block.all_head_dim).reshape(block.num_heads, 3, -1).transpose(0, 1)
        for name, kept in (("qk", rows[:2].flatten()), ("v", rows[2].flatten())):
            setattr(block, name, unit := copy.deepcopy(block.qkv))
            for tensor in (x for x in (*unit.parameters(), *unit.buffers()) if x.ndim):
                tensor.data = tensor.data[kept]
        del block.qkv
    with torch.no_grad():
        assert_same(load_checkpoint(save(model, tmp_path)).network(pictures()), expected)


@pytest.mark.parametrize("trusted", [False, True])
def test_the_stride_is_the_backbones_where_the_head_has_no_p5(tmp_path, trusted, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    model, images = ultralytics_model(NO_P5), pictures(1, 96, 160)
    card = export_checkpoint(save(model, tmp_path), tmp_path / "model.onnx", code=tmp_path if trusted else None)
    assert (model.stride.tolist(), card.stride, card.fixed_shape) == ([16], 32, None)
    answer = open_session(str(tmp_path / "model.onnx")).run(OUTPUTS, {INPUT: images.numpy()})
    assert_same(answer, their_answer(model, images))


@pytest.mark.parametrize("trusted", [False, True])
def test_a_one_channel_network_is_given_grey_as_opencv_makes_it(tmp_path, trusted, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    model, images = ultralytics_model(NO_P5, channels=1), pictures(1, 96, 160)
    grey = torch.from_numpy(cv2.cvtColor(images[0].permute(1, 2, 0).numpy(), cv2.COLOR_RGB2GRAY))[None, None]
    export_checkpoint(save(model, tmp_path), tmp_path / "model.onnx", code=tmp_path if trusted else None)
    answer = open_session(str(tmp_path / "model.onnx")).run(OUTPUTS, {INPUT: images.numpy()})
    assert_same(answer, their_answer(model, grey))
    with torch.no_grad():
        assert_same(load_trainable(tmp_path / "model.onnx").network(images), answer)


def test_a_network_of_four_channels_is_refused(tmp_path):
    with pytest.raises(ModelError, match="takes 4 channels"):
        load_checkpoint(save(ultralytics_model(NO_P5, channels=4), tmp_path))
