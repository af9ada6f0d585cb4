"""Single values of a label file, in the spellings that tools give them."""

import math
from typing import Any, Dict, List, Mapping, Optional

from fruitjet.core.letterbox import Shape
from fruitjet.evaluation.names import name_key


class ClassList:
    """Numbers classes as their names turn up, with one number for all spellings of a name."""

    def __init__(self) -> None:
        self.names: List[str] = []
        self._ids: Dict[str, int] = {}

    def id_of(self, name: str) -> int:
        class_id = self._ids.setdefault(name_key(name), len(self.names))
        if class_id == len(self.names):
            self.names.append(name.strip())
        return class_id


def entries(content: Any, key: str) -> List[Dict[str, Any]]:
    section = content.get(key) if isinstance(content, dict) else None
    if not isinstance(section, list) or not all(isinstance(entry, dict) for entry in section):
        raise ValueError(f"it has no list of `{key}`")
    return section


def required(entry: Mapping[str, Any], key: str) -> str:
    if entry.get(key) is None or not str(entry[key]).strip():
        raise ValueError(f"it has no `{key}`")
    return str(entry[key])


def number(value: Any) -> float:
    try:
        parsed = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (OverflowError, TypeError, ValueError):
        parsed = math.nan
    if not math.isfinite(parsed):
        raise ValueError(f"{value!r:.40} is not a number")
    return parsed


def flag(value: Any) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def stated_canvas(height: Any, width: Any) -> Optional[Shape]:
    """None where the size is missing or 0, which LabelImg writes for a photo with the wrong suffix."""
    canvas = Shape(round(number(height or 0)), round(number(width or 0)))
    return canvas if min(canvas) > 0 else None
