import sys

import pytest
import torch
from torch import nn

from fruitjet.core.card import INPUT, OUTPUTS, read_card
from fruitjet.engines.onnx_runtime import open_session
from fruitjet.networks.checkpoint import load_checkpoint
from tests.networks.peers import NAMES, as_if_trained, assert_same, pictures, save, their_answer
from tests.support.commands import fruitjet

tp = pytest.importorskip("torch_pruning")


class C2f_v2(nn.Module):  # noqa: N801
    """The block that Torch-Pruning's YOLOv8 example defines in the script itself."""

    __module__ = "__main__"

    def __init__(self, stock):
        super().__init__()
        conv = type(stock.cv1)
        self.cv0, self.cv1 = (conv(stock.cv1.conv.in_channels, stock.c) for _ in range(2))
        self.cv2, self.m, self.c, self.f, self.i = stock.cv2, stock.m, stock.c, stock.f, stock.i

    def forward(self, x):
        maps = [self.cv0(x), self.cv1(x)]
        for unit in self.m:
            maps.append(unit(maps[-1]))
        return self.cv2(torch.cat(maps, 1))


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


def test_a_torch_pruning_checkpoint_exports_in_a_process_without_its_script(yolov8, tmp_path, monkeypatch):
    for index, layer in enumerate(yolov8.model):
        if type(layer).__name__ == "C2f":
            yolov8.model[index] = C2f_v2(layer)
    before, head = count(as_if_trained(yolov8, 3)), yolov8.model[-1]
    importance = tp.importance.GroupMagnitudeImportance()
    tp.pruner.BasePruner(yolov8, pictures(1, 64, 64), importance, pruning_ratio=0.3, ignored_layers=[head]).step()
    assert count(yolov8) < 0.8 * before
    expected = their_answer(yolov8, pictures())
    vars(yolov8).pop("nc", None)
    del head.nc
    monkeypatch.setattr(sys.modules["__main__"], "C2f_v2", C2f_v2, raising=False)

    fruitjet("export", save(yolov8, tmp_path), "--size", 128, "-o", tmp_path / "pruned.onnx")

    assert_same(open_session(str(tmp_path / "pruned.onnx")).run(OUTPUTS, {INPUT: pictures().numpy()}), expected)
    card = read_card(tmp_path / "pruned.onnx")
    assert (card.names, card.size) == (tuple(NAMES), 128)
    assert card.parameters == pytest.approx(count(yolov8), rel=0.02)


def test_masks_that_were_never_removed_are_applied(yolov8, tmp_path):
    from torch.nn.utils import prune

    prune.l1_unstructured(yolov8.model[1].conv, "weight", 0.5)
    expected = their_answer(yolov8, pictures())
    with torch.no_grad():
        assert_same(load_checkpoint(save(yolov8, tmp_path)).network(pictures()), expected)


def test_widths_come_from_the_weights_when_the_stored_ones_are_stale(yolov8, tmp_path):
    for layer in yolov8.modules():
        if isinstance(layer, nn.Conv2d):
            layer.in_channels = layer.out_channels = 999
    with torch.no_grad():
        assert_same(load_checkpoint(save(yolov8, tmp_path)).network(pictures()), their_answer(yolov8, pictures()))


def test_our_blocks_lose_silenced_channels_without_changing_their_answer(yolov8, tmp_path):
    network = load_checkpoint(save(yolov8, tmp_path)).network
    graph = tp.DependencyGraph().build_dependency(network, pictures(1, 64, 64), forward_fn=type(network).raw)
    outputs = [branch[-1] for level in network.head.levels for branch in level]
    groups = list(graph.get_all_groups(ignored_layers=outputs, root_module_types=[nn.Conv2d]))
    assert len(groups) > 50
    roots = [group[0].dep.target.module for group in groups]
    for root in roots:
        for dependency, channels in graph.get_pruning_group(root, tp.prune_conv_out_channels, [1]):
            if isinstance(norm := dependency.target.module, nn.BatchNorm2d):
                norm.weight.data[channels] = norm.bias.data[channels] = 0
    expected, before = [output.detach() for output in network(pictures())], count(network)

    for root in roots:
        graph.get_pruning_group(root, tp.prune_conv_out_channels, [1]).prune()

    assert count(network) < 0.98 * before
    assert_same([output.detach() for output in network(pictures())], expected)


def test_every_weight_gets_a_gradient(yolov8, tmp_path):
    network = load_checkpoint(save(yolov8.half().requires_grad_(False), tmp_path)).network.train()
    sum(x.square().mean() for level in network.raw(pictures(2)) for x in level).backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in network.parameters())
