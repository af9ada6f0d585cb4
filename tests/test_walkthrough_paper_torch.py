"""The paper's walkthrough, as its page gives it, at toy size and with this machine in place of the board."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import torch
from click.testing import CliRunner

from fruitjet.cli.main import fruitjet
from fruitjet.networks.catalogue import changed, read_spec
from fruitjet.workflows.recipes.papers_torch import PAPERS
from tests.support.manual import commands, parsed
from tests.training.fruit import write_fruit

torch.set_num_threads(1)

PAGE = "walkthrough-paper.md"
# The stock modules export fastest. Other tests cover the paper's own modules, its pruning, and running a sweep.
TOY = ("--width=0.1", "--size=64", "--epochs=1", "--batch=2", "--ratio=1", "--modules=block=c2f,neck=pan,depth=0.05")


def run(*arguments):
    result = CliRunner().invoke(fruitjet, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_photos_become_an_ablation_table_and_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_fruit(Path("photos"), train=4, val=2, test=3)
    Path("photos/data.yaml").write_text("names: [ripe, unripe]\n")
    shutil.copy("photos/test/0.png", "photo.jpg")
    recipe, sweep, bench, evaluate, detect, explain = commands(PAGE)
    assert read_spec(changed("melon", ",".join(parsed(sweep)["modules"]))) == read_spec(PAPERS["melon"].baseline)

    monkeypatch.setitem(PAPERS, "melon", replace(PAPERS["melon"], baseline=None))  # the toy network is the baseline
    run(*recipe, *TOY)
    table = json.loads(Path("runs/melon/melon.json").read_text())
    assert [row["stage"] for row in table["rows"]] == ["improved", "fine-tuned", "distilled"]
    assert "distilled" in Path("runs/melon/melon.tex").read_text()

    # Each stage costs a process and a second of timing, so only the last is measured, at its own size.
    Path("runs/melon/melon.json").write_text(json.dumps({"rows": table["rows"][-1:]}))
    board = parsed(bench)["board"]
    run(
        *(word for word in bench if word not in ("--on", board, "--shape", "640x640")),
        "--seconds=1",
        "--source=photo.jpg",
    )
    assert all(text in Path("ablation.tex").read_text() for text in ("distilled", "Serial FPS", "Throttled", "mAP50"))
    assert json.loads(Path("bench.json").read_text())["cases"][0]["accuracy"]["photos"] == 3

    ((pattern, final),) = commands(PAGE, "cp")
    shutil.copy(*Path().glob(pattern), final)
    run(*evaluate)
    run(*detect)
    run(*explain, "--conf=0")
    assert "unripe" in Path("classes.tex").read_text()
    figures = {"frame-rate.svg", "precision-recall.svg", "confusion.svg", "boxes.jpg", "heat-map.jpg"}
    assert figures <= {path.name for path in Path("figures").iterdir()}
