import copy
import xml.etree.ElementTree as ET
from dataclasses import replace

import pytest
import torch
from torch import nn

from fruitjet.core.errors import DataError, FruitjetError
from fruitjet.networks.checkpoint import load_checkpoint
from fruitjet.networks.checkpoints.safetensors_file import save_checkpoint
from fruitjet.training.pruning import METHODS, TimePruner, prune
from fruitjet.training.pruning.photos import unlabelled_photos
from fruitjet.training.pruning.sensitivity import channel_losses, take_readings
from fruitjet.training.pruning.tracing import find_groups
from fruitjet.training.splits import load_splits
from tests.networks.peers import assert_same
from tests.support.commands import fruitjet
from tests.training.pruning.small import chain, plain, unit


def widths(pruned):
    return [layer.after for layer in pruned.layers if layer.name.startswith("layers")]


def plain_gflops(first, second, third):
    return 2 * (320**2 * 27 * first + 160**2 * 9 * first * second + 80**2 * (9 * second + 18) * third) / 1e9


@pytest.mark.parametrize("method", METHODS)
def test_reaches_the_ratio_in_aligned_steps_and_leaves_the_original(method, fruit):
    checkpoint = replace(plain(36), accuracy={"map50": 0.5})
    stored = copy.deepcopy(checkpoint.network.state_dict())
    pruned = prune(checkpoint, fruit, method=method, ratio=2.5, align=8)
    assert all(width == 36 or width % 8 == 0 for width in widths(pruned))
    assert pruned.gflops_before == pytest.approx(plain_gflops(36, 36, 36))
    assert pruned.gflops_after == pytest.approx(plain_gflops(*widths(pruned)))
    assert 2.5 <= pruned.ratio < 5
    assert pruned.checkpoint.accuracy is None
    torch.testing.assert_close(checkpoint.network.state_dict(), stored, rtol=0, atol=0)


@pytest.mark.parametrize("method", METHODS)
def test_dead_channels_go_first(method, fruit):
    checkpoint = plain()
    _, second, third = checkpoint.network.layers
    second.conv.weight.data[1::2] = second.norm.weight.data[1::2] = third.conv.weight.data[:, 1::2] = 0
    pruned = prune(checkpoint, fruit, method=method, ratio=0.999 * plain_gflops(32, 32, 32) / plain_gflops(32, 16, 32))
    assert widths(pruned) == [32, 16, 32]
    images = torch.rand(1, 3, 64, 64)
    assert_same(pruned.checkpoint.network(images), checkpoint.network(images))


def make_twins(layer):
    """It then makes each channel twice, so half can go at no cost, though all have large weights."""
    for value in layer.state_dict().values():
        if value.ndim:
            value[16:] = value[:16]


def with_twins(**options):
    torch.manual_seed(0)
    checkpoint = chain(unit(3, 32, 3, 4), unit(32, 16, 3, 2, **options), width=16)
    make_twins(checkpoint.network.layers[0])
    return checkpoint


def test_one_of_each_twin_costs_next_to_nothing():
    network = with_twins().network
    losses = channel_losses(find_groups(network)[0], take_readings(network, torch.rand(4, 3, 64, 64)))
    cheaper, dearer = losses.reshape(2, 16).sort(0).values
    assert cheaper.max() < dearer.min() / 10


@torch.no_grad()
def drift(pruned, checkpoint, fruit):
    images = unlabelled_photos(checkpoint, load_splits(fruit).train, None)
    found, expected = (each.network.raw(images)[0][0] for each in (pruned.checkpoint, checkpoint))
    return float((found - expected).std() / expected.std())


@pytest.mark.parametrize("options", [{}, {"dilation": 2, "padding": 2}], ids=["strided", "dilated"])
def test_time_pruner_lets_twins_stand_in_for_each_other(options, fruit):
    checkpoint = with_twins(**options)
    pruned = TimePruner(checkpoint, load_splits(fruit).train, 64).prune(1.2)
    assert widths(pruned) == [16, 16]
    assert drift(pruned, checkpoint, fruit) < 0.05


def test_time_pruner_cuts_where_the_time_is(fruit):
    """Both groups can spare half, but the first works on 16 times the pixels."""
    torch.manual_seed(0)
    layers = [unit(3, 32, 3, 2), unit(32, 16, 3, 2), unit(16, 32, 1, 2)]
    checkpoint = chain(*layers, width=32)
    for layer in layers[::2]:
        make_twins(layer)
    assert widths(TimePruner(checkpoint, load_splits(fruit).train, 64).prune(1.001)) == [16, 16, 32]


def test_a_tiled_model_is_shown_tiles(fruit):
    photos = load_splits(fruit).train
    assert len(unlabelled_photos(plain(), photos, None)) == 4
    assert len(unlabelled_photos(replace(plain(), tile=48), photos, None)) == 4 * 5  # four tiles and the whole


def test_refitting_brings_the_outputs_back(fruit):
    checkpoint = plain()
    cut, refitted = (
        drift(prune(checkpoint, fruit, ratio=2, refit=refit), checkpoint, fruit) for refit in (False, True)
    )
    assert refitted < cut / 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratio": 1}, "above 1"),
        ({"ratio": float("nan")}, "above 1"),
        ({"ratio": 50}, f"at most {str(plain_gflops(32, 32, 32) / plain_gflops(8, 8, 8))[:4]}"),
        ({"ratio": 2, "method": "taylor"}, "Give DATA"),
        ({"ratio": 2, "refit": True}, "Give DATA"),
        ({"ratio": 2, "method": "luck"}, "one of lamp"),
    ],
)
def test_refuses(options, message):
    with pytest.raises(FruitjetError, match=message):
        prune(plain(), **options)


def test_refuses_a_network_with_nothing_to_prune():
    with pytest.raises(FruitjetError, match="no further"):
        prune(chain(nn.MaxPool2d(8), width=3), ratio=2)


def test_gradients_need_the_checkpoints_classes(fruit):
    with pytest.raises(DataError, match="train it on this data first"):
        prune(replace(plain(), names=("cat", "dog")), fruit, method="taylor", ratio=2)


def test_command_trains_sparsely_prunes_and_plots(fruit, tmp_path):
    save_checkpoint(plain(), tmp_path / "best.safetensors")
    options = ["--method", "group", "--sparse-epochs", 2, "--penalty", 5, "--ratio", 2]
    done = fruitjet("prune", "best.safetensors", fruit, "-o", "small.safetensors", *options, cwd=tmp_path)

    dense, sparse, small = (
        load_checkpoint(tmp_path / f"{name}.safetensors").network for name in ("best", "small.sparse", "small")
    )
    assert sparse.layers[1].norm.weight.abs().sum() < dense.layers[1].norm.weight.abs().sum()
    left = [layer.conv.out_channels for layer in small.layers]
    assert f"to {plain_gflops(*left):.2f} GFLOPs" in done.stdout
    labels = [x.text for x in ET.parse(tmp_path / "small.channels.svg").findall(".//{*}text") if " of " in x.text]
    assert labels == [*(f"{width} of 32" for width in left), "16 of 16", "2 of 2"]
