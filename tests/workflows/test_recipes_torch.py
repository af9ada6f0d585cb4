import json
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from fruitjet.cli.main import fruitjet as command_line
from fruitjet.core.card import read_card
from fruitjet.core.progress import no_progress
from fruitjet.networks.checkpoint import load_checkpoint
from fruitjet.workflows.recipes.papers_torch import PAPERS
from fruitjet.workflows.recipes.stages_torch import Experiment, Stages
from fruitjet.workflows.recipes.table import Table
from tests.training.fruit import write_fruit

torch.set_num_threads(1)

# The stock modules export fastest, and tests/networks covers the papers' own.
STOCK = "backbone=stock"
SETTINGS = {"width": 0.2, "size": 64, "epochs": 1, "batch": 2}
TOY = [f"--{name}={value}" for name, value in SETTINGS.items()]


def run(*arguments, fails=False):
    result = CliRunner().invoke(command_line, list(map(str, arguments)), catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def kept(folder):
    return {path.name: path.stat().st_mtime_ns for path in (folder / "stages").iterdir()}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_fruit(tmp_path_factory.mktemp("fruit"))


def test_a_recipe_tabulates_its_stages_and_a_rerun_or_a_sweep_keeps_them(data, tmp_path):
    recipe = ["recipe", "passion-fruit", data, "-o", tmp_path, *TOY, "--modules", STOCK, "--teacher", "yolov5"]
    printed = run(*recipe)
    rows = json.loads((tmp_path / "passion-fruit.json").read_text())["rows"]
    assert [row["stage"] for row in rows] == ["baseline", "improved", "fine-tuned", "teacher", "distilled"]
    for row in rows:
        card = read_card(Path(row["model"]))
        assert (row["parameters"], row["gflops"], card.size) == (card.parameters, card.gflops, 64)
        for text in (printed, (tmp_path / "passion-fruit.md").read_text()):
            assert any(row["stage"] in line and f" {row['fps']:.1f}" in line for line in text.splitlines())
    tuned, distilled = (load_checkpoint(Path(rows[index]["checkpoint"])).network for index in (2, 4))
    assert not torch.equal(*(network.head.output_convs()[0][1].weight for network in (tuned, distilled)))

    before = kept(tmp_path)
    run(*recipe)
    assert kept(tmp_path) == before

    run("sweep", *recipe[1:], "--temperature", "20, 5")
    swept = json.loads((tmp_path / "passion-fruit-modules-teacher-temperature-distilled.json").read_text())["rows"]
    assert [(row["temperature"], row["model"] == rows[4]["model"]) for row in swept] == [(20, True), (5, False)]
    assert {name.split("-")[0] for name, _ in kept(tmp_path).items() - before.items()} == {"distilled"}

    run("sweep", rows[1]["checkpoint"], data, "-o", tmp_path / "other", "--method", "L1", "--ratio", 1.5)
    original, pruned = json.loads(next((tmp_path / "other").glob("*.json")).read_text())["rows"]
    assert (original["stage"], original["gflops"], pruned["method"]) == ("original", rows[1]["gflops"], "l1")
    assert 1.5 <= original["gflops"] / pruned["gflops"] < 1.8


@pytest.mark.parametrize(
    ("paper", "names", "unneeded"),
    [
        ("melon", ["baseline", "improved", "pruned", "fine-tuned", "distilled"], {"baseline", "fine-tuned"}),
        ("pineapple", ["baseline", "improved", "sparse", "pruned", "fine-tuned"], {"baseline"}),
    ],
)
def test_the_last_stage_of_a_pruning_recipe_makes_those_that_it_needs(paper, names, unneeded, data, tmp_path):
    recipe = PAPERS[paper].but(**SETTINGS, modules=STOCK, ratio=1.5)
    stages = Stages(Experiment(data, tmp_path, no_progress), recipe).by_name()
    assert list(stages) == names
    last, improved = (sum(map(torch.numel, stages[name].load().network.parameters())) for name in (names[-1], names[1]))
    assert last < 0.8 * improved
    assert {name for name in names if not stages[name].path.exists()} == unneeded


def test_a_stage_is_shared_until_a_setting_or_a_label_that_decides_it_changes(tmp_path):
    data = write_fruit(tmp_path / "data")

    def keys(**changes):
        stages = Stages(Experiment(data, tmp_path, no_progress), PAPERS["melon"].but(**changes)).by_name()
        return {(name, stage.key) for name, stage in stages.items()}

    first = keys()
    assert {name for name, _ in keys(method="l1") & first} == {"baseline", "improved"}
    assert {name for name, _ in keys(tune_epochs=7) & first} == {"baseline", "improved", "pruned"}
    assert {name for name, _ in keys(modules="neck=pan") & first} == {"baseline"}
    assert {name for name, _ in first - keys(teacher="yolov8")} == {"distilled"}
    assert not any(keys(**{name: value}) & first for name, value in {**SETTINGS, "seed": 1}.items())
    (data / "train" / "0.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert not keys() & first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["recipe", "melon", "--teacher", "yolov5"], "both be anchor-based"),
        (["recipe", "melon", "--teacher", "absent.pt"], "does not exist"),
        (["recipe", "melon", "--modules", "neck=gs"], "Choose from pan"),
        (["recipe", "melon", "--ratio", "nan"], "1 or more"),
        (["recipe", "melon", "--size", 100], "multiple of 32"),
        (["recipe", "pineapple", "--teacher", "pineapple"], "Add --distill"),
        (["sweep", "melon"], "what to sweep"),
        (["sweep", "mango", "--ratio", 2], "neither a checkpoint"),
        (["sweep", "melon", "--ratio", "2,x"], "not a valid float"),
        (["sweep", "melon", "--temperature", "1,2"], "same distilled network"),
        (["sweep", "passion-fruit", "--method", "l1"], "--ratio above 1"),
        (["sweep", "melon", "--ratio", ",".join(map(str, range(2, 300)))], "limit is 200"),
    ],
)
def test_mistakes_are_refused_before_any_training(arguments, message, data, tmp_path):
    assert message in run(*arguments[:2], data, "-o", tmp_path, *TOY, *arguments[2:], fails=True)
    assert not list(tmp_path.rglob("*.*"))


def test_a_users_text_stays_in_its_markdown_cell():
    figures = dict.fromkeys(["precision", "recall", "f1", "map50", "map50_95", "gflops", "megabytes", "fps"], 0.5)
    table = Table(("teacher",), [{"teacher": "a|<b>\n.pt", "parameters": 1_250_000, **figures}], "")
    assert (
        table.to_markdown()
        .splitlines()[2]
        .startswith(r"| a\|\<b\> .pt | 0.500 | 0.500 | 0.500 | 0.500 | 0.500 | 1.250 |")
    )
