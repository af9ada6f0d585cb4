"""COCO labels: one JSON file for all the photos of a split."""

from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

from fruitjet.core.errors import DataError
from fruitjet.evaluation.datasets.annotations import Annotation, Box, Reading
from fruitjet.evaluation.datasets.findings import Findings
from fruitjet.evaluation.datasets.photos import PhotoFinder
from fruitjet.evaluation.datasets.values import ClassList, entries, flag, number, required, stated_canvas
from fruitjet.evaluation.text import MAX_SPLIT_MEGABYTES, read_json


def read_coco(file: Path, root: Path, split: Optional[str], findings: Findings) -> Reading:
    """The photos may lie anywhere under `root`."""
    images, boxes, categories = _sections(file)
    classes = ClassList()
    class_ids: Dict[str, int] = {}
    for index, category in enumerate(categories):
        with findings.checking(f"{file}, categories[{index}]"):
            class_ids[required(category, "id")] = classes.id_of(required(category, "name"))

    photos = PhotoFinder(root, split)
    annotations: Dict[str, Optional[Annotation]] = {}
    for index, image in enumerate(images):
        with findings.checking(f"{file}, images[{index}]"):
            image_id = required(image, "id")
            if image_id in annotations:
                raise ValueError(f"another image has the id {image_id} too")
            annotations[image_id] = None  # if the photo is at fault, its boxes are not reported as well
            canvas = stated_canvas(image.get("height"), image.get("width"))
            annotations[image_id] = Annotation(photos.find(required(image, "file_name")), [], canvas)

    for index, entry in enumerate(boxes):
        where = f"{file}, annotations[{index}]"
        with findings.checking(where):
            annotation = _look_up(entry, "image_id", annotations)
            box = Box(
                where, _look_up(entry, "category_id", class_ids), _corners(entry), crowd=flag(entry.get("iscrowd"))
            )
            if annotation:
                annotation.boxes.append(box)
    return Reading("COCO", classes.names, [annotation for annotation in annotations.values() if annotation], [file])


def _sections(file: Path) -> List[List[Dict[str, Any]]]:
    content = read_json(file, MAX_SPLIT_MEGABYTES)
    try:
        return [entries(content, name) for name in ("images", "annotations", "categories")]
    except ValueError as error:
        raise DataError(f"{file} is not a COCO label file: {error}.") from error


def _look_up(entry: Dict[str, Any], key: str, known: Dict[str, Any]) -> Any:
    if required(entry, key) not in known:
        raise ValueError(f"its {key}, {entry[key]}, is not listed in the file")
    return known[required(entry, key)]


def _corners(entry: Dict[str, Any]) -> Tuple[float, ...]:
    if not isinstance(entry.get("bbox"), list) or len(entry["bbox"]) != 4:
        raise ValueError("`bbox` must be [left, top, width, height]")
    left, top, width, height = map(number, entry["bbox"])
    return left, top, left + width, top + height
