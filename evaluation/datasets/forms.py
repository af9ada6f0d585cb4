"""Tells from a file's content which form of labels it holds, including forms that cannot be read."""

import re
from pathlib import Path
from typing import Optional

from fruitjet.core.images import list_files
from fruitjet.evaluation.datasets.box_csv import find_header
from fruitjet.evaluation.text import MAX_SPLIT_MEGABYTES

SUPPORTED = "YOLO, Pascal VOC, COCO, LabelMe, CVAT for images, Supervisely and CSV"

# Each form, with the keys that its files have. They are searched for, since the files of other splits can be huge.
_JSON_KEYS = {
    "COCO": ("images", "file_name"),
    "LabelMe": ("shapes[",),
    "Supervisely video": ("figures", "framesCount"),
    "Supervisely": ("objects[", "size"),
    "Supervisely's list of classes": ("classes[", "shape"),
    "Create ML": ("image", "annotations", "coordinates"),
    "VGG Image Annotator": ("regions", "shape_attributes"),
    "Label Studio": ("from_name",),
    "V7 Darwin": ("item", "annotations"),
}
_BY_SUFFIX = {".tfrecord": "TFRecord", ".record": "TFRecord", ".mat": "MATLAB", ".xlsx": "Excel", ".zip": "ZIP archive"}
_TEXT_SUFFIXES = (".json", ".xml", ".csv")
_START_BYTES = 8192


def form_of(file: Path) -> Optional[str]:
    """None for a file that holds no labels in any form that is known."""
    suffix = file.suffix.lower()
    if suffix == ".json":
        return _json_form(file)
    if suffix not in _TEXT_SUFFIXES:
        return _BY_SUFFIX.get(suffix)
    with file.open(encoding="utf-8-sig", errors="replace") as opened:
        start = opened.read(_START_BYTES).replace("\0", "")
    if suffix == ".csv":
        return "CSV" if find_header(start.split("\n")) else None
    root = re.search(r"<(annotations?)\b", start, re.IGNORECASE)
    return root and ("CVAT" if root.group(1).lower() == "annotations" else "Pascal VOC")


def describe_unread(folder: Path) -> str:
    """A sentence on the file under `folder` that most likely holds the labels; empty if there is none."""
    files = list_files(folder, (*_TEXT_SUFFIXES, *_BY_SUFFIX))
    for file in files:
        form = form_of(file)
        if form in ("COCO", "CVAT", "CSV"):
            return f"{file} holds {form} labels: give that file in place of the data set. "
        if form in ("Pascal VOC", "LabelMe", "Supervisely"):
            return f"{file} holds {form} labels, but is neither named after a photo nor in the photo's label folder. "
        if form and form != "Supervisely's list of classes":
            return f"{file} is in the {form} format, which is not supported. "
    return f"{files[0]} is in no supported format. " if files else ""


def _json_form(file: Path) -> Optional[str]:
    if file.stat().st_size > MAX_SPLIT_MEGABYTES * 2**20:
        return "COCO"  # reading it will say that it is too large
    content = file.read_bytes()
    return next((form for form, keys in _JSON_KEYS.items() if all(_has_key(content, key) for key in keys)), None)


def _has_key(content: bytes, key: str) -> bool:
    """A key that ends in [ must hold a list."""
    pattern = rb'"%s"\s*:\s*' % key.rstrip("[").encode() + (rb"\[" if key.endswith("[") else b"")
    return re.search(pattern, content) is not None
