"""fruitjet counts"""

from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, Dict, Iterable, List, Optional, Sequence, Tuple

import click

from fruitjet.cli import options
from fruitjet.cli.output import is_stdout, write_json
from fruitjet.core.files import replacing, state_dir
from fruitjet.core.table import Table


@click.command("counts")
@click.argument("boards", metavar="[BOARD]...", nargs=-1)
@click.option("--on", "on_boards", is_flag=True, help="Read the given boards over ssh, and merge their rows.")
@options.file_option("--csv", "csv_path", suffixes=(".csv",), text="Write the rows for a spreadsheet; - prints them.")
@options.file_option(
    "--fruit", "fruit_path", suffixes=(".csv", ".geojson"), text="Write a record of each fruit, as .csv or .geojson."
)
@options.json_option
def command(
    boards: Tuple[str, ...],
    on_boards: bool,
    csv_path: Optional[Path],
    fruit_path: Optional[Path],
    json_path: Optional[Path],
) -> None:
    """Show the rows that serve has counted, newest first.

    It reads the field log's file, so the service need not be running.

    \b
    Example: fruitjet counts --on nano1 nano2 --csv rows.csv
    """
    from fruitjet.runtime.fieldlog.downloads import rows_csv

    paths = [path for path in (csv_path, fruit_path, json_path) if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise click.UsageError("Two options would write the same file. Give them different names.")
    if on_boards != bool(boards):
        raise click.UsageError("Give boards after --on, as in: fruitjet counts --on nano1 nano2")
    if boards and fruit_path:
        raise click.UsageError("--fruit reads this machine only. Download /api/fruit.csv from each board instead.")
    rows, failure = _boards_rows(boards) if boards else (_own_rows(fruit_path), "")
    if csv_path:
        _write(csv_path, [rows_csv(rows)])
    if json_path:
        write_json(json_path, rows)
    if not any(map(is_stdout, paths)):
        click.echo(_table(rows) if rows else "No camera has been counted yet.")
    if failure:
        raise click.ClickException(failure)


def _own_rows(fruit_path: Optional[Path]) -> List[Dict[str, Any]]:
    """Writes their fruit too, if that is asked for."""
    from fruitjet.runtime.fieldlog.downloads import fruit_csv, fruit_geojson
    from fruitjet.runtime.fieldlog.field_log import FieldLog

    field_log = FieldLog(state_dir(), board="")
    rows = field_log.rows()
    if field_log.problem:
        click.echo(field_log.problem, err=True)
    if fruit_path:
        form = fruit_geojson if fruit_path.suffix.lower() == ".geojson" else fruit_csv
        _write(fruit_path, form(field_log.fruit(rows)))
    return [row.to_json() for row in rows]


def _boards_rows(boards: Sequence[str]) -> Tuple[List[Dict[str, Any]], str]:
    """The rows of the boards that answered, and what went wrong with the others."""
    from fruitjet.cli.boards import rows_on

    rows, failures = rows_on(boards)
    failure = "\n".join(f"{board}: {cause}" for board, cause in failures.items())
    if set(failures) >= set(boards):
        raise click.ClickException(failure)
    return rows, failure


def _write(path: Path, parts: Iterable[str]) -> None:
    with ExitStack() as stack:
        target = "-" if is_stdout(path) else str(stack.enter_context(replacing(path)))
        stack.enter_context(click.open_file(target, "wb")).writelines(part.encode() for part in parts)


def _table(rows: Sequence[Dict[str, Any]]) -> str:
    from fruitjet.runtime.fieldlog.records import merged_counts

    labels = list(merged_counts((), *(row["counts"] for row in rows)))
    lines = [
        [row["name"], row["board"], row["source"], _local(row["started"]), _local(row["ended"])]
        + [str(count) for count in (*merged_counts(labels, row["counts"]).values(), row["total"])]
        for row in rows
    ]
    return Table(["Row", "Board", "Source", "Started", "Ended", *labels, "Total"], lines, labels=5).to_text()


def _local(time: Optional[str]) -> str:
    if time is None:
        return "open"
    return datetime.strptime(time[:19] + "+0000", "%Y-%m-%dT%H:%M:%S%z").astimezone().strftime("%Y-%m-%d %H:%M")
