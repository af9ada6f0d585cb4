"""A table of text, as it is shown on a terminal and saved as CSV, Markdown or LaTeX."""

import csv
import io
import math
import re
from typing import AbstractSet, Callable, List, NamedTuple, Sequence, Tuple

MISSING = "-"  # a figure that could not be had
_UNLIMITED = 100_000  # columns of text: a terminal may wrap a long row, but no figure is ever cut
_NUMBER = re.compile(r"[-+]?[\d.,]*%?")
_LATEX_WORDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, LaTeX reads [ and * as arguments of the line break before them
    "*": "{*}",
}


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1  # how many leading columns hold words, and are aligned to the left
    best: AbstractSet[Tuple[int, int]] = frozenset()  # the (row, column) of each cell to set in bold

    def parts(self, columns: int) -> List["Table"]:
        """Narrower tables of about equal width, each with the labels and up to that many of the other columns."""
        others = range(self.labels, len(self.header))
        width = math.ceil(len(others) / math.ceil(len(others) / columns))
        return [
            self._only([*range(self.labels), *others[start : start + width]]) for start in range(0, len(others), width)
        ]

    def _only(self, columns: Sequence[int]) -> "Table":
        header, *rows = ([row[column] for column in columns] for row in (self.header, *self.rows))
        best = {(row, columns.index(column)) for row, column in self.best if column in columns}
        return Table(header, rows, self.labels, best)

    def to_text(self) -> str:
        import rich.console
        import rich.table
        from rich.text import Text

        header, *rows = self._cells(str, "*{}".format)
        table = rich.table.Table(box=None, pad_edge=False, padding=(0, 0, 0, 3), show_header=any(header))
        for column, title in enumerate(header):
            table.add_column(Text(title), justify="left" if column < self.labels else "right")
        for row in rows:
            table.add_row(*map(Text, row))
        text = io.StringIO()
        rich.console.Console(file=text, width=_UNLIMITED, height=1, color_system=None).print(table)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def to_csv(self) -> str:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(self._cells(spreadsheet_text, str))
        return text.getvalue()

    def to_markdown(self) -> str:
        header, *rows = self._cells(_markdown_text, "**{}**".format)
        rule = ["---" if column < self.labels else "--:" for column in range(len(header))]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def to_latex(self) -> str:
        """A tabular that needs the booktabs package."""
        header, *rows = (" & ".join(row) + r" \\" for row in self._cells(_latex_text, r"\textbf{{{}}}".format))
        columns = ("l" * self.labels).ljust(len(self.header), "r")
        lines = (rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule")
        return "\n".join([*lines, r"\end{tabular}", ""])

    def _cells(self, escape: Callable[[str], str], bold: Callable[[str], str]) -> List[List[str]]:
        """The header and the rows, with each cell on one line."""
        cells = [[escape(" ".join(cell.split())) for cell in row] for row in (self.header, *self.rows)]
        for row, column in self.best:
            cells[row + 1][column] = bold(cells[row + 1][column])
        return cells


FORMATS = {".csv": ("CSV", Table.to_csv), ".md": ("Markdown", Table.to_markdown), ".tex": ("LaTeX", Table.to_latex)}


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. A leading apostrophe keeps it text."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text) else text


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)


def _latex_text(text: str) -> str:
    return re.sub(r"[\\~^<>|\[*&%$#_{}]", lambda match: _LATEX_WORDS.get(match.group(), "\\" + match.group()), text)
