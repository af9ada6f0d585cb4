"""Forms of labels that have a file for each photo."""

from pathlib import Path
from typing import Callable, Mapping, Optional

from fruitjet.evaluation.datasets.annotations import Annotation, Reading
from fruitjet.evaluation.datasets.findings import Findings
from fruitjet.evaluation.datasets.values import ClassList

LabelFiles = Mapping[Path, Optional[Path]]  # it has an entry for each photo


def read_each(
    form: str, kind: str, files: LabelFiles, read: Callable[[Path, Path, ClassList], Annotation], findings: Findings
) -> Reading:
    """`read` takes a photo, its label file, and the classes so far. `kind` names the files, as in "XML"."""
    classes = ClassList()
    annotations = []
    for photo, file in files.items():
        if file is None:
            findings.note(f"Photos with no {kind} file, left out", photo)
            continue
        with findings.checking(file):
            annotations.append(read(photo, file, classes))
    return Reading(form, classes.names, annotations, [file for file in files.values() if file])
