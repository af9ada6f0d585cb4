"""PyTorch's meta device rejects a stray CPU tensor, as a GPU does."""

import pytest
import torch

from fruitjet.networks.catalogue import NAMES, build_network
from fruitjet.networks.checkpoint import load_checkpoint
from fruitjet.networks.saliency import grad_cam
from fruitjet.training.pruning.sparsity import GroupPenalty
from tests.networks.peers import save
from tests.networks.test_families import build
from tests.training.pruning.small import plain


def assert_runs_on_meta(network, classes=3):
    boxes, scores = network.to("meta")(torch.zeros(2, 3, 64, 128, device="meta"))
    assert boxes.is_meta
    assert scores.shape == (*boxes.shape[:2], classes)


@pytest.mark.parametrize("name", NAMES)
def test_every_design_runs_and_decodes_on_another_device(name):
    assert_runs_on_meta(build_network(f"{name}:width=0.125", 3))


@pytest.mark.parametrize("family", ["yolov10s", "yolo26", "classic-v5", "v7-IDetect"])
def test_every_stock_block_runs_on_another_device(family, tmp_path):
    assert_runs_on_meta(load_checkpoint(save(build(family), tmp_path)).network)


def test_a_heat_map_is_made_on_the_networks_device():
    network = build_network("yolov8:width=0.125", 3).to("meta")
    heat = grad_cam(network, torch.zeros(1, 3, 64, 96, device="meta"), network.head_layers(), [0, 2], 0.25)
    assert (heat.is_meta, heat.shape) == (True, (64, 96))


def test_the_pruning_penalty_works_on_the_networks_device():
    checkpoint = plain()
    penalty, network = GroupPenalty(checkpoint), checkpoint.network.to("meta")
    network.raw(torch.zeros(2, 3, 64, 64, device="meta"))[0][0].sum().backward()
    penalty(network)
    assert network.layers[0].conv.weight.grad.is_meta
