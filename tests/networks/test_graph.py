"""Modified networks, from their own code and from ONNX files, give their authors' answers and can be changed."""

import sys
from dataclasses import replace

import onnx
import onnxslim
import pytest
import torch
from torch import nn

from fruitjet.core.card import INPUT, OUTPUTS
from fruitjet.core.errors import ModelError
from fruitjet.engines.onnx_runtime import open_session
from fruitjet.export.checkpoint_torch import export_checkpoint
from fruitjet.export.trainable_torch import load_trainable
from fruitjet.networks.catalogue import build_network
from fruitjet.networks.checkpoint import Checkpoint, load_checkpoint
from fruitjet.networks.checkpoints.safetensors_file import save_checkpoint
from fruitjet.networks.saliency import grad_cam
from fruitjet.networks.surgery import insert_batch_norm, with_classes, with_relu
from fruitjet.training.pruning import prune
from fruitjet.training.pruning.tracing import find_groups
from tests.networks import modified
from tests.networks.modified import SIZE, Detector
from tests.networks.peers import as_if_trained, assert_same, pictures, save, their_answer
from tests.networks.test_devices import assert_runs_on_meta
from tests.networks.test_families import build as build_family
from tests.training.pruning.test_groups import assert_dead_channels_leave_no_trace

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")

PRUNABLE = "SE CoordinateAttention ShuffleUnit Ghost PartialConv WeightedFusion GSConv"
MIXING = "CBAM ECA Transformer"  # each weighs one channel by the others
BY_SIZE = "SimAM CARAFE SlicedPartialConv PositionGrid"  # a fixed ONNX file has lost how these depend on the size


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def build(blocks, **options):
    torch.manual_seed(0)
    model = Detector(lambda width: nn.Sequential(*(getattr(modified, x)(width) for x in blocks.split())), **options)
    return as_if_trained(model, 2, SIZE)


@torch.no_grad()
def answer(model, images):
    rows = model(images)[0]
    centres, halves = rows[..., :2], rows[..., 2:4] / 2
    return torch.cat([centres - halves, centres + halves], 2), rows[..., 4:5] * rows[..., 5:]


def from_code(model, folder):
    return load_trainable(save(model, folder, train_args={"imgsz": SIZE}), folder)


class Table(nn.Sequential):
    def forward(self, images):
        rows = self[0](images)[0]
        return rows if isinstance(rows, torch.Tensor) else (rows[0], rows[1])  # with masks


def from_onnx(model, folder, size=SIZE):
    """As most exporters leave it: one fixed shape, BatchNorm folded, and simplified."""
    path = folder / "theirs.onnx"
    torch.onnx.export(Table(model).eval(), (pictures(1, size, size),), path, dynamo=False, opset_version=17)
    graph = onnxslim.slim(onnx.load(path))
    onnx.helper.set_model_props(graph, {"names": str(model.names)})
    onnx.save(graph, path)
    return load_trainable(path)


@pytest.mark.parametrize(
    ("blocks", "load", "whole"),
    [
        (PRUNABLE, from_code, []),
        (PRUNABLE, from_onnx, []),
        (MIXING, from_code, ["stem.1.0", "block.0.mlp.2", "block.0.mlp.2_1"]),
        (MIXING, from_onnx, ["stem.1.0", "block.0.mlp.2", "block.0.mlp.2_1"]),
        (
            BY_SIZE,
            from_code,
            ["block.1.down.0", "block.1.kernels.0", "block.2.spatial", "block.2.mlp.1", "block.3.project.0"],
        ),
    ],
)
def test_a_modified_network_is_read_saved_pruned_trained_and_exported(blocks, load, whole, tmp_path):
    model, images = build(blocks), pictures(3, 64, 160)
    save_checkpoint(load(model, tmp_path), tmp_path / "saved")
    checkpoint = load_checkpoint(tmp_path / "saved")
    with torch.no_grad():
        assert_same(checkpoint.network(images), answer(model, images))

    pruned = prune(checkpoint, ratio=1.3, align=2)
    assert sorted(name.partition(".")[2] for name in pruned.left_whole) == sorted(whole)
    network = pruned.checkpoint.network
    assert not export_checkpoint(pruned.checkpoint, tmp_path / "model.onnx").fixed_shape  # which checks the values
    assert grad_cam(network, images[:1], network.head_layers(), [0], 0).shape == (64, 160)

    with torch.autocast("cpu"):
        raw = network.train().raw(images)
    sum(x.float().square().sum() for level in raw for x in level).backward()
    assert all(weight.grad is not None for weight in network.parameters())
    assert_runs_on_meta(network, classes=2)


def test_batch_norm_and_fusion_weights_stay_learnable(tmp_path):
    model = build("WeightedFusion")
    network = from_code(model, tmp_path).network
    assert sum(map(torch.numel, network.parameters())) == sum(map(torch.numel, model.parameters()))
    assert sum(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()) == 5


def test_folded_batch_norms_come_back_without_changing_the_answers(tmp_path):
    model, images = build("SE"), pictures(4, 96, 96)
    network = from_onnx(model, tmp_path).network
    insert_batch_norm(network, images.split(1))
    assert sum(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()) == 4  # none on the pooled channels
    with torch.no_grad():
        assert_same(network(images), answer(model, images))
        assert_same(network.train()(images), answer(model, images))  # so the first step starts from the same network


