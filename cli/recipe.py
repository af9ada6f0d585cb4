"""fruitjet recipe"""

from pathlib import Path
from typing import Any

import click

from fruitjet.cli.options import (
    AUGMENTATION,
    DISTILLATION_METHOD,
    OPTIMIZER,
    PATH,
    PRUNING_METHOD,
    choice,
    needs_extra,
    together,
)
from fruitjet.cli.output import show_progress

# Their names are those of a Recipe's fields. One that is left out keeps the paper's value.
recipe_options = together(
    click.option(
        "-o",
        "--output",
        "folder",
        type=click.Path(file_okay=False, path_type=Path),
        required=True,
        help="The folder for the table and the stages.",
    ),
    click.option("--width", type=click.FloatRange(0.1, 1), help="Every network's width, as a share of the paper's."),
    click.option("--size", type=int, help="The photos' long side."),
    click.option("--epochs", type=int, help="The epochs of each training from scratch."),
    click.option(
        "--tune-epochs",
        type=click.IntRange(1),
        help="The epochs of each later training.  [default: a third of --epochs]",
    ),
    click.option("--batch", type=int, help="Photos in one step."),
    click.option("--optimizer", type=OPTIMIZER, help="adamw learns more in a short run."),
    click.option("--learning-rate", type=float, help="The peak learning rate."),
    click.option("--augment", type=AUGMENTATION),
    click.option("--seed", type=int),
    click.option("--refit", is_flag=True, help="After pruning, refit the remaining weights by least squares."),
)


@click.command("recipe")
@click.argument("paper", type=choice("melon", "passion-fruit", "pineapple"))
@click.argument("data", type=PATH)
@recipe_options
@click.option("--modules", metavar="CHANGES", help="Changes to the paper's network, such as neck=pan.")
@click.option("--method", type=PRUNING_METHOD, help="The pruning method.")
@click.option("--ratio", type=float, help="FLOPs before pruning, divided by FLOPs after. 1 leaves pruning out.")
@click.option("--distill", type=DISTILLATION_METHOD, help="The method of distillation.")
@click.option("--teacher", metavar="NETWORK", help="A checkpoint, or a name such as melon:width=0.75.")
@click.option("--temperature", type=float, help="The temperature of response distillation.")
@needs_extra("train")
def command(paper: str, data: Path, folder: Path, **changes: Any) -> None:
    """Run a paper's whole recipe on DATA, and tabulate each stage.

    Every default is the paper's. Finished stages are kept: the same command resumes after a kill, and when every
    stage is finished it only measures the frame rates again.

    \b
    Example: fruitjet recipe melon photos/ -o runs/melon
    """
    from fruitjet.workflows.recipes.papers_torch import PAPERS
    from fruitjet.workflows.recipes.running_torch import run_recipe
    from fruitjet.workflows.recipes.stages_torch import Experiment

    recipe = PAPERS[paper].but(**changes)
    with show_progress() as progress:
        table = run_recipe(Experiment(data, folder, progress), recipe, paper)
    click.echo(table.to_text())
