"""Pascal VOC labels: an XML file for each photo, as LabelImg, CVAT and Roboflow write them."""

from pathlib import Path
from typing import Mapping, Optional
from xml.etree.ElementTree import Element

from fruitjet.evaluation.datasets.annotations import Annotation, Box, Reading
from fruitjet.evaluation.datasets.findings import Findings
from fruitjet.evaluation.datasets.values import ClassList, flag, number, stated_canvas
from fruitjet.evaluation.text import read_xml


def read_voc(label_files: Mapping[Path, Optional[Path]], findings: Findings) -> Reading:
    """`label_files` has an entry for each photo. The <filename> and <path> inside are often stale, and go unread."""
    classes = ClassList()
    annotations = []
    for photo, file in label_files.items():
        if file is None:
            findings.note("Photos with no XML file, left out", photo)
            continue
        with findings.checking(file):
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
            annotations.append(Annotation(photo, boxes, canvas))
    return Reading("Pascal VOC", classes.names, annotations, [file for file in label_files.values() if file])


def _text(element: Element, tag: str) -> str:
    text = element.findtext(tag, "").strip()
    if not text:
        raise ValueError(f"the object has no {tag}")
    return text
