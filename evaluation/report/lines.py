"""Line charts, as SVG."""

import math
from itertools import groupby
from typing import List, NamedTuple, Optional, Sequence, Tuple

from fruitjet.evaluation.report.svg import LETTER_WIDTH, LINE_HEIGHT, document, text_at, wrapped

COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # distinct to colour-blind eyes
_LEFT, _TOP, _WIDTH, _HEIGHT, _RIGHT = 58, 10, 380, 260, 16  # the plot, and the room around it
_LEGEND_TOP = _TOP + _HEIGHT + 54
_STEPS = 5
_MOST_DOTS = 15  # a line with no more points than this shows each

Points = Sequence[Tuple[float, Optional[float]]]  # None leaves a gap


class Line(NamedTuple):
    name: str
    figure: str  # shown beside its name
    colour: str
    points: Points
    is_dashed: bool = False
    width: float = 2.2

    @property
    def stroke(self) -> str:
        dashes = ' stroke-dasharray="6 5"' if self.is_dashed else ""
        return f'fill="none" stroke="{self.colour}" stroke-width="{self.width}" stroke-linejoin="round"{dashes}'


class Axis(NamedTuple):
    """Starts at 0."""

    title: str
    end: float

    @classmethod
    def holding(cls, title: str, largest: float) -> "Axis":
        """The shortest that has round ticks."""
        unit = 10 ** math.floor(math.log10(max(largest, 1) / _STEPS))
        ends = (_STEPS * unit * step for step in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10))
        return cls(title, next(end for end in ends if end >= largest))


def line_chart(lines: Sequence[Line], x: Axis, y: Axis) -> str:
    """The first line is drawn on top."""
    parts = [_grid(x, y), *(_strokes(line, x, y) for line in reversed(lines))]
    top = _LEGEND_TOP
    for line in lines:
        name = wrapped(line.name, int((_LEFT + _WIDTH - 40) / LETTER_WIDTH) - len(line.figure))
        parts.append(_legend_entry(line, name, top + len(name) * LINE_HEIGHT / 2))
        top += len(name) * LINE_HEIGHT + 4
    return document(f"{y.title} against {x.title}", _LEFT + _WIDTH + _RIGHT, top, "".join(parts))


def _legend_entry(line: Line, name: List[str], y: float) -> str:
    texts = text_at(36, y, *name, anchor="start") + text_at(_LEFT + _WIDTH, y, line.figure, anchor="end")
    return f'<g class="legend"><path d="M4 {y}h24" {line.stroke}/>{texts}</g>'


def _strokes(line: Line, x: Axis, y: Axis) -> str:
    strokes = []
    for _, run in groupby(line.points, key=lambda point: point[1] is None):
        places = [(_LEFT + a / x.end * _WIDTH, _TOP + (1 - b / y.end) * _HEIGHT) for a, b in run if b is not None]
        if places:
            points = " ".join(f"{left:.1f},{top:.1f}" for left, top in places)
            strokes.append(f'<polyline points="{points}" {line.stroke}/>')
        if len(places) <= _MOST_DOTS:
            strokes += [f'<circle cx="{left:.1f}" cy="{top:.1f}" r="3" fill="{line.colour}"/>' for left, top in places]
    return "".join(strokes)


def _grid(x: Axis, y: Axis) -> str:
    bottom = _TOP + _HEIGHT
    parts = [text_at(_LEFT + _WIDTH / 2, bottom + 34, x.title), text_at(10, _TOP + _HEIGHT / 2, y.title, upright=True)]
    for share in (step / _STEPS for step in range(_STEPS + 1)):
        left, top = _LEFT + round(share * _WIDTH), bottom - round(share * _HEIGHT)
        parts.append(f'<path d="M{left} {_TOP}V{bottom}M{_LEFT} {top}h{_WIDTH}" stroke="#888" stroke-opacity="0.3"/>')
        parts.append(text_at(left, bottom + 14, f"{share * x.end:g}"))
        parts.append(text_at(_LEFT - 6, top, f"{share * y.end:g}", anchor="end"))
    return "".join(parts)
