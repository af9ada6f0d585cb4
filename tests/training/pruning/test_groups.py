"""Groups hold the right channels. A wrong index can give a network that still runs."""

import copy

import pytest
import torch
from torch import nn

from fruitjet.core.errors import ModelError
from fruitjet.export.cost import measure_cost
from fruitjet.export.tracing_torch import to_onnx
from fruitjet.networks.attention import SpatialAttention
from fruitjet.networks.blocks import Branches, Concat
from fruitjet.networks.checkpoint import Checkpoint, load_checkpoint
from fruitjet.training.pruning import prune
from fruitjet.training.pruning.groups import narrowed
from fruitjet.training.pruning.tracing import find_groups
from tests.networks.peers import assert_same, pictures, save
from tests.networks.test_families import build
from tests.training.pruning.small import chain, named, unit


@torch.no_grad()
def assert_dead_channels_leave_no_trace(network, groups):
    """Zeroes channels where they are made. The product's own trial zeroes them where they are read."""
    torch.manual_seed(0)
    kept = [torch.randperm(group.width)[: max(2, group.width * 2 // 3)] for group in groups]
    network = copy.deepcopy(network).double()
    for group, channels in zip(groups, kept, strict=True):
        for name, side, indices, owners in group.slices:
            layer, dead = network.get_submodule(name), indices[~torch.isin(owners, channels)]
            if side == "out":
                (layer.weight.transpose(0, 1) if isinstance(layer, nn.ConvTranspose2d) else layer.weight)[dead] = 0
                if layer.bias is not None:
                    layer.bias[dead] = 0
    smaller = narrowed(network, groups, kept)
    assert sum(map(torch.numel, smaller.parameters())) < 0.9 * sum(map(torch.numel, network.parameters()))
    images = pictures(1, 64, 64).double()
    assert_same(smaller(images), network(images))


@pytest.mark.parametrize(
    ("spec", "count"), [("melon:width=0.125", 71), ("passion-fruit:width=0.25", 46), ("pineapple:width=0.25", 98)]
)
def test_every_group_of_the_papers_networks_is_right(spec, count):
    network = named(spec).network
    groups = find_groups(network)
    assert len(groups) == count
    assert_dead_channels_leave_no_trace(network, groups)


@pytest.mark.parametrize("family", ["yolov8-ghost", "classic-v5", "v7-IDetect"])
def test_groups_of_users_checkpoints_are_right(family, tmp_path):
    network = load_checkpoint(save(build(family), tmp_path)).network
    assert_dead_channels_leave_no_trace(network, find_groups(network))


def test_attention_stays_whole(tmp_path):
    checkpoint = load_checkpoint(save(build("yolo11"), tmp_path))
    before, after = (
        [
            len(weight)
            for block in network.modules()
            if isinstance(block, SpatialAttention)
            for weight in block.parameters()
        ]
        for network in (checkpoint.network, prune(checkpoint, ratio=2).checkpoint.network)
    )
    assert before == after != []


class Shuffle(nn.Module):
    def forward(self, x):
        return torch.cat([x[:, 0::2], x[:, 1::2]], 1)


class SwapHalves(nn.Module):
    def forward(self, x):
        return x.roll(x.shape[1] // 2, 1)


@pytest.mark.parametrize("mixer", [Shuffle, SwapHalves, lambda: unit(32, 32, groups=4), lambda: nn.GroupNorm(4, 32)])
def test_layers_before_a_mix_of_channels_stay_whole(mixer):
    torch.manual_seed(0)
    pair = Branches(Concat(), unit(32, 16), unit(32, 16))
    pruned = prune(chain(unit(3, 32, 3, 8), pair, mixer(), unit(32, 32), width=32), ratio=2, align=4)
    cut = {layer.name for layer in pruned.layers if layer.after < layer.before}
    assert cut == {"layers.0", "layers.3"}
    assert {"layers.1.branches.0", "layers.1.branches.1"} <= set(pruned.left_whole)


def test_flops_are_those_of_the_export(tmp_path):
    """Parallel branches are merged on the way, and a transposed convolution is charged for its output."""
    pruned = prune(named("melon:width=0.125,depth=0.1"), ratio=2, align=4)
    assert pruned.gflops_after == pytest.approx(measure_cost(to_onnx(pruned.checkpoint.network, 32)).gflops)


def test_refuses_a_network_that_runs_its_own_code():
    with pytest.raises(ModelError, match="own code"):
        prune(Checkpoint(nn.Identity(), 32, 1, (), None), ratio=2)
