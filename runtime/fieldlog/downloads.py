"""The field log as CSV for spreadsheets, and as GeoJSON for maps."""

import csv
import io
import json
from typing import Any, Dict, Iterable, Iterator, NamedTuple, Optional, Sequence, Tuple

from fruitjet.core.table import spreadsheet_text
from fruitjet.runtime.fieldlog.records import Fruit, storable
from fruitjet.runtime.tracking import class_key

_BOM = "\ufeff"  # without it, Excel reads UTF-8 as the local code page
_ROW_COLUMNS = ("id", "name", "board", "source", "source_id", "started", "ended", "model_name", "model")


class Origin(NamedTuple):
    """Where a fruit was counted. `detect` has no rows."""

    board: str
    source: str
    row_id: Optional[int] = None
    row: Optional[str] = None


Page = Tuple[Origin, Sequence[Fruit]]


def rows_csv(rows: Sequence[Dict[str, Any]]) -> str:
    """Takes rows as /api/rows gives them, from any number of boards. Each class has a column."""
    labels: Dict[str, str] = {}
    for row in rows:
        for label in row["counts"]:
            labels.setdefault(class_key(label), label)
    titles = [f"{label} (class)" if label in (*_ROW_COLUMNS, "total") else label for label in labels.values()]
    lines = [(*_ROW_COLUMNS, *titles, "total")]
    for row in rows:
        counts = {class_key(label): count for label, count in row["counts"].items()}
        lines.append((*(row[column] for column in _ROW_COLUMNS), *(counts.get(key, 0) for key in labels), row["total"]))
    return _BOM + _csv([_inert(cell) for cell in line] for line in lines)


def fruit_csv_header() -> str:
    return _BOM + _csv([[*Origin._fields, *("class" if name == "label" else name for name in Fruit._fields)]])


def fruit_csv_lines(origin: Origin, fruit: Sequence[Fruit]) -> str:
    start = tuple(map(_inert, origin))
    labels = {label: _inert(label) for label in {one.label for one in fruit}}
    return _csv((*start, one.track_id, labels[one.label], *one[2:]) for one in fruit)


def fruit_csv(pages: Iterable[Page]) -> Iterator[str]:
    yield fruit_csv_header()
    for origin, fruit in pages:
        yield fruit_csv_lines(origin, fruit)


def fruit_geojson(pages: Iterable[Page]) -> Iterator[str]:
    yield '{"type":"FeatureCollection","features":['
    separator = ""
    for origin, fruit in pages:
        yield separator + json.dumps([_feature(origin, one) for one in fruit], separators=(",", ":"))[1:-1]
        separator = ",\n"
    yield "]}\n"


def _feature(origin: Origin, fruit: Fruit) -> Dict[str, Any]:
    properties = {**origin._asdict(), **fruit.to_json()}
    point = [properties.pop("longitude"), properties.pop("latitude")]
    geometry = None if fruit.latitude is None else {"type": "Point", "coordinates": point}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _csv(lines: Iterable[Sequence[Any]]) -> str:
    # All text is quoted, because a spreadsheet may also split cells at semicolons and tabs.
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(lines)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    return spreadsheet_text(storable(cell)) if isinstance(cell, str) else cell
