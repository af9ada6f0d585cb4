"""What the commands that work on boards share: the sudo password, and a progress line for each board."""

import getpass
import sys
from collections import Counter
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Dict, Iterator, List, Sequence, Tuple, TypeVar, Union

import click

from fruitjet.cli.output import show_progress
from fruitjet.core.errors import FruitjetError
from fruitjet.core.progress import Progress
from fruitjet.workflows.boards.queries import read_rows, read_status, require_root
from fruitjet.workflows.boards.ssh import Board, BoardError, PasswordNeededError, on_each

if TYPE_CHECKING:
    from fruitjet.evaluation.bench.results import Benchmark, Case
    from fruitjet.workflows.benchmarking import Conditions

T = TypeVar("T")


def named_boards(destinations: Sequence[str]) -> List[Board]:
    return [Board(name) for name in dict.fromkeys(destinations)]


def on_each_with_sudo(boards: Sequence[Board], work: Callable[[Board], T]) -> Dict[Board, Union[T, FruitjetError]]:
    """Asks for a password once if any board needs one, and sends it to those boards alone."""
    results = on_each(boards, work)
    locked = [board for board, result in results.items() if isinstance(result, PasswordNeededError)]
    password = _ask_password(locked) if locked else ""
    if not password:
        return results
    for board in locked:
        board.password = password
    return {**results, **on_each(locked, work)}


def _ask_password(boards: Sequence[Board]) -> str:
    if not sys.stdin.isatty():  # a script can pipe it in
        return sys.stdin.readline().rstrip("\r\n")
    return getpass.getpass(f"sudo password for {', '.join(board.name for board in boards)}: ")


@contextmanager
def show_board_progress(boards: Sequence[Board]) -> Iterator[Dict[Board, Progress]]:
    """On a terminal, each board has one line that changes. Elsewhere, each new stage is printed."""
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True)
    texts = (rich.progress.TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[stage]}"))
    columns = (rich.progress.TimeElapsedColumn(), *texts)
    lines = rich.progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    stages: Dict[Board, str] = {}
    tasks = {board: lines.add_task(board.name, total=None, stage="") for board in boards}

    def report(board: Board, stage: str, done: int, total: int) -> None:
        if not console.is_terminal and stages.get(board) != stage:
            click.echo(f"{board.name}: {stage}", err=True)
        stages[board] = stage
        lines.update(tasks[board], stage=f"{stage} {done / total:.0%}" if total else stage)

    with lines:
        yield {board: partial(report, board) for board in boards}


def rows_on(destinations: Sequence[str]) -> Tuple[List[Dict[str, Any]], Dict[str, str]]:
    """The rows of every board that answers, and why each of the others did not."""
    results = on_each_with_sudo(named_boards(destinations), read_rows)
    logs = {board.name: result for board, result in results.items() if not isinstance(result, FruitjetError)}
    # Boards that were flashed from one image have one host name. Their ssh destinations tell them apart.
    uses = Counter(name for log in logs.values() for name in {row["board"] for row in log})
    rows = [{**row, "board": name} if uses[row["board"]] > 1 else row for name, log in logs.items() for row in log]
    return rows, {board.name: str(result) for board, result in results.items() if isinstance(result, FruitjetError)}


def connect_for_measuring(destination: str) -> Board:
    """Finds any fault in the connection now, before the long work."""

    def check(board: Board) -> None:
        read_status(board)
        require_root(board)

    ((board, failure),) = on_each_with_sudo([Board(destination)], check).items()
    if failure:
        raise BoardError(f"{destination}: {failure}")
    click.echo(f"The service on {destination} will be stopped while it measures, and then started again.", err=True)
    return board


def bench_on(destination: str, cases: Sequence["Case"], conditions: "Conditions") -> "Benchmark":
    from fruitjet.workflows.boards.measuring import run_benchmark_on

    board = connect_for_measuring(destination)
    with show_progress() as progress:
        return run_benchmark_on(board, cases, conditions, progress)
