from dataclasses import replace
from types import SimpleNamespace

import pytest

from fruitjet.core.card import read_card
from fruitjet.core.errors import DataError, FruitjetError
from fruitjet.core.progress import no_progress
from fruitjet.evaluation.accuracy import evaluate
from fruitjet.evaluation.datasets import load_dataset
from fruitjet.networks.checkpoint import load_checkpoint
from fruitjet.networks.checkpoints.safetensors_file import save_checkpoint
from fruitjet.runtime import Detector
from fruitjet.runtime.telemetry.machine import identify
from fruitjet.training.options import TrainOptions
from fruitjet.workflows.compress_torch import _prune_until, compress
from tests.support.commands import fruitjet
from tests.training.fruit import NAMES, write_fruit
from tests.training.pruning.small import plain


def search(speedup, fixed_share):
    """On a machine where that share of a frame's time does not shrink. Gives the ratio that is chosen."""
    pruner = SimpleNamespace(highest_ratio=10, prune=lambda ratio: SimpleNamespace(gflops_after=1 / ratio))
    track = SimpleNamespace(speedup=lambda pruned: 1 / (fixed_share + (1 - fixed_share) * pruned.gflops_after))
    return 1 / _prune_until(speedup, pruner, track, no_progress).gflops_after


def test_prunes_until_the_measurement_is_met_and_little_further():
    assert 3.5 <= search(2, fixed_share=0.3) < 4.2  # 0.3 + 0.7 / 3.5 is a half


def test_says_how_far_it_can_go():
    with pytest.raises(FruitjetError, match=r"runs 2\.70 times as fast"):
        search(3, fixed_share=0.3)


@pytest.mark.parametrize(
    ("names", "speedup", "error", "message"),
    [(("red", "blue"), 2, DataError, "classes are not"), (NAMES, 1, FruitjetError, "above 1")],
)
def test_refuses_before_any_work(names, speedup, error, message, tmp_path):
    source = tmp_path / "best.safetensors"
    save_checkpoint(replace(plain(), names=names), source)
    with pytest.raises(error, match=message):
        compress(source, write_fruit(tmp_path / "fruit"), tmp_path / "fast.onnx", speedup, TrainOptions())


def test_command_writes_a_narrower_model_and_reports_its_true_figures(tmp_path):
    data = write_fruit(tmp_path / "fruit", train=2, val=2)
    source = tmp_path / "fast.safetensors"  # the output's own stem
    save_checkpoint(plain(128), source)
    stored = source.read_bytes()
    options = ["--speedup", 1.3, "--size", 96, "--epochs", 2, "--batch", 2, "--backend", "cpu"]
    printed = fruitjet("compress", source, data, "-o", tmp_path / "fast.onnx", *options).stdout

    assert source.read_bytes() == stored
    card = read_card(tmp_path / "fast.onnx")
    assert (card.names, card.size) == (NAMES, 96)
    widths = [
        layer.conv.out_channels for layer in load_checkpoint(tmp_path / "fast.compressed.safetensors").network.layers
    ]
    assert min(widths) < 128
    assert all(width % 16 == 0 for width in widths)
    with Detector(tmp_path / "fast.onnx") as detector:
        accuracy = evaluate(detector, load_dataset(data))
    rows = {line.split()[0]: line.split()[2:] for line in printed.splitlines() if line}
    figures = [f"{accuracy.map50:.3f}", f"{accuracy.map50_95:.3f}", f"{card.gflops:.2f}", f"{card.parameters:,}"]
    assert rows["After"][:4] == figures
    assert float(rows["Before"][2]) > 1.3 * card.gflops
    assert f"Machine: {identify()}\nBack end: cpu (ONNX Runtime" in printed
