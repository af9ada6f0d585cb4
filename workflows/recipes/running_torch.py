"""Runs a recipe, or a sweep over its settings, and tabulates the results."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import product
from typing import Any, NamedTuple

from fruitjet.core.errors import FruitjetError
from fruitjet.core.files import write_text
from fruitjet.workflows.recipes.measuring_torch import frame_rate, model_file, stage_figures
from fruitjet.workflows.recipes.papers_torch import Recipe
from fruitjet.workflows.recipes.stages_torch import Experiment, Stage, Stages
from fruitjet.workflows.recipes.table import Table

MAX_RUNS = 200


class _Row(NamedTuple):
    stage: Stage
    settings: dict[str, Any]  # those that are swept


def run_recipe(experiment: Experiment, recipe: Recipe, name: str) -> Table:
    """A row for each stage."""
    stages = Stages(experiment, recipe)
    rows = [_Row(stage, {}) for stage in stages.by_name().values()]
    stages.check_teacher()
    return _tabulate(experiment, recipe, rows, (), name)


def run_sweep(
    experiment: Experiment, recipe: Recipe, values: Mapping[str, Sequence[Any]], until: str | None, name: str
) -> Table:
    """A row for each combination of `values`, at the stage `until`. The default is the first that they all affect."""
    combinations = [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]
    if len(combinations) > MAX_RUNS:
        raise FruitjetError(f"That is {len(combinations)} runs, and the limit is {MAX_RUNS}. Sweep fewer values.")
    runs = [Stages(experiment, recipe.but(**settings)) for settings in combinations]
    until = until or _first_affected(values)
    rows = [_Row(_stage_of(run, until), settings) for run, settings in zip(runs, combinations, strict=True)]
    _refuse_repeats(rows)
    if until == "distilled":
        for run in runs:
            run.check_teacher()
    if "modules" not in values:  # what every row is to be compared with
        rows.insert(0, _Row(runs[0].unpruned, {}))
    return _tabulate(experiment, recipe, rows, tuple(values), "-".join([name, *values, until]))


def _first_affected(swept: Mapping[str, Any]) -> str:
    if swept.keys() & {"teacher", "temperature", "distill"}:
        return "distilled"
    return "pruned" if swept.keys() & {"method", "ratio"} else "improved"


def _stage_of(run: Stages, name: str) -> Stage:
    stages = run.by_name()
    if name not in stages:
        remedy = {"pruned": "a --ratio above 1", "distilled": "--distill"}.get(name, "another --until")
        raise FruitjetError(f"These settings have no {name} stage. Give {remedy}.")
    return stages[name]


def _refuse_repeats(rows: Sequence[_Row]) -> None:
    seen: dict[str, _Row] = {}
    for row in rows:
        earlier = seen.setdefault(row.stage.key, row)
        if earlier is not row:
            raise FruitjetError(
                f"{earlier.settings} and {row.settings} give the same {row.stage.name} network. Leave one out, or "
                "choose a later stage with --until. A temperature matters to --distill response only."
            )


def _tabulate(experiment: Experiment, recipe: Recipe, rows: Sequence[_Row], swept: tuple[str, ...], name: str) -> Table:
    """Saves it as NAME.md, .csv, .tex and .json. Frame rates come last, and are measured afresh each time."""
    size, stages = recipe.size, [row.stage for row in rows]
    figures = [stage_figures(experiment, stage, size) for stage in stages]
    rates, (engine, *_) = zip(*(frame_rate(experiment, stage) for stage in stages), strict=True)
    records = [
        {"stage": stage.name, **settings, **measured, "fps": rate}
        | {"checkpoint": str(stage.path), "model": str(model_file(experiment, stage))}
        for (stage, settings), measured, rate in zip(rows, figures, rates, strict=True)
    ]
    setting = (
        f"Accuracy on {len(experiment.splits.val.samples)} validation photos, with a long side of {size}. "
        f"GFLOPs at 640x640; MB of the ONNX file.\n"
        f"FPS for one frame at a time, on {engine.backend} ({engine.device}), {engine.precision.upper()}."
    )
    table = Table(("stage", *swept), records, setting)
    write_text(experiment.folder / f"{name}.md", table.to_markdown())
    write_text(experiment.folder / f"{name}.csv", table.cells().to_csv())
    write_text(experiment.folder / f"{name}.tex", table.cells().to_latex())
    write_text(experiment.folder / f"{name}.json", json.dumps(table.to_json() | {"recipe": asdict(recipe)}, indent=2))
    return table
