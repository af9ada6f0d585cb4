"""Labels in a CSV file with a row for each box, as TensorFlow's tools and Roboflow write them."""

import csv
import re
from itertools import zip_longest
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from fruitjet.core.errors import DataError
from fruitjet.core.images import IMAGE_SUFFIXES, list_images
from fruitjet.evaluation.datasets.annotations import FRACTIONS, Annotation, Box, Reading
from fruitjet.evaluation.datasets.findings import Findings
from fruitjet.evaluation.datasets.photos import PhotoFinder
from fruitjet.evaluation.datasets.values import ClassList, number, required, stated_canvas
from fruitjet.evaluation.text import MAX_SPLIT_MEGABYTES, read_text

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_COLUMNS = ("filename", *_CORNERS, "class")  # a file with no header, as for RetinaNet, has them in this order
_SYNONYMS = {
    **dict.fromkeys(("file", "image", "imagename", "imagepath", "path"), "filename"),
    **dict.fromkeys(("label", "classname", "labelname"), "class"),
    **dict(zip(("x1", "y1", "x2", "y2"), _CORNERS)),
}
_TITLE_LINES = 10  # the most that may stand above the header
_LARGEST_SHARE = 1.1
_ROBOFLOW_FILE = "_annotations.csv"


class _Header(NamedTuple):
    columns: Sequence[str]
    delimiter: str
    lines: int  # up to the first row of boxes


def find_header(lines: Sequence[str]) -> Optional[_Header]:
    """None unless the lines begin a CSV file of boxes."""
    for index, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:1000]], delimiter=delimiter, skipinitialspace=True), [])
            columns = [_SYNONYMS.get(title, title) for title in (re.sub(r"[\W_]", "", cell.lower()) for cell in cells)]
            if set(columns).issuperset(_COLUMNS):
                return _Header(columns, delimiter, index + 1)
            if _is_retinanet_row(cells) and not any(lines[:index]):
                return _Header(_COLUMNS, delimiter, index)
    return None


def _is_retinanet_row(cells: Sequence[str]) -> bool:
    """The class must be a word. Five numbers could as well be a class and then a box."""
    if len(cells) != len(_COLUMNS) or Path(cells[0]).suffix.lower() not in IMAGE_SUFFIXES:
        return False
    is_number = [bool(re.fullmatch(r"[-\d., ]+", cell)) for cell in cells[1:]]
    return is_number == [True, True, True, True, False] or not any(cells[1:])


def read_csv(file: Path, root: Path, split: Optional[str], findings: Findings) -> Reading:
    """The photos may lie anywhere under `root`. A row with a file name alone is a photo that holds nothing."""
    is_roboflow = file.name == _ROBOFLOW_FILE  # its photos lie beside it, and those that hold nothing have no row
    photos, classes = PhotoFinder(file.parent if is_roboflow else root, split), ClassList()
    by_photo: Dict[Path, Annotation] = {}
    for line, row in _rows(file):
        where = f"{file}, line {line}"
        with findings.checking(where):
            if None in row:
                raise ValueError("it has more cells than the header has columns")
            photo, canvas = photos.find(required(row, "filename")), stated_canvas(row.get("height"), row.get("width"))
            annotation = by_photo.setdefault(photo, Annotation(photo, [], canvas))
            if canvas and canvas != annotation.canvas:
                raise ValueError("its `width` and `height` must be the photo's, as in the photo's first row")
            if any(row.get(column) for column in _COLUMNS[1:]):
                corners = tuple(number(required(row, column)) for column in _CORNERS)
                annotation.boxes.append(Box(where, classes.id_of(required(row, "class")), corners))
    if is_roboflow:
        for photo in (photo for photo in list_images(file.parent) if photo not in by_photo):
            findings.note("Photos with no row, taken to hold nothing", photo)
            by_photo[photo] = Annotation(photo, [], None)
    return Reading("CSV", classes.names, _with_units(list(by_photo.values())), [file])


def _rows(file: Path) -> Iterator[Tuple[int, Dict[Any, str]]]:
    """Each row that is not empty, with its line number. Cells beyond the header's columns are under None."""
    lines = read_text(file, MAX_SPLIT_MEGABYTES).split("\n")
    header = find_header(lines)
    if header is None:
        raise DataError(f"{file} is not a CSV file of boxes. It needs a header with the columns {', '.join(_COLUMNS)}.")
    repeated = [column for column in _COLUMNS if header.columns.count(column) > 1]
    if repeated:
        raise DataError(f"{file}, line {header.lines}: two columns could be the {repeated[0]}. Remove one.")
    reader = csv.reader(lines[header.lines :], delimiter=header.delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            row = {column: cell.strip() for column, cell in zip_longest(header.columns, cells, fillvalue=None) if cell}
            if any(row.values()):
                yield header.lines + reader.line_num, row
    except csv.Error as error:
        raise DataError(f"{file}, line {header.lines + reader.line_num}: not valid CSV ({error}).") from error


def _with_units(annotations: List[Annotation]) -> List[Annotation]:
    """Where no box reaches past the first pixel, the file gives shares of the photo."""
    if all(max(box.corners) <= _LARGEST_SHARE for annotation in annotations for box in annotation.boxes):
        return [annotation._replace(canvas=FRACTIONS) for annotation in annotations]
    return annotations
