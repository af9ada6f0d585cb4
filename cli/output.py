"""Results go to standard output; progress goes to standard error."""

import json
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, TextIO

import click

from fruitjet.core.errors import FruitjetError
from fruitjet.core.files import replacing
from fruitjet.core.progress import Progress
from fruitjet.core.table import FORMATS, Table

_LOG_EVERY_S = 10


def is_stdout(path: Optional[Path]) -> bool:
    return str(path) in ("-", "/dev/stdout")


def require_writable(output: Path) -> None:
    """Tries the folder now, so that a long run does not end with nowhere to put its result."""
    destination = _destination(output)
    try:
        if destination.exists() and not destination.is_file():
            raise FruitjetError(f"Cannot write {output}: it exists and is not an ordinary file. Give a file name.")
        tempfile.TemporaryFile(dir=str(next(filter(Path.exists, destination.parents)))).close()
    except OSError as error:
        raise FruitjetError(f"Cannot write {output}: {error.strerror}.") from error


def refuse_overwriting(output: Optional[Path], *inputs: Path) -> None:
    """Spares the bundled model and label files too, whether or not they are inputs."""
    from fruitjet.runtime.bundled import STRAWBERRY

    if output is None or not _destination(output).exists():
        return
    for given in (STRAWBERRY, *inputs):
        if given.exists() and given.samefile(_destination(output)):
            what = "the bundled model" if given is STRAWBERRY else f"the input {given}"
            raise FruitjetError(f"Writing {output} would replace {what}. Choose another name.")
    _refuse_labels(output)


def _refuse_labels(output: Path) -> None:
    """They may be those of another split, or of another data set."""
    from fruitjet.evaluation.datasets.forms import form_of

    form = form_of(_destination(output)) if _destination(output).is_file() else None
    if form:
        raise FruitjetError(f"Writing {output} would replace a label file ({form}). Choose another name.")


def refuse_sharing(json_path: Optional[Path], option: str, *others: Optional[Path]) -> None:
    """`others` are the files that `option` writes."""
    if json_path and _destination(json_path) in map(_destination, filter(None, others)):
        raise click.UsageError(f"--json and {option} would both write {json_path}. Give them different names.")


class ResultFiles(NamedTuple):
    """Where `eval` and `bench` write."""

    json_path: Optional[Path]
    report_path: Optional[Path]
    table_paths: Sequence[Path]
    charts_folder: Optional[Path]

    @property
    def uses_stdout(self) -> bool:
        return any(map(is_stdout, self._paths))

    @property
    def _paths(self) -> List[Path]:
        return [path for path in (self.json_path, self.report_path, *self.table_paths) if path]

    def check(self, *inputs: Path) -> None:
        for path, uses in Counter(map(_destination, self._paths)).items():
            if uses > 1:
                raise click.UsageError(f"Two options would both write {path.name}. Give them different names.")
        for path in self._paths:
            refuse_overwriting(path, *inputs)
        if self.charts_folder:
            require_writable(self.charts_folder / "chart.svg")

    def write(self, figures: Any, table: Table, charts: Callable[[], Dict[str, str]], page: Callable[[], str]) -> None:
        if self.json_path:
            write_json(self.json_path, figures)
        for path in self.table_paths:
            _, write = FORMATS[path.suffix.lower() or ".csv"]
            _write_text(path, write(table))
        if self.charts_folder:
            for name, svg in charts().items():
                _write_text(self.charts_folder / f"{name}.svg", svg)
        if self.report_path:
            _write_text(self.report_path, page())


def _destination(output: Path) -> Path:
    """Through links, and through folders that are yet to be made, as in new/../best.onnx."""
    return Path(os.path.realpath(output))


@contextmanager
def text_output(path: Path) -> Iterator[TextIO]:
    if is_stdout(path):
        yield sys.stdout
    else:
        with replacing(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            yield file


def write_json(path: Path, value: Any) -> None:
    _write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def _write_text(path: Path, text: str) -> None:
    with text_output(path) as file:
        file.write(text)


@contextmanager
def show_progress() -> Iterator[Progress]:
    """A bar on a terminal; elsewhere a line now and then, so that logs stay readable."""
    if not sys.stderr.isatty():
        yield _ProgressLines()
        return
    import rich.console
    import rich.progress

    columns = (rich.progress.TextColumn("{task.description}", markup=False), rich.progress.BarColumn())
    console = rich.console.Console(stderr=True)
    times = (rich.progress.TaskProgressColumn(), rich.progress.TimeElapsedColumn())
    with rich.progress.Progress(*columns, *times, console=console, transient=True, redirect_stdout=False) as bars:
        tasks: Dict[str, rich.progress.TaskID] = {}

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                while tasks:
                    bars.remove_task(tasks.popitem()[1])
                tasks[stage] = bars.add_task(stage, total=None)
            bars.update(tasks[stage], completed=done, total=total or None)

        yield report


class _ProgressLines:
    def __init__(self) -> None:
        self._stage = ""
        self._printed = 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        if stage != self._stage or time.monotonic() - self._printed > _LOG_EVERY_S:
            self._stage, self._printed = stage, time.monotonic()
            print(f"{stage}: {done}/{total}" if total else stage, file=sys.stderr, flush=True)
