"""A data set, whichever form it was saved in."""

from dataclasses import dataclass
from pathlib import Path
from typing import Optional, Tuple

from fruitjet.core.errors import DataError
from fruitjet.core.letterbox import Shape
from fruitjet.evaluation.labels import Labels


class UnlabelledError(DataError):
    """There are photos, and none of them has labels."""


@dataclass(frozen=True, eq=False)
class Sample:
    image: Path
    shape: Shape  # upright, as read_image gives it
    labels: Labels


@dataclass(frozen=True, eq=False)
class Dataset:
    """Class ids belong to one split: `classes.renumber` aligns them with a model's, or with another split's."""

    names: Tuple[str, ...]
    samples: Tuple[Sample, ...]
    form: str  # such as "YOLO" or "Pascal VOC"
    split: Optional[str] = None  # None where the data has no splits
    notes: Tuple[str, ...] = ()  # what was left out or assumed, for the user to read
    files: Tuple[Path, ...] = ()  # its photos, labels and names, which no output may replace


def describe_photos(count: int, split: Optional[str]) -> str:
    """The end of a sentence on what was scored."""
    photos = f"{count} photo{'' if count == 1 else 's'}"
    if split:
        return f"{photos} of the {split} split."
    return f"{photos}, the whole data set. Any that the model was trained on flatter its scores."
