"""Which classes are shown. Every class is still tracked and logged, so hiding one changes no other's count."""

from dataclasses import replace
from functools import lru_cache
from typing import Iterable, List, Sequence, Tuple, Union

import numpy as np

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.frames import Result
from fruitjet.runtime.tracking.classes import class_key, class_labels, distinct_rows

Choice = Sequence[Union[int, str]]  # class names in any case, or class ids


def find_classes(chosen: Choice, names: Sequence[str]) -> List[str]:
    """The chosen classes' labels. As on a command line, one text may hold several with commas between them."""
    labels = class_labels(names)
    known = {**{str(index): label for index, label in enumerate(labels)}, **dict(zip(map(class_key, names), labels))}
    found = []
    for item in chosen:
        if isinstance(item, int) and 0 <= item < len(labels):
            found.append(labels[item])
            continue
        for part in [str(item)] if class_key(str(item)) in known else str(item).strip(", ").split(","):
            if class_key(part) not in known:
                raise FruitjetError(f"The model has no class {part.strip()!r}. It has: {', '.join(others(names))}.")
            found.append(known[class_key(part)])
    return found


def others(names: Iterable[str], left_out: Iterable[str] = ()) -> Tuple[str, ...]:
    """Each class of `names` that is not among `left_out`, once."""
    keys = set(map(class_key, left_out))
    return tuple(dict.fromkeys(label for label in class_labels(list(names)) if class_key(label) not in keys))


def hidden_classes(wanted: Choice, names: Sequence[str]) -> Tuple[str, ...]:
    """The classes that --classes leaves out. Without the option, there are none."""
    return others(names, find_classes(wanted, names)) if wanted else ()


def without(result: Result, hidden: Tuple[str, ...]) -> Result:
    """Also drops the weaker box of a hidden object that the model boxed as two classes."""
    if not hidden:
        return result
    found = result.detections
    keep = _is_shown(result.names, hidden)[found.class_ids]
    if keep.all():
        return result
    objects = distinct_rows(found)
    if len(objects) < len(found):
        rows = np.flatnonzero(keep)
        keep[np.setdiff1d(rows[distinct_rows(found[rows])], objects)] = False
    return replace(result, detections=found[keep])


@lru_cache(maxsize=8)
def _is_shown(names: Tuple[str, ...], hidden: Tuple[str, ...]) -> np.ndarray:
    hidden_keys = set(map(class_key, hidden))
    return np.array([class_key(name) not in hidden_keys for name in names])
