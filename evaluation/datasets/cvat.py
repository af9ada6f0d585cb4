"""CVAT for images: one XML file for all the photos of a task, or for all the subsets of a project."""

from pathlib import Path
from typing import List, Optional
from xml.etree.ElementTree import Element

from fruitjet.core.errors import DataError
from fruitjet.evaluation.datasets.annotations import Annotation, Box, Reading
from fruitjet.evaluation.datasets.findings import Findings
from fruitjet.evaluation.datasets.paths import split_called
from fruitjet.evaluation.datasets.photos import PhotoFinder
from fruitjet.evaluation.datasets.shapes import (
    Corners,
    around,
    around_ellipse,
    around_turned,
    join_parts,
    read_points,
    unsupported,
)
from fruitjet.evaluation.datasets.values import ClassList, number, required, stated_canvas
from fruitjet.evaluation.text import MAX_SPLIT_MEGABYTES, read_xml


def cvat_splits(file: Path) -> List[str]:
    """Those that its subsets name."""
    return sorted(set(filter(None, map(_split, _images(file)))))


def read_cvat(file: Path, root: Path, split: Optional[str], findings: Findings) -> Reading:
    """The photos may lie anywhere under `root`."""
    images, photos, classes = _images(file), PhotoFinder(root, split), ClassList()
    if any(map(_split, images)):
        for image in (image for image in images if not _split(image)):
            where = f"{file}, line {image.get('line')}"
            findings.note("Photos in a subset other than train, val and test, left out", where)
        images = [image for image in images if _split(image) == split]
    annotations = []
    for image in images:
        boxes = []
        for shape in (element for element in image if element.tag != "tag"):  # a tag describes the whole photo
            where = f"{file}, line {shape.get('line')}"
            with findings.checking(where):
                group = shape.get("group_id", "0") if shape.tag == "polygon" else "0"
                class_id = classes.id_of(required(shape.attrib, "label"))
                boxes.append(Box(where, class_id, _corners(shape), group=None if group == "0" else group))
        with findings.checking(f"{file}, line {image.get('line')}"):
            photo = photos.find(f"{image.get('subset', '')}/{required(image.attrib, 'name')}".lstrip("/"))
            annotations.append(
                Annotation(photo, join_parts(boxes), stated_canvas(image.get("height"), image.get("width")))
            )
    return Reading("CVAT", classes.names, annotations, [file])


def _images(file: Path) -> List[Element]:
    root = read_xml(file, MAX_SPLIT_MEGABYTES)
    if root.find("track") is not None:
        raise DataError(f"{file} is in the format `CVAT for video`, which is not supported. Export `CVAT for images`.")
    return root.findall("image")


def _split(image: Element) -> Optional[str]:
    return split_called(image.get("subset", ""))


def _corners(shape: Element) -> Corners:
    def numbers(*names: str) -> Corners:
        return tuple(number(required(shape.attrib, name)) for name in names)

    degrees = number(shape.get("rotation") or 0)
    if shape.tag == "box":
        return around_turned(numbers("xtl", "ytl", "xbr", "ybr"), degrees)
    if shape.tag == "polygon":
        return around(read_points([point.split(",") for point in required(shape.attrib, "points").split(";")]))
    if shape.tag == "ellipse":
        return around_ellipse(*numbers("cx", "cy", "rx", "ry"), degrees)  # type: ignore[call-arg]
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    raise unsupported(shape.tag)
