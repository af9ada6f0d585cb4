"""Reads the examples out of the manual's pages."""

import re
import shlex
from pathlib import Path

import click

from fruitjet.cli.main import fruitjet

DOCS = Path(__file__).resolve().parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def commands(page, program="fruitjet"):
    """The arguments of each line of the page's shell examples that runs that program."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [words[1:] for words in (shlex.split(line, comments=True) for line in lines) if words[:1] == [program]]


def parsed(arguments):
    """The values that the real command would be given. It is not run."""
    name, *rest = arguments
    return fruitjet.get_command(click.Context(fruitjet), name).make_context(name, rest).params
