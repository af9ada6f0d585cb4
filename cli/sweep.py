"""fruitjet sweep"""

from pathlib import Path
from typing import Any, Callable, List, Optional, Sequence

import click

from fruitjet.cli.options import DISTILLATION_METHOD, PATH, PRUNING_METHOD, choice, needs_extra
from fruitjet.cli.output import show_progress
from fruitjet.cli.recipe import recipe_options

_SWEPT = ("modules", "method", "ratio", "distill", "teacher", "temperature")


def _list_option(name: str, kind: click.ParamType, text: str) -> Callable[[Any], Any]:
    """Takes values with commas between them, or the option several times."""

    def split(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> List[Any]:
        return [kind.convert(value.strip(), param, ctx) for values in given for value in values.split(",")]

    return click.option(name, multiple=True, callback=split, metavar="A,B,...", help=text)


@click.command("sweep")
@click.argument("start")
@click.argument("data", type=PATH)
@recipe_options
@click.option(
    "--modules", multiple=True, metavar="CHANGES", help="Such as neck=pan,head=plain. Repeat it for each run."
)
@_list_option("--method", PRUNING_METHOD, f"Pruning methods: {', '.join(PRUNING_METHOD.choices)}.")
@_list_option("--ratio", click.FLOAT, "FLOPs before pruning, divided by FLOPs after.")
@_list_option("--distill", DISTILLATION_METHOD, f"Distillation methods: {', '.join(DISTILLATION_METHOD.choices)}.")
@click.option("--teacher", multiple=True, metavar="NETWORK", help="A checkpoint or a name. Repeat it for each run.")
@_list_option("--temperature", click.FLOAT, "Temperatures of response distillation.")
@click.option(
    "--until",
    type=choice("improved", "pruned", "fine-tuned", "distilled"),
    help="The stage to compare.  [default: the first that all the options affect]",
)
@needs_extra("train")
def command(start: str, data: Path, folder: Path, until: Optional[str], **changes: Any) -> None:
    """Repeat a recipe for every combination of modules, methods, ratios, teachers and temperatures.

    START is melon, passion-fruit, pineapple or a trained checkpoint. Stages that the folder holds are not made again.

    \b
    Example: fruitjet sweep best.pt photos/ -o runs/methods --method lamp,taylor --ratio 1.5,2
    """
    from fruitjet.workflows.recipes.papers_torch import recipe_for
    from fruitjet.workflows.recipes.running_torch import run_sweep
    from fruitjet.workflows.recipes.stages_torch import Experiment

    values = {name: given for name, given in zip(_SWEPT, map(changes.pop, _SWEPT)) if given}
    if not values:
        raise click.UsageError(f"Give what to sweep over: {', '.join('--' + name for name in _SWEPT)}.")
    recipe = recipe_for(start).but(**changes)
    with show_progress() as progress:
        table = run_sweep(Experiment(data, folder, progress), recipe, values, until, Path(start).stem)
    click.echo(table.to_text())
