"""Pascal VOC labels: an XML file for each photo, as LabelImg, CVAT and Roboflow write them."""

from pathlib import Path
from xml.etree.ElementTree import Element

from fruitjet.evaluation.datasets.annotations import Annotation, Box, Reading
from fruitjet.evaluation.datasets.findings import Findings
from fruitjet.evaluation.datasets.photo_files import LabelFiles, read_each
from fruitjet.evaluation.datasets.values import ClassList, flag, number, stated_canvas
from fruitjet.evaluation.text import read_xml


def read_voc(label_files: LabelFiles, findings: Findings) -> Reading:
    """The <filename> and <path> inside are often stale, and go unread."""

    def read(photo: Path, file: Path, classes: ClassList) -> Annotation:
        root = read_xml(file)
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, where Pascal VOC has <annotation>")
        boxes = []
        for element in root.findall("object"):
            where = f"{file}, line {element.get('line')}"
            with findings.checking(where):
                class_id = classes.id_of(_text(element, "name"))
                corners = tuple(number(_text(element, f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax"))
                boxes.append(Box(where, class_id, corners, difficult=flag(element.findtext("difficult"))))
        canvas = stated_canvas(root.findtext("size/height", "").strip(), root.findtext("size/width", "").strip())
        return Annotation(photo, boxes, canvas)

    return read_each("Pascal VOC", "XML", label_files, read, findings)


def _text(element: Element, tag: str) -> str:
    text = element.findtext(tag, "").strip()
    if not text:
        raise ValueError(f"the object has no {tag}")
    return text
