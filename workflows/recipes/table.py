"""A recipe's table of results, and the models that a saved one names."""

import json
from itertools import takewhile
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Sequence, Tuple

from fruitjet.core import table
from fruitjet.core.errors import ModelError

# The title, the figure's name, its unit and its decimals.
_FIGURES = (
    ("P", "precision", 1, 3),
    ("R", "recall", 1, 3),
    ("F1", "f1", 1, 3),
    ("mAP50", "map50", 1, 3),
    ("mAP50-95", "map50_95", 1, 3),
    ("M parameters", "parameters", 1e6, 3),
    ("GFLOPs", "gflops", 1, 2),
    ("MB", "megabytes", 1, 2),
    ("FPS", "fps", 1, 1),
)


class Table(NamedTuple):
    labels: Tuple[str, ...]  # the fields that tell rows apart
    rows: Sequence[Dict[str, Any]]
    setting: str  # what was measured on, in words

    def to_text(self) -> str:
        return f"{self.cells().to_text()}\n\n{self.setting}"

    def to_markdown(self) -> str:
        return f"{self.cells().to_markdown()}\n{self.setting}\n"

    def to_json(self) -> Dict[str, Any]:
        return {"setting": self.setting, "rows": list(self.rows)}

    def cells(self) -> table.Table:
        rows = [
            [str(row.get(label, "")) for label in self.labels]
            + [f"{row[name] / unit:.{decimals}f}" for _, name, unit, decimals in _FIGURES]
            for row in self.rows
        ]
        header = [*map(str.capitalize, self.labels), *(title for title, *_ in _FIGURES)]
        return table.Table(header, rows, len(self.labels))


def names_stages(path: Path) -> bool:
    """Whether a MODEL argument is the folder of `recipe` or `sweep`, or one of the JSON tables in it."""
    return (path / "stages").is_dir() or path.suffix.lower() == ".json"


def stage_models(path: Path) -> List[Tuple[str, Path]]:
    """Each stage's name and model file, in the table's order. The folder may have been copied from another machine."""
    tables = {file: _saved_rows(file) for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])}
    tables = {file: rows for file, rows in tables.items() if rows}
    if not tables:
        raise ModelError(f"{path} holds no table of `fruitjet recipe` or `sweep`. Give their folder, or a model file.")
    names: Dict[Path, str] = {}
    for file, rows in tables.items():
        for row in rows:
            name = f"{file.stem} {_stage_name(row)}" if len(tables) > 1 else _stage_name(row)
            names.setdefault(file.parent / "stages" / Path(row["model"]).name, name)
    return [(name, model) for model, name in names.items()]


def _saved_rows(file: Path) -> List[Dict[str, Any]]:
    """Empty for any other JSON file, such as an earlier benchmark's."""
    try:
        return [row for row in json.loads(file.read_bytes())["rows"] if row["stage"] and row["model"]]
    except (KeyError, TypeError, ValueError):
        return []


def _stage_name(row: Dict[str, Any]) -> str:
    """A sweep's row gives the swept settings between its stage and its figures."""
    figures = {name for _, name, _, _ in _FIGURES}
    stage, *swept = takewhile(lambda key: key not in figures, row)
    return " ".join([row[stage], *(f"{key}={row[key]}" for key in swept)])