def test_a_shuffle_is_pruned_on_both_sides_and_loses_only_dead_channels(tmp_path):
    network = from_code(build("ShuffleUnit"), tmp_path).network
    groups = find_groups(network)
    assert sorted(group.width for group in groups) == [16, 16, 16, 16, 16, 32, 32]
    assert_dead_channels_leave_no_trace(network, groups)


def test_a_shuffle_that_reads_data_size_is_exported_with_free_sides(tmp_path):
    model, images = build("ShuffleUnit"), pictures(1, 48, 176)
    assert export_checkpoint(save(model, tmp_path), tmp_path / "model.onnx", code=tmp_path).fixed_shape is None
    assert_same(open_session(str(tmp_path / "model.onnx")).run(OUTPUTS, {INPUT: images.numpy()}), answer(model, images))


@pytest.mark.parametrize("load", [from_code, from_onnx])
def test_a_network_of_one_size_takes_smaller_pictures_padded_and_no_larger_ones(load, tmp_path):
    model, images = build("PositionTable"), pictures(2, 64, SIZE)
    pruned = prune(load(model, tmp_path), ratio=1.1, align=2)
    save_checkpoint(pruned.checkpoint, tmp_path / "saved")
    card = export_checkpoint(tmp_path / "saved", tmp_path / "model.onnx")
    assert (card.fixed_shape, card.gflops) == ((SIZE, SIZE), pytest.approx(pruned.gflops_after, rel=0.01))
    with pytest.raises(ModelError, match="runs at 96x96 only"):
        export_checkpoint(tmp_path / "saved", tmp_path / "model.onnx", size=128)
    padded = nn.functional.pad(images, (0, 0, 0, 32), value=114 / 255)
    with torch.no_grad():
        found = load(model, tmp_path).network(images)
    assert_same([x[:, :96] for x in found], [x[:, :96] for x in answer(model, padded)])  # the finest level's rows
    assert found[0].shape[1] == 8 * 12 + 4 * 6


@pytest.mark.parametrize("head", [modified.YoloxHead, modified.ScaledHead, modified.WideHead])
def test_other_heads_keep_their_answers_and_can_change_classes(head, tmp_path):
    model, images = build("SE", head=head), pictures(2, 64, 96)
    checkpoint = from_code(model, tmp_path)
    save_checkpoint(
        replace(checkpoint, network=with_classes(checkpoint.network, ["a", "b"], ["b"]), classes=1), tmp_path / "b"
    )
    boxes, scores = answer(model, images)
    with torch.no_grad():
        assert_same(load_checkpoint(tmp_path / "b").network(images), (boxes, scores[..., 1:]))


def test_a_head_that_decodes_otherwise_still_exports_and_is_never_guessed_at(tmp_path):
    path = save(build("SE", head=modified.HalvedHead), tmp_path)
    with pytest.raises(ModelError, match=r"cannot be trained.*decodes neither.*export it"):
        load_trainable(path, tmp_path)
    assert export_checkpoint(path, tmp_path / "model.onnx", code=tmp_path).names == ("ripe", "unripe")


def test_a_one_class_model_file_loads_the_same_each_time_so_that_training_can_resume(tmp_path):
    network = build_network("yolov5:width=0.05", 1).eval()
    export_checkpoint(Checkpoint(network, 32, 1, ("ripe",), 64), tmp_path / "model.onnx")
    first, second = (load_trainable(tmp_path / "model.onnx").network.state_dict() for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_silu_becomes_relu_in_a_copy(tmp_path):
    network = from_onnx(build("SE"), tmp_path).network
    counts = [sum(isinstance(x, nn.SiLU) for x in each.modules()) for each in (network, with_relu(network))]
    assert counts == [4, 0]
    assert with_relu(network).maps(pictures())[1].min() == 0


@pytest.mark.parametrize("family", ["yolo11-seg", "yolo12", "classic-v5"])
def test_a_fixed_onnx_export_by_the_authors_runs_at_any_shape_and_batch(family, tmp_path):
    model, images = build_family(family), pictures(2, 128, 192)
    expected = their_answer(model, images)
    with torch.no_grad():
        checkpoint = from_onnx(model, tmp_path, 256)
        assert_same(checkpoint.network(images), expected)
    assert prune(checkpoint, ratio=1.2, align=4).ratio >= 1.2


def test_a_network_that_another_tool_pruned_is_pruned_further(yolov8, tmp_path):
    tp = pytest.importorskip("torch_pruning")
    for block in (x for x in yolov8.modules() if type(x).__name__ == "Bottleneck"):
        tp.prune_conv_out_channels(block.cv1.conv, [1, 2, 5])
        tp.prune_batchnorm_out_channels(block.cv1.bn, [1, 2, 5])
        tp.prune_conv_in_channels(block.cv2.conv, [1, 2, 5])
    for checkpoint in (from_code(yolov8, tmp_path), from_onnx(yolov8, tmp_path, 128)):
        with torch.no_grad():
            assert_same(checkpoint.network(pictures()), their_answer(yolov8, pictures()))
        assert prune(checkpoint, ratio=1.5).left_whole == ()


def test_the_heat_map_of_an_onnx_file_is_that_of_its_checkpoint(yolov8, tmp_path):
    networks = load_checkpoint(save(yolov8, tmp_path)).network, from_onnx(yolov8, tmp_path, 128).network
    expected, found = (grad_cam(network, pictures(), network.head_layers(), [0, 1], 0) for network in networks)
    assert expected.max() == 1
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
