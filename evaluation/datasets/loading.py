"""From the path that a user gives to a data set: which form it has, which splits, and one split's samples."""

import re
from functools import partial
from pathlib import Path
from typing import Callable, Dict, List, Optional, Sequence, Tuple

from fruitjet.core.errors import DataError
from fruitjet.core.images import list_images
from fruitjet.evaluation.datasets.annotations import Reading, make_samples
from fruitjet.evaluation.datasets.coco import find_coco_files, read_coco
from fruitjet.evaluation.datasets.dataset import Dataset, UnlabelledError
from fruitjet.evaluation.datasets.findings import Findings
from fruitjet.evaluation.datasets.label_files import LabelFiles, find_names_file
from fruitjet.evaluation.datasets.layouts import find_data_yaml, folder_layout, yaml_layout
from fruitjet.evaluation.datasets.paths import LABEL_FOLDERS, split_called, split_of
from fruitjet.evaluation.datasets.voc import read_voc
from fruitjet.evaluation.datasets.yolo import read_yolo
from fruitjet.evaluation.text import YAML_SUFFIXES

_Reader = Callable[[Findings], Reading]


def splits(path: Path) -> Tuple[str, ...]:
    """Which of "train", "val" and "test" the data has; none where it is all in one piece."""
    readers = _readers(path)
    return tuple(split for split in ("train", "val", "test") if split in readers)


def load_dataset(path: Path, split: str = "val") -> Dataset:
    """`path` is a folder, a data.yaml or a COCO JSON file. Data with no splits is given whole."""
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
    elif path.suffix.lower() == ".json":
        return {None: partial(_read_coco, [path], _photo_root(path), _coco_split(path, path.parent))}
    else:
        raise DataError(f"{path} is not a data set. Give a folder, a data.yaml or a COCO JSON file.")

    layout = yaml_layout(data_yaml) if data_yaml else {}
    coco_files = [] if layout else find_coco_files(folder)
    if coco_files:
        return _coco_readers(coco_files, folder)
    layout = layout or folder_layout(folder)
    if not layout:
        raise DataError(f"{folder} holds no photos. Give the folder that holds both the photos and their labels.")
    return {split: partial(_read_label_files, path, photos, data_yaml) for split, photos in layout.items()}


def _read_label_files(
    path: Path, list_photos: Callable[[], List[Path]], data_yaml: Optional[Path], findings: Findings
) -> Reading:
    photos = list_photos()
    if not photos:
        raise DataError(f"That split of {path} holds no photos.")
    xml, text = LabelFiles(photos, ".xml"), LabelFiles(photos, ".txt")
    # Converted data often keeps both forms. XML wins a tie, since it names the classes, unless a data.yaml does.
    files = max((text, xml) if data_yaml else (xml, text), key=lambda files: len(files.found))
    if not files.found:
        raise UnlabelledError(
            f"Found no labels for the photos of {path}, such as {photos[0]}. Put YOLO text or Pascal VOC XML files "
            "beside them or in a labels folder, or give a COCO JSON file."
        )
    for orphan in files.orphans():
        findings.note("Label files with no photo, left out", orphan)
    if files is xml:
        return read_voc(files.of_photo, findings)
    return read_yolo(files.of_photo, data_yaml or find_names_file(files.found, path), findings)


def _coco_readers(files: Sequence[Path], folder: Path) -> Dict[Optional[str], _Reader]:
    by_split: Dict[Optional[str], List[Path]] = {}
    for file in files:
        by_split.setdefault(_coco_split(file, folder), []).append(file)
    return {split: partial(_read_coco, found, folder, split) for split, found in by_split.items()}


def _read_coco(files: Sequence[Path], root: Path, split: Optional[str], findings: Findings) -> Reading:
    if len(files) > 1:
        raise DataError(f"Both {files[0]} and {files[1]} hold labels. Give one of them in place of the folder.")
    return read_coco(files[0], root, split, findings)


def _coco_split(file: Path, folder: Path) -> Optional[str]:
    """From a name such as instances_val2017.json, or a folder such as valid/."""
    return split_of([*file.relative_to(folder).parts[:-1], *re.split(r"[\W_]", file.stem)])


def _photo_root(coco_file: Path) -> Path:
    folder = coco_file.absolute().parent
    return folder.parent if folder.name.lower() in LABEL_FOLDERS and not list_images(folder) else folder
