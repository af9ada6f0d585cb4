"""fruitjet counts"""

from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, Dict, Iterable, Optional, Sequence

import click

from fruitjet.cli import options
from fruitjet.cli.output import is_stdout, write_json
from fruitjet.core.files import replacing, state_dir
from fruitjet.core.table import Table


@click.command("counts")
@options.file_option("--csv", "csv_path", suffixes=(".csv",), text="Write the rows for a spreadsheet; - prints them.")
@options.file_option(
    "--fruit", "fruit_path", suffixes=(".csv", ".geojson"), text="Write a record of each fruit, as .csv or .geojson."
)
@options.json_option
def command(csv_path: Optional[Path], fruit_path: Optional[Path], json_path: Optional[Path]) -> None:
    """Show the rows that serve has counted, newest first.

    It reads the field log's file, so the service need not be running.

    Example: fruitjet counts --csv rows.csv
    """
    from fruitjet.runtime.fieldlog import downloads
    from fruitjet.runtime.fieldlog.field_log import FieldLog

    paths = [path for path in (csv_path, fruit_path, json_path) if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise click.UsageError("Two options would write the same file. Give them different names.")
    field_log = FieldLog(state_dir(), board="")
    rows = [row.to_json() for row in field_log.rows()]
    if field_log.problem:
        click.echo(field_log.problem, err=True)
    if csv_path:
        _write(csv_path, [downloads.rows_csv(rows)])
    if fruit_path:
        form = downloads.fruit_geojson if fruit_path.suffix.lower() == ".geojson" else downloads.fruit_csv
        _write(fruit_path, form(field_log.fruit()))
    if json_path:
        write_json(json_path, rows)
    if not any(map(is_stdout, paths)):
        click.echo(_table(rows) if rows else f"No camera has been counted yet in {state_dir()}.")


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
