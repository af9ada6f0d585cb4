"""The commands on networks that are not made of stock blocks, following each error's advice as a user would."""

import re
import shlex
import sys
from pathlib import Path

import cv2
import pytest
import torch
from click.testing import CliRunner

from fruitjet.cli import distill, explain, export, prune, train
from fruitjet.core.errors import FruitjetError
from fruitjet.networks.checkpoint import load_checkpoint
from fruitjet.runtime import Detector
from tests.networks import modified
from tests.networks.peers import as_if_trained, save
from tests.training.fruit import NAMES, SIDE, write_fruit

COMMANDS = {module.command.name: module.command for module in (distill, explain, export, prune, train)}
SHORT = "--epochs 1 --batch 2 --size 64"


def run(line):
    name, *arguments = shlex.split(line)
    return CliRunner().invoke(COMMANDS[name], arguments, catch_exceptions=False, standalone_mode=False).output


def advice(action):
    with pytest.raises(FruitjetError) as refusal:
        action()
    return str(refusal.value)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    """A detector with CBAM, built like YOLOv6 from a backbone and a head, and some photos."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    torch.manual_seed(0)
    model = as_if_trained(modified.Detector(modified.CBAM), len(NAMES))
    model.names = NAMES
    save(model, tmp_path, train_args={"imgsz": SIDE})
    write_fruit(tmp_path / "data", train=2, val=2)


@pytest.mark.parametrize(
    "line",
    [
        "export best.pt -o out.onnx",
        "prune best.pt data --method taylor --refit --ratio 1.2 -o out.safetensors",
        f"train best.pt data {SHORT} -o out.safetensors",
        f"distill best.pt best.pt data {SHORT} --method block-correlation -o out.safetensors",
        "explain best.pt data/val/0.png --features -o out.png",
    ],
    ids=lambda line: line.split()[0],
)
def test_each_command_advises_code_and_then_works_with_it(line):
    assert "add --code DIR" in advice(lambda: run(line))
    assert "Wrote out." in run(f"{line} --code .")


def test_a_pruned_network_names_what_stayed_whole_and_needs_the_code_no_more():
    printed = run("prune best.pt --code . --ratio 1.2 -o small.safetensors")
    assert re.search(r"cannot be pruned safely.*stem\.1.*block\.mlp\.2", printed)
    run("export small.safetensors -o small.onnx")
    listed = advice(lambda: run("explain small.onnx data/val/0.png --features --layer 999 -o maps.png"))
    layer = re.findall(r"(\d+) \(", listed)[-1]
    run(f"explain small.onnx data/val/0.png --features --layer {layer} -o maps.png")
    assert cv2.imread("maps.png").shape == (2 * SIDE, 2 * SIDE, 3)


def test_the_library_says_how_to_convert_a_checkpoint():
    first = re.search(r"fruitjet (export .*)", advice(lambda: Detector("best.pt")))[1]
    second = re.search(r"fruitjet (export .*)", advice(lambda: run(first)))[1]
    run(second.replace("CHECKPOINT", "best.pt").replace("DIR", "."))
    with Detector("model.onnx", backend="cpu") as detector:
        assert tuple(detector.names) == NAMES


def test_the_bundled_model_learns_other_classes():
    run(f"train strawberry data {SHORT} -o mine.safetensors")
    checkpoint = load_checkpoint(Path("mine.safetensors"))
    assert checkpoint.names == NAMES
    assert any(isinstance(layer, torch.nn.BatchNorm2d) for layer in checkpoint.network.modules())
