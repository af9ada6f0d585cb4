"""The confusion matrix, as SVG."""

from typing import List, NamedTuple, Sequence, Tuple

import numpy as np
from rich.cells import cell_len

from fruitjet.evaluation.report.svg import LETTER_WIDTH, LINE_HEIGHT, document, text_at, wrapped

_CLASSES_SHOWN = 10
_NAME_LETTERS = 22
_GRID_WIDTH, _LEAST_CELL, _LARGEST_CELL = 320, 32, 80
_TITLE_ROOM = 24


class Confusion(NamedTuple):
    rows: List[str]
    columns: List[str]
    counts: np.ndarray  # a cell on the diagonal counts right answers, but for that of the last row


def summarise(matrix: np.ndarray, names: Sequence[str]) -> Confusion:
    """The classes with the most labels get a row and a column each.

    The rest share a row, and two columns: one for detections of the labelled class, and one for any other.
    """
    labels = matrix[:-1].sum(axis=1)
    commonest = [class_id for class_id in np.argsort(-labels, kind="stable") if labels[class_id]]
    shown, rest, nothing = sorted(commonest[:_CLASSES_SHOWN]), commonest[_CLASSES_SHOWN:], len(names)
    groups = [*([class_id] for class_id in shown), *([rest] if rest else []), [nothing]]
    counts = np.array([[matrix[np.ix_(labelled, detected)].sum() for detected in groups] for labelled in groups])
    titles = [names[class_id] for class_id in shown]
    if not rest:
        return Confusion([*titles, "nothing"], [*titles, "nothing"], counts)
    right = np.zeros(len(groups), np.int64)
    right[len(shown)] = matrix[rest, rest].sum()
    counts[:, len(shown)] -= right
    return Confusion(
        [*titles, f"{len(rest)} other classes", "nothing"],
        [*titles, "other, right class", "other, wrong class", "nothing"],
        np.insert(counts, len(shown), right, axis=1),
    )


def confusion_chart(confusion: Confusion) -> str:
    rows, columns = ([wrapped(name, _NAME_LETTERS) for name in names] for names in confusion[:2])
    cell = max(min(_GRID_WIDTH / len(columns), _LARGEST_CELL), _LEAST_CELL, LINE_HEIGHT * max(map(len, columns)) + 2)
    row_room, column_room = _longest(rows), _longest(columns)
    upright = column_room > cell + LETTER_WIDTH
    left, top = _TITLE_ROOM + row_room, _TITLE_ROOM + (column_room if upright else LINE_HEIGHT * 1.5)
    width, height = cell * len(columns), cell * len(rows)
    parts = [text_at(left + width / 2, 9, "Detected"), text_at(9, top + height / 2, "Labelled", upright=True)]
    parts += [text_at(left - 6, top + (row + 0.5) * cell, *lines, anchor="end") for row, lines in enumerate(rows)]
    for column, lines in enumerate(columns):
        x = left + (column + 0.5) * cell
        parts.append(
            text_at(x, top - 6, *lines, anchor="start", upright=True) if upright else text_at(x, top - 12, *lines)
        )
    parts += [_cell(confusion.counts, place, (left, top), cell) for place in np.ndindex(*confusion.counts.shape)]
    return document("Confusion matrix", left + width, top + height, "".join(parts))


def _longest(names: Sequence[Sequence[str]]) -> float:
    return LETTER_WIDTH * (1 + max(cell_len(line) for lines in names for line in lines))


def _cell(counts: np.ndarray, place: Tuple[int, ...], corner: Tuple[float, float], side: float) -> str:
    row, column = place
    x, y, count = corner[0] + column * side, corner[1] + row * side, counts[place]
    kind, colour = ("right", "#009e73") if row == column < len(counts) - 1 else ("wrong", "#d55e00")
    opacity = 0.05 + 0.65 * count / max(counts[row].sum(), 1)
    number = text_at(x + side / 2 - 1, y + side / 2 - 1, str(count or ""))
    return (
        f'<g class="{kind}"><rect x="{x:.1f}" y="{y:.1f}" width="{side - 2:.1f}" height="{side - 2:.1f}" '
        f'fill="{colour}" fill-opacity="{opacity:.2f}"/>{number}</g>'
    )
