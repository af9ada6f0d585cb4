"""fruitjet bench"""

import itertools
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, Dict, Iterable, List, Optional, Sequence, Tuple

import click

from fruitjet.cli.options import (
    PATH,
    PRECISION,
    Dimensions,
    backend_option,
    capture_options,
    result_options,
    size_option,
    take_capture_options,
    take_result_files,
    threshold_options,
    tile_option,
)
from fruitjet.cli.output import show_progress

if TYPE_CHECKING:
    from fruitjet.core.progress import Progress
    from fruitjet.core.table import Table
    from fruitjet.evaluation.bench.results import Benchmark, Case
    from fruitjet.workflows.benchmarking import Conditions


@click.command("bench")
@click.argument("models", metavar="MODEL...", type=PATH, nargs=-1, required=True)
@click.option("--source", metavar="SOURCE", default="simulated", help="Where the frames come from. A file loops.")
@click.option("--data", metavar="DATA", type=PATH, help="Measure accuracy too, on these labelled photos.")
@click.option("--split", default="val", help="The part of DATA to score.")
@click.option("--seconds", type=click.IntRange(1, 3600), default=30, help="How long each case's stream is timed.")
@click.option("--precision", "precisions", type=PRECISION, multiple=True, help="Repeatable.")
@click.option("--shape", "shapes", type=Dimensions("HEIGHTxWIDTH"), multiple=True, help="The exact input. Repeatable.")
@click.option("--on", "board", metavar="BOARD", help="Measure on this board, over ssh. Its service stops meanwhile.")
@size_option
@backend_option
@threshold_options
@tile_option
@result_options
@capture_options
def command(
    models: Sequence[Path],
    source: str,
    data: Optional[Path],
    split: str,
    seconds: int,
    precisions: Sequence[Optional[str]],
    shapes: Sequence[Optional[Tuple[int, int]]],
    board: Optional[str],
    **options: Any,
) -> None:
    """Measure the speed, GPU load, power and memory of each MODEL, at each precision and shape.

    A MODEL may be the folder of `fruitjet recipe` or `sweep`, which stands for all of its stages.

    \b
    Example: fruitjet bench big.onnx small.onnx --data data/ --table table.md
    """
    from fruitjet.evaluation.bench.results import Case
    from fruitjet.evaluation.bench.table import benchmark_table
    from fruitjet.evaluation.report.speed import benchmark_charts, render_benchmark
    from fruitjet.workflows.benchmarking import Conditions

    results, capture = take_result_files(options), take_capture_options(options)
    conditions = Conditions(source, seconds, options, capture, data, split)
    with show_progress() as progress:
        files = _model_files(models, progress)
        results.check(*models, *_check_inputs(files.values(), conditions, board))
    grid = itertools.product(files, precisions or [None], shapes or [None])
    cases = [Case(name, files[name], precision, shape) for name, precision, shape in grid]
    benchmark = _measure(cases, conditions, board)

    table = benchmark_table(benchmark.cases)
    click.echo("\n\n".join([benchmark.setting(), *_for_terminal(table), *benchmark.notes()]), err=results.uses_stdout)
    results.write(benchmark.to_json(), table, lambda: benchmark_charts(benchmark), lambda: render_benchmark(benchmark))
    if benchmark.failures:
        raise click.ClickException(f"{len(benchmark.failures)} of the {len(cases)} cases could not be measured.")


def _measure(cases: Sequence["Case"], conditions: "Conditions", board: Optional[str]) -> "Benchmark":
    from fruitjet.cli.boards import bench_on
    from fruitjet.workflows.benchmarking import run_benchmark

    if board:
        return bench_on(board, cases, conditions)
    with show_progress() as progress:
        return run_benchmark(cases, conditions, progress)


def _model_files(models: Sequence[Path], progress: "Progress") -> Dict[str, Path]:
    """By the name to show. A recipe's stages come first."""
    from fruitjet.workflows.models import resolve_model, resolve_models
    from fruitjet.workflows.recipes.table import names_stages, stage_models

    recipes = [model for model in models if names_stages(model)]
    plain = resolve_models([model for model in models if model not in recipes], progress)
    files: Dict[str, Path] = {}
    for recipe in recipes:
        for stage, model in stage_models(recipe):
            is_ambiguous = len(recipes) > 1 or stage in plain
            files[f"{recipe} {stage}" if is_ambiguous else stage] = resolve_model(model, progress)
    return {**files, **plain}


def _for_terminal(table: "Table") -> List[str]:
    """In as many parts as keep its lines from wrapping."""
    titles, *columns = (3 + max(map(len, column)) for column in zip(table.header, *table.rows))
    room = shutil.get_terminal_size(fallback=(120, 0)).columns - titles
    parts = [part.to_text() for part in table.parts(max(room // max(columns), 1))]
    return [*parts, "* marks the best value of a row."] if table.best else parts


def _check_inputs(models: Iterable[Path], conditions: "Conditions", board: Optional[str]) -> List[Path]:
    """Finds mistakes now, rather than after minutes of measuring. Returns the files that will be read."""
    from fruitjet.core.card import read_card
    from fruitjet.evaluation.classes import renumber
    from fruitjet.evaluation.datasets import load_dataset
    from fruitjet.runtime.outputs.saving import input_files
    from fruitjet.runtime.sources import open_source
    from fruitjet.runtime.tiling import resolve_tile

    resolve_tile(conditions.detector_options["tile"], None)
    files: List[Path] = []
    is_local = os.path.isfile(conditions.source) or os.path.isdir(conditions.source)  # noqa: PTH112, PTH113 (long text)
    if is_local or not board:  # any other source is the board's own
        files += input_files(open_source(conditions.source, conditions.capture)).values()
    if conditions.data:
        dataset = load_dataset(conditions.data, conditions.split)
        for model in models:
            renumber(dataset, read_card(model).names)
        files += [conditions.data, *dataset.files]
    return files
