"""The frame and the parts that every report shares."""

from pathlib import Path
from string import Template
from typing import Iterable
from urllib.parse import quote

from fruitjet.core.table import FORMATS, Table
from fruitjet.evaluation.report.svg import escape

_MOST_COLUMNS = 6  # of figures: more would not fit on a phone, or on paper


def render_page(template: str, title: str, setting: str, **parts: object) -> str:
    """`template` is a file of this folder. `title` and `setting` are text; `parts` are HTML."""
    body = Template(_resource(template)).substitute(parts)
    frame = Template(_resource("page.html"))
    return frame.substitute(style=_resource("page.css"), title=escape(title), setting=escape(setting), body=body)


def list_items(texts: Iterable[str]) -> str:
    return "".join(f"<li>{escape(text)}</li>" for text in texts)


def table_html(name: str, table: Table) -> str:
    """A wide table comes in parts. The links save the whole."""
    links = (_link(f"{name}{suffix}", title, write(table)) for suffix, (title, write) in FORMATS.items())
    return "".join(map(_part_html, table.parts(_MOST_COLUMNS))) + f'<p class="save">Save as {", ".join(links)}</p>'


def chart_html(name: str, svg: str) -> str:
    return f'{svg}<p class="save">Save as {_link(f"{name}.svg", "SVG", svg)}</p>'


def _part_html(table: Table) -> str:
    header = "".join(f'<th scope="col">{escape(title)}</th>' for title in table.header)
    rows = []
    for row, (title, *figures) in enumerate(table.rows):
        marks = (' class="best"' if (row, column) in table.best else "" for column in range(1, len(table.header)))
        cells = "".join(f"<td{mark}>{escape(figure)}</td>" for mark, figure in zip(marks, figures))
        rows.append(f'<tr><th scope="row">{escape(title)}</th>{cells}</tr>')
    columns = len(table.header) - 1
    return f'<table style="--columns:{columns}"><thead><tr>{header}</tr></thead><tbody>{"".join(rows)}</tbody></table>'


def _link(file_name: str, title: str, content: str) -> str:
    address = f"data:application/octet-stream,{quote(content, errors='backslashreplace')}"
    return f'<a download="{file_name}" href="{address}">{title}</a>'


def _resource(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
