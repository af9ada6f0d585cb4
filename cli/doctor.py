"""fruitjet doctor"""

from contextlib import suppress
from pathlib import Path
from typing import Optional

import click

from fruitjet.cli.options import json_option
from fruitjet.cli.output import is_stdout, refuse_overwriting, write_json
from fruitjet.core.errors import SourceError

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": None}


@click.command("doctor")
@click.option("--source", metavar="SOURCE", help="Also read a frame from this camera or file.")
@json_option
def command(source: Optional[str], json_path: Optional[Path]) -> None:
    """Check this machine end to end, and say how to fix what is wrong.

    \b
    Example: fruitjet doctor --source csi:0
    """
    from fruitjet.workflows.doctor.checks import run_checks
    from fruitjet.workflows.doctor.findings import FAIL

    if source and json_path:
        _spare_source(source, json_path)
    findings = []
    for finding in run_checks(source):
        findings.append(finding)
        status = click.style(f"{finding.status.upper():<6}", fg=_COLOURS[finding.status])
        click.echo(f"{status}{finding.check:<13}{finding.detail}", err=is_stdout(json_path))
    failed = [finding.check for finding in findings if finding.status == FAIL]
    if json_path:
        write_json(json_path, {"ok": not failed, "checks": [finding._asdict() for finding in findings]})
    if failed:
        raise click.ClickException(f"These checks failed: {', '.join(failed)}.")


def _spare_source(source: str, json_path: Path) -> None:
    from fruitjet.runtime.outputs.saving import input_files
    from fruitjet.runtime.sources import open_source

    with suppress(SourceError):  # its check will say so
        refuse_overwriting(json_path, *input_files(open_source(source)).values())
