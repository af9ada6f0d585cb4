"""Each paper's network, and every other module between the rest, from building to the model file."""

import shutil
from itertools import product

import pytest
import torch
from torch import nn

from fruitjet.engines.onnx_runtime import open_session
from fruitjet.export.compare import outputs_differ
from fruitjet.export.targets import blockers
from fruitjet.export.tracing_torch import to_onnx
from fruitjet.networks.blocks import ParallelConvs
from fruitjet.networks.catalogue import build_network
from fruitjet.networks.checkpoint import Checkpoint, load_checkpoint
from fruitjet.networks.checkpoints.safetensors_file import save_checkpoint
from fruitjet.networks.surgery import merge_parallel_convs
from fruitjet.training.loop import TrainOptions, train
from fruitjet.training.preparation import starting_point
from fruitjet.training.pruning.groups import is_dense
from fruitjet.training.pruning.tracing import find_groups
from tests.training.fruit import write_fruit

PAPERS = ["melon:width=0.125", "passion-fruit:width=0.125", "pineapple:width=0.25"]
IMAGES = torch.rand(4, 3, 96, 160, generator=torch.Generator().manual_seed(0))


def lively(spec):
    """With its statistics set by real maps, so that the picture reaches the head."""
    torch.manual_seed(0)
    network = build_network(spec, 2).train()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum, layer.eps = 1, 0.01
    with torch.no_grad():
        network.raw(IMAGES)
    return network.eval()


@pytest.mark.parametrize(
    "spec",
    [
        *PAPERS,
        "yolov7-tiny:width=0.25,backbone=fasternet,neck=gsconv",
        "yolov7-tiny:width=0.25,backbone=ghostnetv2,neck=vovgscsp",
        "yolov8:width=0.125,backbone=mobilenetv3,neck=hs-fpn",
    ],
)
def test_it_saves_and_exports_for_a_nano(spec, tmp_path):
    network = lively(spec)
    save_checkpoint(Checkpoint(network, 32, 2, ("a", "b"), 64), tmp_path / "saved")
    model = to_onnx(load_checkpoint(tmp_path / "saved").network, 32)
    found = open_session(model.SerializeToString()).run(None, {"images": IMAGES[:1].numpy()})
    with torch.no_grad():
        expected, other = ([output.numpy() for output in network(image[None])] for image in IMAGES[:2])
    assert not outputs_differ(expected, found)
    assert outputs_differ(other, found)
    assert not blockers(model, "4.6")


@torch.no_grad()
def test_dilated_branches_merge_into_one_plain_convolution():
    network = lively("melon:width=0.125")
    names = [name for name, module in network.named_modules() if isinstance(module, ParallelConvs)]
    before = network.raw(IMAGES)
    merge_parallel_convs(network)
    merged = [network.get_submodule(name) for name in names]
    assert [(conv.kernel_size, conv.dilation) for conv in merged] == [((5, 5), (1, 1)), ((7, 7), (1, 1))] * 3
    torch.testing.assert_close(network.raw(IMAGES), before, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("spec", [*PAPERS, "yolov5:width=0.125,backbone=fasternet"])
def test_every_layer_but_the_outputs_can_be_pruned(spec):
    """A group is found only if removing its channels gives the same outputs as silencing them."""
    network = build_network(spec, 2)
    narrowed = {
        network.get_submodule(part.layer)
        for group in find_groups(network)
        for part in group.slices
        if part.side == "out"
    }
    outputs = {conv for level in network.head.output_convs() for conv in level}
    assert [
        name for name, layer in network.named_modules() if is_dense(layer) and layer not in narrowed | outputs
    ] == []


@pytest.mark.parametrize("spec", PAPERS)
def test_it_overfits_a_few_photos(spec, tmp_path):
    data = write_fruit(tmp_path / "data", train=4, val=4)
    for path, copy in product(list((data / "train").iterdir()), range(19)):  # long epochs spend less on saving
        shutil.copy(path, path.with_stem(f"{path.stem}-{copy}"))
    options = TrainOptions(epochs=3, size=64, batch=4, learning_rate=0.01, augment="none", validations=1)
    assert train(starting_point(spec, data), data, tmp_path / "trained", options).accuracy.map50 > 0.8
