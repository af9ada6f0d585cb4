"""From the path that a user gives to a data set: which form it has, which splits, and one split's samples."""

import re
from functools import partial
from pathlib import Path
from typing import Callable, Dict, List, Optional, Sequence, Tuple

from fruitjet.core.errors import DataError
from fruitjet.core.images import list_files, list_images
from fruitjet.evaluation.datasets.annotations import Reading, make_samples
from fruitjet.evaluation.datasets.box_csv import read_csv
from fruitjet.evaluation.datasets.coco import read_coco
from fruitjet.evaluation.datasets.cvat import cvat_splits, read_cvat
from fruitjet.evaluation.datasets.dataset import Dataset, UnlabelledError
from fruitjet.evaluation.datasets.findings import Findings
from fruitjet.evaluation.datasets.forms import SUPPORTED, describe_unread, form_of
from fruitjet.evaluation.datasets.label_files import LabelFiles, find_names_file, label_stems
from fruitjet.evaluation.datasets.layouts import find_data_yaml, folder_layout, yaml_layout
from fruitjet.evaluation.datasets.paths import LABEL_FOLDERS, split_called, split_of
from fruitjet.evaluation.datasets.photo_json import PHOTO_JSON_FORMS, read_photo_json
from fruitjet.evaluation.datasets.voc import read_voc
from fruitjet.evaluation.datasets.yolo import read_yolo
from fruitjet.evaluation.text import YAML_SUFFIXES

_Reader = Callable[[Findings], Reading]
_SPLIT_FORMS = {"COCO": read_coco, "CVAT": read_cvat, "CSV": read_csv}  # one file holds the labels of many photos


def splits(path: Path) -> Tuple[str, ...]:
    """Which of "train", "val" and "test" the data has; none where it is all in one piece."""
    readers = _readers(path)
    return tuple(split for split in ("train", "val", "test") if split in readers)


def load_dataset(path: Path, split: str = "val") -> Dataset:
    """`path` is a folder, a data.yaml, or a COCO, CVAT or CSV file. Data with no splits is given whole."""
    readers = _readers(path)
    chosen = None if list(readers) == [None] else split_called(split) or split
    if chosen not in readers:
        raise DataError(f"{path} has no {split} split. Choose from: {', '.join(filter(None, readers))}.")
    findings = Findings()
    reading = readers[chosen](findings)
    samples = make_samples(reading.annotations, findings)
    notes = findings.conclude()
    if not samples:
        raise DataError(f"The labels of {path} list no photos.")
    files = (*reading.files, *(sample.image for sample in samples))
    return Dataset(tuple(reading.names), samples, reading.form, chosen, notes, files)


def name_of(path: Path) -> str:
    """What a report calls the data. A file such as data.yaml is known by its folder too."""
    return "/".join(path.resolve().parts[-1 if path.is_dir() else -2 :])


def _readers(path: Path) -> Dict[Optional[str], _Reader]:
    """A reader for each split, or one under None."""
    if not path.exists():
        raise DataError(f"There is no data set at {path}.")
    if path.is_dir():
        folder, data_yaml = path, find_data_yaml(path)
    elif path.suffix.lower() in YAML_SUFFIXES:
        folder, data_yaml = path.parent, path
    else:
        return _file_readers(path)

    layout = yaml_layout(data_yaml) if data_yaml else {}
    if not layout:
        layout = folder_layout(folder)
        readers = _split_readers(_split_files(folder), folder)
        if readers:
            return readers
    if not layout:
        raise DataError(f"{folder} holds no photos. Give the folder that holds both the photos and their labels.")
    return {split: partial(_read_label_files, path, photos, data_yaml) for split, photos in layout.items()}


