"""What the names of folders say, and where a path that was written on another machine leads on this one."""

import glob
import os
import re
from itertools import chain
from pathlib import Path
from typing import List, Optional, Sequence

_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
PHOTO_FOLDERS = ("images", "image", "imgs", "img", "jpegimages", "photos")
LABEL_FOLDERS = ("labels", "label", "annotations", "annotation", "ann", "json", "jsons", "xmls", "xml")


def split_called(name: str) -> Optional[str]:
    """Gives "val" for Valid, validation and val2017 alike; None for a name that is no split's."""
    return _SPLITS.get(re.sub(r"[ _-]?(\d{4}|set|data|images)$", "", name.lower()))


def split_of(names: Sequence[str]) -> Optional[str]:
    """The split that the last such name among these stands for."""
    return next(filter(None, map(split_called, reversed(names))), None)


def parts_of(written: str) -> List[str]:
    return [part for part in re.split(r"[\\/]", written.strip()) if part not in ("", ".")]


def children(folder: Path) -> List[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".")) if folder.is_dir() else []


def locate(written: str, base: Path) -> Optional[Path]:
    """The path as written, from `base`; else the longest end of it that exists there, in any letter case."""
    parts = parts_of(written)
    ends = _telling_ends(parts)
    as_written = base / os.path.expanduser(written.strip().replace("\\", "/"))  # noqa: PTH111 (pathlib's can raise)
    here = [base.joinpath(*end) for end in ends]
    # Roboflow writes ../valid/images for a folder that lies beside its data.yaml.
    exact = [*here[:1], as_written, *here] if parts[:1] == [".."] else [as_written, *here]
    in_any_case = (path for end in ends for path in sorted(base.glob("/".join(map(_any_case, end)))))
    return next((path for path in chain(exact, in_any_case) if os.path.lexists(path)), None)


def _telling_ends(parts: List[str]) -> List[List[str]]:
    """Longest first. None is so short that a missing valid/images could be taken for the images of another split."""
    named = [index for index, part in enumerate(parts) if split_called(part)]
    ends = [parts[cut:] for cut in range(named[-1] + 1 if named else len(parts)) if ".." not in parts[cut:]]
    return [end for end in ends if end == parts or len(end) > 1 or end[0].lower() not in PHOTO_FOLDERS]


def _any_case(name: str) -> str:
    return "".join(
        f"[{letter.lower()}{letter.upper()}]" if letter.isalpha() else glob.escape(letter) for letter in name
    )
