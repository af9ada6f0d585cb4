"""fruitjet bench"""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterable, List, Optional, Sequence, Tuple

import click

from fruitjet.cli.options import (
    PATH,
    PRECISION,
    Dimensions,
    backend_option,
    capture_options,
    json_option,
    report_option,
    size_option,
    take_capture_options,
    threshold_options,
)
from fruitjet.cli.output import aligned, check_json_and_report, is_stdout, show_progress, text_output, write_json

if TYPE_CHECKING:
    from fruitjet.workflows.benchmarking import Conditions


@click.command("bench")
@click.argument("models", metavar="MODEL...", type=PATH, nargs=-1, required=True)
@click.option("--source", metavar="SOURCE", default="simulated", help="Where the frames come from. A file loops.")
@click.option("--data", metavar="DATA", type=PATH, help="Measure accuracy too, on these labelled photos.")
@click.option("--split", default="val", help="The part of DATA to score.")
@click.option("--seconds", type=click.IntRange(1, 3600), default=30, help="How long each case's stream is timed.")
@click.option("--precision", "precisions", type=PRECISION, multiple=True, help="Repeatable.")
@click.option("--shape", "shapes", type=Dimensions("HEIGHTxWIDTH"), multiple=True, help="The exact input. Repeatable.")
@size_option
@backend_option
@threshold_options
@json_option
@report_option
@capture_options
def command(
    models: Sequence[Path],
    source: str,
    data: Optional[Path],
    split: str,
    seconds: int,
    precisions: Sequence[Optional[str]],
    shapes: Sequence[Optional[Tuple[int, int]]],
    json_path: Optional[Path],
    report_path: Optional[Path],
    **options: Any,
) -> None:
    """Measure the speed, GPU load, power and memory of each MODEL, at each precision and shape."""
    from fruitjet.evaluation.bench.results import Case
    from fruitjet.evaluation.bench.table import table_rows
    from fruitjet.evaluation.report.speed import render_benchmark
    from fruitjet.workflows.benchmarking import Conditions, run_benchmark
    from fruitjet.workflows.models import resolve_models

    capture = take_capture_options(options)
    conditions = Conditions(source, seconds, options, capture, data, split)
    with show_progress() as progress:
        files = resolve_models(models, progress)
        check_json_and_report(json_path, report_path, *models, *_check_inputs(files.values(), conditions))
        grid = itertools.product(files, precisions or [None], shapes or [None])
        cases = [Case(name, files[name], precision, shape) for name, precision, shape in grid]
        benchmark = run_benchmark(cases, conditions, progress)

    summary = "\n\n".join([benchmark.setting(), aligned(table_rows(benchmark.outcomes)), *benchmark.notes()])
    click.echo(summary, err=is_stdout(json_path) or is_stdout(report_path))
    if json_path:
        write_json(json_path, benchmark.to_json())
    if report_path:
        with text_output(report_path) as file:
            file.write(render_benchmark(benchmark))
    if benchmark.failures:
        raise click.ClickException(f"{len(benchmark.failures)} of the {len(cases)} cases could not be measured.")


def _check_inputs(models: Iterable[Path], conditions: "Conditions") -> List[Path]:
    """Finds mistakes now, rather than after minutes of measuring. Returns the files that will be read."""
    from fruitjet.core.card import read_card
    from fruitjet.evaluation.classes import renumber
    from fruitjet.evaluation.datasets import load_dataset
    from fruitjet.runtime.outputs.saving import input_files
    from fruitjet.runtime.sources import open_source

    files = list(input_files(open_source(conditions.source, conditions.capture)).values())
    if conditions.data:
        dataset = load_dataset(conditions.data, conditions.split)
        for model in models:
            renumber(dataset, read_card(model).names)
        files += [conditions.data, *dataset.files]
    return files
