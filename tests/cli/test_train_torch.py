"""`train` and `distill`, from the command line."""

import json
import shutil
import subprocess
import sys
import time
from unittest.mock import Mock

import pytest
import torch
from click.testing import CliRunner

from fruitjet.cli.main import fruitjet as cli
from fruitjet.networks.checkpoint import load_checkpoint
from fruitjet.networks.checkpoints.safetensors_file import save_checkpoint
from fruitjet.training.state import read_snapshot
from tests.support.commands import FRUITJET
from tests.training.fruit import TINY, untrained, write_fruit

# Each process reports what it learned from, and the weights that it ended on.
ONE_OF_TWO = """
import json, os, sys, pathlib
from fruitjet.training.loop import TrainOptions, train
from fruitjet.training.preparation import starting_point
data, output = map(pathlib.Path, sys.argv[2:])
trained = train(starting_point(sys.argv[1], data), data, output, TrainOptions(epochs=2, size=64, batch=4))
weights = [parameter.sum().item() for parameter in trained.checkpoint.network.parameters()]
output.with_name(os.environ["RANK"]).write_text(json.dumps([trained.history[0].losses, weights]))
"""


def run(*arguments, expect=0):
    """In this process, which has PyTorch loaded already."""
    result = CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result.output


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_checkpoint(untrained(TINY), tmp_path / "start.safetensors")
    return write_fruit(tmp_path / "data")


def test_a_killed_run_resumes_and_reports_what_eval_measures_on_its_export(data, tmp_path, caplog):
    for number in range(5):
        shutil.copytree(data / "val", data / "train" / f"copy{number}")
    command = ["train", TINY, "data", "-o", "best.safetensors", "--origin", "by a test"]
    command += ["--epochs=8", "--size=64", "--batch=4", "--augment=none", "--learning-rate=0.01", "--validations=1"]
    with subprocess.Popen([*FRUITJET, *command]) as process:
        while process.poll() is None and not list(tmp_path.glob("best.*.resume")):
            time.sleep(0.01)
        process.kill()
    done = len(read_snapshot(next(tmp_path.glob("best.*.resume"))).history)

    with caplog.at_level("INFO", "fruitjet"):
        printed = run(*command)
    assert f"Resuming after epoch {done}," in caplog.text
    assert "mAP50-95" in (tmp_path / "best.curves.svg").read_text()
    run("export", "best.safetensors", "-o", "best.onnx")
    run("eval", "best.onnx", "data", "--json", "eval.json")
    run("inspect", "best.onnx", "--json", "card.json")
    measured, card = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("eval", "card"))
    assert measured["map50"] > 0.2
    assert f"mAP50 {card['accuracy']['map50']:.3f}," in printed
    for figure in ("map50", "map50_95", "f1"):
        assert card["accuracy"][figure] == pytest.approx(measured[figure], abs=0.002)
    assert card["origin"] == "by a test"


def test_two_processes_learn_one_network_from_different_photos(data, tmp_path):
    (tmp_path / "one_of_two.py").write_text(ONE_OF_TWO)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*launch, *loopback, "one_of_two.py", TINY, data, tmp_path / "best.safetensors"], check=True)

    (losses, weights), (other_losses, other_weights) = (json.loads((tmp_path / rank).read_text()) for rank in "01")
    assert losses != other_losses
    assert weights == other_weights
    saved = load_checkpoint(tmp_path / "best.safetensors").network
    assert weights == [parameter.sum().item() for parameter in saved.parameters()]


@pytest.mark.parametrize(
    ("method", "term"), [("cross-task", "taught boxes"), ("block-correlation", "blocks"), ("response", "response")]
)
def test_distill_adds_its_terms_to_the_loss(method, term, data, tmp_path):
    settings = ["--method", method, "--epochs", 1, "--size", 64, "--batch", 4]
    run("distill", TINY, "start.safetensors", data, "-o", "out.safetensors", *settings)
    assert f"<!-- {term} -->" in (tmp_path / "out.curves.svg").read_text()
    assert load_checkpoint(tmp_path / "out.safetensors").origin.startswith(f"{TINY}, distilled on data")


def test_ctrl_c_names_the_way_on_and_a_poor_model_gets_advice(data, monkeypatch, caplog):
    command = ["train", TINY, data, "-o", "out.safetensors", "--epochs=2", "--size=64", "--learning-rate=1e-5"]
    with monkeypatch.context() as patch, caplog.at_level("INFO", "fruitjet"):
        patch.setattr("fruitjet.training.loop._Run._validate", Mock(side_effect=KeyboardInterrupt))  # in epoch 2
        run(*command, "--validations=1", expect=1)
    assert "The same command resumes from out." in caplog.text
    run(*command, "--validations=1")
    assert "start from strawberry or a trained YOLO checkpoint" in caplog.text


def test_a_full_gpu_is_explained_in_every_command_that_trains(data, monkeypatch):
    monkeypatch.setattr("fruitjet.training.loop.detection_loss", Mock(side_effect=torch.OutOfMemoryError))
    command = "prune start.safetensors data -o out.safetensors --ratio 1.1 --align 1 --sparse-epochs 1 --size 64"
    assert "The GPU ran out of memory" in run(*command.split(), expect=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train mellon data -o out.safetensors", "The names are yolov8, melon"),
        ("train data start.safetensors -o out.safetensors", "the network before the data"),
        ("train melon nowhere -o out.safetensors", "no data set at nowhere"),
        ("train melon data -o out.pt", "must end in .safetensors"),
        ("train melon data -o out.safetensors --batch 1", "--batch must be from 2"),
        ("train melon data -o out.safetensors --learning-rate nan", "--learning-rate must be from"),
        ("train start.safetensors data -o start.safetensors", "would replace the input"),
        ("distill melon start.safetensors data -o start.safetensors", "would replace the input"),
        ("distill melon start.safetensors data -o out.safetensors --weight 0", "weight must be above 0"),
    ],
)
def test_mistakes_are_named_and_write_nothing(arguments, cause, data, tmp_path):
    assert cause in run(*arguments.split(), expect=1)
    assert {path.name for path in tmp_path.iterdir()} == {"data", "start.safetensors"}
