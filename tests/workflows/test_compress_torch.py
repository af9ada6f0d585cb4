from dataclasses import replace
from types import SimpleNamespace

import onnx
import pytest

from fruitjet.core.card import read_card
from fruitjet.core.errors import DataError, FruitjetError
from fruitjet.core.progress import no_progress
from fruitjet.evaluation.accuracy import evaluate
from fruitjet.evaluation.datasets import load_dataset
from fruitjet.export.checkpoint_torch import export_checkpoint
from fruitjet.networks.checkpoint import load_checkpoint
from fruitjet.networks.checkpoints.safetensors_file import save_checkpoint
from fruitjet.runtime import Detector
from fruitjet.runtime.telemetry.machine import identify
from fruitjet.training.options import TrainOptions
from fruitjet.workflows.boards.measuring import Timing
from fruitjet.workflows.compress_torch import _prune, compress
from tests.support.commands import fruitjet
from tests.training.fruit import NAMES, TINY, untrained, write_fruit
from tests.training.pruning.small import plain


def search(speedup, *fixed_shares):
    """On machines where those shares of a frame's time do not shrink. Gives the ratio that is chosen."""

    def machine(fixed_share):
        return lambda work: Timing([1, 1 / (fixed_share + (1 - fixed_share) * work)], "a machine", "an engine")

    pruner = SimpleNamespace(
        highest_ratio=10, prune=lambda ratio: SimpleNamespace(gflops_after=1 / ratio, checkpoint=ratio)
    )
    timer = SimpleNamespace(stages=list(map(machine, fixed_shares)), export=lambda ratio: 1 / ratio)
    return _prune(speedup, pruner, timer, lambda checkpoint: checkpoint, no_progress).checkpoint


def test_prunes_until_the_measurement_is_met_and_little_further():
    assert 3.5 <= search(2, 0.3) < 4.2  # 0.3 + 0.7 / 3.5 is a half


def test_the_board_has_the_last_word():
    assert 6 <= search(2, 0.1, 0.4) < 8  # 0.4 + 0.6 / 6 is a half
    assert search(2, 0.6, 0.1) >= 10  # out of reach here, but not there


def test_says_how_far_it_can_go():
    with pytest.raises(FruitjetError, match=r"runs 2\.70 times as fast"):
        search(3, 0.3)


@pytest.mark.parametrize(
    ("names", "speedup", "error", "message"),
    [(("red", "blue"), 2, DataError, "classes are not"), (NAMES, 1, FruitjetError, "above 1")],
)
def test_refuses_before_any_work(names, speedup, error, message, tmp_path):
    source = tmp_path / "best.safetensors"
    save_checkpoint(replace(plain(), names=names), source)
    with pytest.raises(error, match=message):
        compress(source, write_fruit(tmp_path / "fruit"), tmp_path / "fast.onnx", speedup, TrainOptions())


def test_an_onnx_file_is_enough_and_relu_alone_prunes_nothing(tmp_path):
    data, source = write_fruit(tmp_path / "fruit", train=2, val=1), tmp_path / "best.onnx"
    card = export_checkpoint(untrained(TINY), source, size=64)
    result = compress(source, data, tmp_path / "relu.onnx", 1, TrainOptions(epochs=1, batch=2), relu=True)
    assert (result.pruned, result.after.card.gflops) == (None, card.gflops)
    operators = [node.op_type for node in onnx.load(tmp_path / "relu.onnx").graph.node]
    assert operators.count("Relu") > 50
    assert operators.count("Sigmoid") == 9  # in the decoding


def test_command_writes_a_narrower_model_and_reports_its_true_figures(tmp_path):
    data = write_fruit(tmp_path / "fruit", train=2, val=2)
    source = tmp_path / "fast.safetensors"  # the output's own stem
    save_checkpoint(plain(128), source)
    stored = source.read_bytes()
    options = ["--speedup", 1.3, "--size", 96, "--epochs", 2, "--batch", 2, "--relu"]
    printed = fruitjet("compress", source, data, "-o", tmp_path / "fast.onnx", *options).stdout

    assert source.read_bytes() == stored
    card = read_card(tmp_path / "fast.onnx")
    assert (card.names, card.size) == (NAMES, 96)
    widths = [
        layer.conv.out_channels for layer in load_checkpoint(tmp_path / "fast.compressed.safetensors").network.layers
    ]
    assert min(widths) < 128
    operators = [node.op_type for node in onnx.load(tmp_path / "fast.onnx").graph.node]
    assert operators.count("Relu") == len(widths)
    assert all(width % 16 == 0 for width in widths)
    with Detector(tmp_path / "fast.onnx") as detector:
        accuracy = evaluate(detector, load_dataset(data))
    rows = {line.split()[0]: line.split()[2:] for line in printed.splitlines() if line}
    figures = [f"{accuracy.map50:.3f}", f"{accuracy.map50_95:.3f}", f"{card.gflops:.2f}", f"{card.parameters:,}"]
    assert rows["After"][:4] == figures
    assert float(rows["Before"][2]) > 1.3 * card.gflops
    assert f"Machine: {identify()}\nBack end: cpu (ONNX Runtime" in printed
