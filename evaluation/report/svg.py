"""The parts of an SVG chart. A chart needs no style sheet, so that it looks the same in a file of its own."""

import html
import re
import textwrap
from typing import List

from rich.cells import cell_len

FONT_SIZE = 13
LINE_HEIGHT = 15
LETTER_WIDTH = 7.6  # a generous mean, since the font is the reader's own


def escape(text: str) -> str:
    """As HTML or XML text. A file name's bytes that are not UTF-8 are shown as \\xe9, and control codes as \ufffd."""
    text = re.sub("[\udc80-\udcff]", lambda byte: f"\\x{ord(byte.group()) & 0xFF:02x}", text)
    return html.escape(re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]", "\ufffd", text))


def document(title: str, width: float, height: float, body: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="chart" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" role="img" aria-label="{escape(title)}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="{FONT_SIZE}" fill="currentColor">{body}</svg>'
    )


def wrapped(text: str, letters: int) -> List[str]:
    """Lines of at most that many Latin letters. A Chinese letter is as wide as two."""
    return textwrap.wrap(text, letters * len(text) // max(cell_len(text), 1) or 1) or [""]


def text_at(x: float, y: float, *lines: str, anchor: str = "middle", upright: bool = False) -> str:
    """The lines are centred on `y`, or on `x` if they are turned upright."""
    top = FONT_SIZE / 3 - (len(lines) - 1) * LINE_HEIGHT / 2
    spans = (f'<tspan x="0" y="{top + row * LINE_HEIGHT:.1f}">{escape(line)}</tspan>' for row, line in enumerate(lines))
    turn = " rotate(-90)" if upright else ""
    return f'<text transform="translate({x:.1f} {y:.1f}){turn}" text-anchor="{anchor}">{"".join(spans)}</text>'