def _read_label_files(
    path: Path, list_photos: Callable[[], List[Path]], data_yaml: Optional[Path], findings: Findings
) -> Reading:
    photos = list_photos()
    if not photos:
        raise DataError(f"That split of {path} holds no photos.")
    form, files = _own_label_files(photos, prefers_yolo=bool(data_yaml))
    if not files.found:
        raise UnlabelledError(
            f"Found no labels for the photos of {path}, such as {photos[0]}. "
            f"{describe_unread(path if path.is_dir() else path.parent)}The supported formats are {SUPPORTED}."
        )
    for orphan in files.orphans():
        findings.note("Label files with no photo, left out", orphan)
    if form == "YOLO":
        return read_yolo(files.of_photo, data_yaml or find_names_file(files.found, path), findings)
    return (
        read_voc(files.of_photo, findings) if form == "Pascal VOC" else read_photo_json(form, files.of_photo, findings)
    )


def _own_label_files(photos: Sequence[Path], prefers_yolo: bool = False) -> Tuple[str, LabelFiles]:
    """Converted data often keeps several forms, and the fullest is taken.

    XML wins a tie, since it names the classes, unless a data.yaml does.
    """
    choices = [("Pascal VOC", LabelFiles(photos, ".xml"))]
    choices.insert(0 if prefers_yolo else 1, ("YOLO", LabelFiles(photos, ".txt")))
    json_files = LabelFiles(photos, ".json")  # cameras and photo libraries leave such files too
    json_form = next((form for form in map(form_of, json_files.found) if form in PHOTO_JSON_FORMS), None)
    return max(choices + ([(json_form, json_files)] if json_form else []), key=lambda choice: len(choice[1].found))


def _split_files(folder: Path) -> Dict[Path, str]:
    """The files that each hold the labels of many photos, with their form."""
    photos = list_images(folder)
    stems = label_stems(photos)
    files = [file for file in list_files(folder, (".json", ".xml", ".csv")) if file.stem.lower() not in stems]
    # COCO's own download keeps captions and keypoints beside the boxes.
    instances = [file for file in files if file.match("instances*.json")]
    forms = {file: "COCO" if instances else form_of(file) for file in instances or files}
    form = next((form for form in _SPLIT_FORMS if form in forms.values()), None)
    # A CSV or CVAT file is often an old conversion of the photos' own label files.
    if form is None or (form != "COCO" and _own_label_files(photos)[1].found):
        return {}
    return {file: form for file in forms if forms[file] == form}


def _file_readers(file: Path) -> Dict[Optional[str], _Reader]:
    form = form_of(file) or {".json": "COCO", ".csv": "CSV"}.get(file.suffix.lower())  # their readers say what is wrong
    if form not in _SPLIT_FORMS:
        what = f"is in the {form} format, and is not a whole data set that can be read" if form else "is not a data set"
        raise DataError(f"{file} {what}. Give a folder, a data.yaml, or a COCO, CVAT or CSV file.")
    readers = _split_readers({file.absolute(): form}, _photo_root(file))
    return readers if len(readers) > 1 else {None: readers.popitem()[1]}


def _split_readers(forms: Dict[Path, str], root: Path) -> Dict[Optional[str], _Reader]:
    """A file's split comes from a name such as instances_val2017.json, a folder such as valid/, or CVAT's subsets."""
    by_split: Dict[Optional[str], Dict[Path, str]] = {}
    for file, form in forms.items():
        named = split_of([*file.relative_to(root).parts[:-1], *re.split(r"[\W_]", file.stem)])
        subsets: Sequence[Optional[str]] = cvat_splits(file) if form == "CVAT" else []
        for split in subsets or [named]:
            by_split.setdefault(split, {})[file] = form
    return {split: partial(_read_split_file, found, root, split) for split, found in by_split.items()}


def _read_split_file(forms: Dict[Path, str], root: Path, split: Optional[str], findings: Findings) -> Reading:
    file, *others = forms
    if others:
        raise DataError(f"Both {file} and {others[0]} hold labels. Give one of them in place of the folder.")
    return _SPLIT_FORMS[forms[file]](file, root, split, findings)


def _photo_root(label_file: Path) -> Path:
    folder = label_file.absolute().parent
    return folder.parent if folder.name.lower() in LABEL_FOLDERS and not list_images(folder) else folder
