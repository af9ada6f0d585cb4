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
    return _BOM + "".join(f"{_cells(line)}\r\n" for line in lines)


def fruit_csv_header() -> str:
    titles = ["class" if name == "label" else name for name in (*Origin._fields, *Fruit._fields)]
    return f"{_BOM}{_cells(titles)}\r\n"


def fruit_csv_lines(origin: Origin, fruit: Sequence[Fruit]) -> str:
    """The csv module is slow, so it quotes only the users' text, once for each page."""
    start = _cells(origin)
    labels = {label: _cells([label]) for label in {one.label for one in fruit}}
    return "".join(
        f'{start},{track_id},{labels[label]},{score},{left},{top},{right},{bottom},{frame},"{time}",'
        + (",,\r\n" if latitude is None else f'{latitude},{longitude},"{gps_time or ""}"\r\n')
        for track_id, label, score, left, top, right, bottom, frame, time, latitude, longitude, gps_time in fruit
    )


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


def _cells(values: Iterable[Any]) -> str:
    """One line, without its end. All text is quoted, because a spreadsheet may also split at semicolons and tabs."""
    line = io.StringIO()
    safe = [spreadsheet_text(storable(value)) if isinstance(value, str) else value for value in values]
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="").writerow(safe)
    return line.getvalue()
