"""Matches a data set's classes to a model's."""

from dataclasses import replace
from typing import List, Sequence

from fruitjet.core.errors import DataError
from fruitjet.evaluation.datasets import Dataset
from fruitjet.evaluation.matching import first_class_ids
from fruitjet.evaluation.names import are_neutral, name_key

_NAMES_SHOWN = 10


def renumber(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """The data with its classes numbered as in `names`. Those that only the data has are numbered after them."""
    combined = list(names)
    notes = list(dataset.notes)
    if _match_by_number(dataset, names):
        if not are_neutral(dataset.names):
            combined = list(dataset.names)
        new_ids = list(range(len(dataset.names)))
        notes.append(f"Classes are matched by number, for want of names, in this order: {_listing(combined)}.")
    else:
        new_ids = [_place(name, combined) for name in dataset.names]
    first_ids = first_class_ids(combined)
    lookup = first_ids[new_ids]
    samples = tuple(
        replace(sample, labels=replace(sample.labels, class_ids=lookup[sample.labels.class_ids]))
        for sample in dataset.samples
    )
    labelled = sorted({class_id for sample in samples for class_id in sample.labels.class_ids.tolist()})
    unknown = [combined[class_id] for class_id in labelled if class_id >= len(names)]
    if unknown and len(unknown) == len(labelled):
        raise DataError(
            f"The model knows none of the data's labelled classes. The data has: {_listing(unknown)}. The model has: "
            f"{_listing(names)}. If they are the same things, rename the model's: fruitjet export MODEL --names FILE"
        )
    if unknown:
        notes.append(f"Classes that the model lacks, which score 0 and lower the means: {_listing(unknown)}.")
    unscored = [combined[class_id] for class_id in sorted(set(first_ids[: len(names)]).difference(labelled))]
    if unscored:
        notes.append(f"Classes of the model that have no labels here, and are not scored: {_listing(unscored)}.")
    return replace(dataset, names=tuple(combined), samples=samples, notes=tuple(notes))


def _listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _match_by_number(dataset: Dataset, names: Sequence[str]) -> bool:
    """Only where one side has no real names, and the data's order is one that a model can have been trained in."""
    if tuple(names) == dataset.names or (dataset.form != "YOLO" and len(names) > 1):
        return False
    if {name_key(name) for name in names} == {name_key(name) for name in dataset.names}:
        return False  # digits can be real names
    if are_neutral(dataset.names):
        return len(dataset.names) <= len(names)  # the last classes may have no labels
    return are_neutral(names) and len(dataset.names) == len(names)


def _place(name: str, names: List[str]) -> int:
    """The name's number in the list, which gains it if need be."""
    if name in names:
        return names.index(name)
    keys = [name_key(known) for known in names]
    if name_key(name) in keys:
        return keys.index(name_key(name))
    names.append(name)
    return len(names) - 1
