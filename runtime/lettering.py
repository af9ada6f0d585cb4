"""Draws a piece of text in any script, with whichever installed font has its glyphs."""

import unicodedata
from functools import lru_cache
from pathlib import Path
from typing import List, Optional

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

FONT_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
)
_NO_SUCH_CHARACTER = "\U0010ffff"
_PROBE_SIZE = 16


def can_draw(text: str) -> bool:
    return all(" " <= character <= "~" for character in text) or _font_file_for(text) is not None


def ink(text: str, height: int) -> np.ndarray:
    """The text as an 8-bit mask, `height` rows high and as wide as it needs."""
    font_file = _font_file_for(text)
    if font_file is None:
        return _built_in_ink(text, height)
    return _font_ink(text, ImageFont.truetype(font_file, round(height * 0.72)), height)


def _font_ink(text: str, font: ImageFont.FreeTypeFont, height: int) -> np.ndarray:
    mask = Image.new("L", (max(1, round(font.getlength(text))), height))
    ImageDraw.Draw(mask).text((0, round(height * 0.77)), text, fill=255, font=font, anchor="ls")
    return np.asarray(mask)


def _built_in_ink(text: str, height: int) -> np.ndarray:
    """OpenCV's own ASCII letters, for a container with no fonts."""
    face, scale, thickness = cv2.FONT_HERSHEY_SIMPLEX, height / 40, max(1, height // 14)
    (width, _), _ = cv2.getTextSize(text, face, scale, thickness)
    mask = np.zeros((height, max(1, width)), np.uint8)
    cv2.putText(mask, text, (0, round(height * 0.77)), face, scale, (255,), thickness, cv2.LINE_AA)
    return mask


@lru_cache(maxsize=None)
def _font_file_for(text: str) -> Optional[str]:
    needed = {" ", *(each for each in text if unicodedata.category(each) != "Cf")}  # joiners and the like need no glyph
    return next((file for file in _font_files() if all(_has_glyph(file, each) for each in needed)), None)


@lru_cache(maxsize=None)
def _has_glyph(font_file: str, character: str) -> bool:
    """A font draws every character that it lacks as the same box."""
    try:
        font = ImageFont.truetype(font_file, _PROBE_SIZE)
        drawn, missing = (_font_ink(text, font, 2 * _PROBE_SIZE) for text in (character, _NO_SUCH_CHARACTER))
    except OSError:  # a damaged font, or one that comes in fixed sizes only
        return False
    return not np.array_equal(drawn, missing)


@lru_cache(maxsize=None)
def _font_files() -> List[str]:
    """Upright bold sans-serif faces first, which read best."""

    def rank(path: Path) -> tuple:
        name = path.stem.lower()
        slanted = "italic" in name or "oblique" in name
        return slanted, "sans" not in name, "bold" not in name, not name.startswith("dejavu"), len(name), name

    found = (path for folder in FONT_FOLDERS for path in Path(folder).expanduser().rglob("*.[otOT][tT][fcFC]"))
    return [str(path) for path in sorted(found, key=rank)]
