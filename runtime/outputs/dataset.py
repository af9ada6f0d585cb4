"""A YOLO data set that grows by one model-labelled photo at a time. It never changes a photo or a label."""

import threading
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence

import numpy as np

from fruitjet.core.errors import FruitjetError
from fruitjet.core.files import replacing, write_text
from fruitjet.core.images import list_images
from fruitjet.runtime.drawing import encode_jpeg
from fruitjet.runtime.frames import Result
from fruitjet.runtime.outputs.saving import numbered
from fruitjet.runtime.tracking import class_key, distinct

_JPEG_QUALITY = 95
_NOTICE = (
    "# Model-labelled: fruitjet made these labels with a model, and no person has checked them.\n"
    "# Correct them in a labelling tool before you train on them.\n"
)


class GrowingDataset:
    """Any thread may use it. The folder is made when the first photo is added."""

    def __init__(self, folder: Path, max_bytes: Optional[int]) -> None:
        self.folder = folder
        self._max_bytes = max_bytes
        self._bytes: Optional[int] = None
        self._lock = threading.Lock()

    def photos(self) -> List[Path]:
        return list_images(self.folder / "images")

    def description(self) -> Dict[str, Any]:
        """The fields of data.yaml, with `names` as a list.

        Raises FruitjetError for somebody else's data set, which a model's labels must not be mixed into.
        """
        import yaml

        path = self.folder / "data.yaml"
        if not path.exists() and not self.photos() and not any(self.folder.glob("labels/*")):
            return {"labelled_by": "model", "train": "images", "names": []}
        try:
            fields = yaml.safe_load(path.read_bytes())
            if fields["labelled_by"] == "model":
                names = fields["names"]  # a list, or a mapping from 0
                return {**fields, "names": [str(names[index]) for index in range(len(names))]}
        except (FileNotFoundError, LookupError, TypeError, yaml.YAMLError):
            pass
        raise FruitjetError(
            f"{self.folder} holds a data set with no data.yaml that says 'labelled_by: model'. Choose another folder."
        )

    def add(self, name: Path, result: Result) -> Path:
        """`name` has no suffix. It is numbered if another photo has it, and the same photo is not added twice."""
        data = encode_jpeg(result.frame.image, _JPEG_QUALITY)
        with self._lock:
            for photo in numbered(self.folder / "images" / f"{name}.jpg"):
                label = self.folder / "labels" / photo.relative_to(self.folder / "images").with_suffix(".txt")
                if not (photo.exists() or label.exists()):
                    self._write(photo, data, label, result)
                    break
                if photo.exists() and photo.read_bytes() == data:
                    break
        return photo

    def _write(self, photo: Path, data: bytes, label: Path, result: Result) -> None:
        self._reserve(len(data))
        # The label comes first, because a photo without one would be taken to hold nothing.
        write_text(label, _label_rows(result, self._class_ids(result.names)))
        try:
            with replacing(photo) as unfinished:
                unfinished.write_bytes(data)
        except OSError:
            label.unlink()
            raise

    def _reserve(self, size: int) -> None:
        if self._max_bytes is None:
            return
        if self._bytes is None or self._bytes + size > self._max_bytes:  # photos may have been taken away since
            self._bytes = sum(path.stat().st_size for path in self.folder.glob("*/**/*.*"))
        if self._bytes + size > self._max_bytes:
            raise FruitjetError(
                f"{self.folder} has reached its cap of {self._max_bytes / 1e9:g} GB. "
                "Move its images and labels away, or raise --collect-cap."
            )
        self._bytes += size

    def _class_ids(self, names: Sequence[str]) -> List[int]:
        """The data set's id for each of a model's classes. New classes go last, so earlier labels stay right."""
        import yaml

        fields = self.description()
        known = fields["names"]
        merged = list(known)
        for name in names:
            if class_key(name) not in map(class_key, merged):
                merged.append(name)
        classes = self.folder / "labels" / "classes.txt"  # where LabelImg looks for the names
        if merged != known:
            fields["names"] = dict(enumerate(merged))
            write_text(self.folder / "data.yaml", _NOTICE + yaml.safe_dump(fields, allow_unicode=True, sort_keys=False))
        if merged != known or not classes.exists():
            write_text(classes, "".join(f"{name}\n" for name in merged))
        keys = list(map(class_key, merged))
        return [keys.index(class_key(name)) for name in names]


def _label_rows(result: Result, class_ids: Sequence[int]) -> str:
    found = distinct(result.detections)
    corners = found.boxes / (result.frame.shape[::-1] * 2)
    rows = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]).tolist()
    return "".join(
        "{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(class_ids[class_id], *row)
        for class_id, row in zip(found.class_ids.tolist(), rows)
        if min(row[2:]) > 0
    )
