"""Pairs photos with their label files, and finds the file that names the classes."""

import os
from pathlib import Path
from typing import Dict, Iterable, List, Optional, Sequence, Set

from fruitjet.core.errors import DataError
from fruitjet.core.images import IMAGE_SUFFIXES
from fruitjet.evaluation.datasets.layouts import find_data_yaml
from fruitjet.evaluation.datasets.paths import LABEL_FOLDERS, PHOTO_FOLDERS, children, split_called
from fruitjet.evaluation.names import read_names

_NAMES_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels", "labels.txt")


class LabelFiles:
    """The files with one suffix that lie beside some photos, or in a folder that mirrors theirs."""

    def __init__(self, photos: Sequence[Path], suffix: str) -> None:
        self._by_folder = {folder: _index(folder, suffix) for folder in sorted({photo.parent for photo in photos})}
        self.of_photo = {photo: self._find(photo) for photo in photos}
        self.found = [file for file in self.of_photo.values() if file]

    def orphans(self) -> List[Path]:
        """The label files whose photo is gone."""
        orphans = []
        for folder, files in self._by_folder.items():
            stems = label_stems(path for path in children(folder) if path.suffix.lower() in IMAGE_SUFFIXES)
            orphans += [file for stem, file in files.items() if stem.lower() not in stems and not _is_about_data(file)]
        return sorted(set(orphans))

    def _find(self, photo: Path) -> Optional[Path]:
        files = self._by_folder[photo.parent]
        stems = (photo.name, photo.stem, photo.name.lower(), photo.stem.lower())
        return next((files[stem] for stem in stems if stem in files), None)


def label_stems(photos: Iterable[Path]) -> Set[str]:
    """In lower case, the stems that the photos' own label files can have. Supervisely labels a.jpg in a.jpg.json."""
    return {stem.lower() for photo in photos for stem in (photo.stem, photo.name)}


def find_names_file(label_files: Sequence[Path], root: Path) -> Optional[Path]:
    """LabelImg leaves a classes.txt in each folder, and adds to it as classes turn up. The fullest one serves all."""
    found = {_names_file_above(folder, _absolute(root)) for folder in {_absolute(file.parent) for file in label_files}}
    names = {file: read_names(file) for file in sorted(filter(None, found))}
    if not names:
        return None
    fullest = max(names, key=lambda file: len(names[file]))
    for file, listed in names.items():
        if names[fullest][: len(listed)] != listed:
            raise DataError(f"{file} and {fullest} number the classes differently. Give one folder at a time.")
    return fullest


def _names_file_above(start: Path, root: Path) -> Optional[Path]:
    """Looks up to the top of the data set, and no further. The user may have given a `root` below that top."""
    for folder in (start, *start.parents):
        files = {path.name.lower(): path for path in children(folder)}
        found = find_data_yaml(folder) or next((files[name] for name in _NAMES_FILES if name in files), None)
        has_inner_name = folder.name.lower() in (*PHOTO_FOLDERS, *LABEL_FOLDERS) or split_called(folder.name)
        if found or not (has_inner_name or root in folder.parents):
            return found
    return None


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (resolving a linked folder would lead away from its labels)


def _index(photo_folder: Path, suffix: str) -> Dict[str, Path]:
    """By stem as it is spelled, and in lower case for data that comes from Windows."""
    files = [
        path for folder in _label_folders(photo_folder) for path in children(folder) if path.suffix.lower() == suffix
    ]
    return {**{file.stem.lower(): file for file in files}, **{file.stem: file for file in files}}


def _label_folders(photo_folder: Path) -> Iterable[Path]:
    """For images/val: itself, images/val/labels and labels/val. The last wins."""
    yield photo_folder
    yield from _label_folders_in(photo_folder)
    folder = _absolute(photo_folder)
    top = next((path for path in (folder, *folder.parents) if path.name.lower() in PHOTO_FOLDERS), None)
    if top:
        yield from (mirror / folder.relative_to(top) for mirror in _label_folders_in(top.parent))


def _label_folders_in(folder: Path) -> List[Path]:
    return [path for path in children(folder) if path.name.lower() in LABEL_FOLDERS]


def _is_about_data(file: Path) -> bool:
    name = file.name.lower()
    return name in _NAMES_FILES or name.startswith(("readme", "license")) or split_called(file.stem) is not None
