"""fruitjet status"""

from functools import partial
from pathlib import Path
from typing import Any, Dict, Optional, Tuple, Union

import click

from fruitjet.cli.options import json_option
from fruitjet.cli.output import is_stdout, write_json
from fruitjet.core.errors import FruitjetError
from fruitjet.core.table import Table

_ANSWER_S = 4  # with the command's own start, a dead board costs under five seconds
_COLUMNS = {  # by field: the heading and the format
    "version": ("Version", "{}"),
    "model": ("Model", "{}"),
    "model_hash": ("Hash", "{:.12}"),
    "backend": ("Back end", "{}"),
    "fps": ("FPS", "{:.1f}"),
    "gpu_load_percent": ("GPU", "{:.0f}%"),
    "temperature_c": ("Heat", "{:.0f} \u00b0C"),
    "disk_free_mb": ("Free disk", "{:,.0f} MB"),
    "count": ("Count", "{}"),
}
_UNKNOWN = {**dict.fromkeys(("board", "precision", *_COLUMNS)), "ready": False, "busy": False, "warnings": ()}


@click.command("status")
@click.argument("destinations", metavar="BOARD...", nargs=-1, required=True)
@json_option
def command(destinations: Tuple[str, ...], json_path: Optional[Path]) -> None:
    """Show each board's version, model, speed, heat, free disk and count, and any problem.

    BOARD is an ssh destination, such as user@nano1 or a name from ~/.ssh/config. The exit status is 1 unless every
    board is ready.

    \b
    Example: fruitjet status nano1 nano2 grower@192.168.1.20
    """
    from fruitjet.cli.boards import named_boards, on_each_with_sudo
    from fruitjet.workflows.boards.queries import read_status

    results = on_each_with_sudo(named_boards(destinations), partial(read_status, seconds=_ANSWER_S))
    statuses = [{"destination": board.name, **_fields(result)} for board, result in results.items()]
    if not is_stdout(json_path):
        header = ["Board", "State", *(heading for heading, _ in _COLUMNS.values())]
        click.echo(Table(header, [_row(status) for status in statuses], labels=6).to_text())
        notes = [(status, note) for status in statuses for note in (status["problem"], *status["warnings"]) if note]
        click.echo("".join(f"\n{status['destination']}: {note}" for status, note in notes), nl=bool(notes))
    if json_path:
        write_json(json_path, statuses)
    if not all(status["ready"] for status in statuses):
        raise SystemExit(1)


def _fields(result: Union[Dict[str, Any], FruitjetError]) -> Dict[str, Any]:
    from fruitjet.workflows.boards.ssh import UnreachableError

    known = {"problem": str(result)} if isinstance(result, FruitjetError) else result
    return {"reachable": not isinstance(result, UnreachableError), **_UNKNOWN, **known}


def _row(status: Dict[str, Any]) -> Tuple[str, ...]:
    state = "ready" if status["ready"] else "not ready" if status["reachable"] else "unreachable"
    cells = ("-" if status[field] is None else form.format(status[field]) for field, (_, form) in _COLUMNS.items())
    return (status["destination"], state, *cells)
