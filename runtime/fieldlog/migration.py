"""Brings the totals of fruitjet 0.1's counts.json into the field log, as one open row for each source."""

import json
import re
import socket
from collections import Counter
from pathlib import Path
from typing import Dict, List, Optional, Sequence

from fruitjet.core.files import write_text
from fruitjet.runtime.fieldlog.records import storable
from fruitjet.runtime.fieldlog.tables import Tables
from fruitjet.runtime.sources import Source

Counts = Dict[str, Dict[str, int]]  # by source, then by class

_NOTE = "counts.json"


class Migration:
    """The file stays where it is, so that the old version still works after a failed upgrade.

    What has been taken from it is recorded twice: in the log, with the counts themselves, and in a file beside it,
    so that a log that starts afresh does not get them again.
    """

    def __init__(self, folder: Path) -> None:
        self.problem: Optional[str] = None
        self._receipt = folder / "counts.json.migrated"
        self._taken = self._read(self._receipt)
        self._counts = self._read(folder / "counts.json")

    @property
    def is_due(self) -> bool:
        return bool(self._counts) and self._counts != self._taken

    def apply(self, tables: Tables) -> None:
        taken, board = tables.note(_NOTE) or self._taken, socket.gethostname()
        for name, counts in self._counts.items():
            new = Counter(counts) - Counter(taken.get(name, {}))
            if new:
                identity = _identity(name)  # the camera later replaces this identity, so its id is noted too
                source_id = tables.note(identity) or tables.add_source(identity).id
                tables.set_note(identity, source_id)
                row = tables.open_row(source_id) or tables.add_row("Row 1", board, storable(name), source_id)
                tables.add_counts(row.id, {storable(label): count for label, count in new.items()})
        tables.set_note(_NOTE, self._counts)

    def finish(self) -> None:
        write_text(self._receipt, json.dumps({"format_version": 1, "counts": self._counts}))
        self._taken = self._counts

    def _read(self, path: Path) -> Counts:
        try:
            stored = json.loads(path.read_bytes())
            numbers = [number for counts in stored["counts"].values() for number in counts.values()]
            if stored["format_version"] == 1 and all(type(number) is int and 0 <= number < 2**53 for number in numbers):
                return stored["counts"]
            cause = "it is damaged"
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            cause = str(error.strerror)
        except (AttributeError, KeyError, TypeError, ValueError):
            cause = "it is damaged"
        self.problem = f"The earlier counts in {path} are not in the field log: {cause}. Repair or remove that file."
        return {}


def former_identities(sources: Sequence[Source]) -> List[str]:
    """For each source, the identity under which its counts from counts.json wait for it."""
    names = [source.default_name for source in sources]
    repeats = [names[:index].count(name) for index, name in enumerate(names)]
    return [_identity(f"{name} ({repeat + 1})" if repeat else name) for name, repeat in zip(names, repeats)]


def _identity(name: str) -> str:
    return "counts.json: " + re.sub(r"^/dev/video(?=\d+$)", "usb:", name)
