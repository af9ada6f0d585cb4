"""What the field log holds. Times are ISO 8601 text in UTC, and never decide an order."""

from datetime import datetime, timezone
from typing import Any, Dict, Iterable, List, Mapping, NamedTuple, Optional, Sequence

from fruitjet.runtime.tracking import Sighting, class_key, class_labels


class Position(NamedTuple):
    latitude: Optional[float] = None
    longitude: Optional[float] = None
    gps_time: Optional[str] = None


NO_POSITION = Position()


class Fruit(NamedTuple):
    """One counted object, as it was seen in the frame where it was counted."""

    track_id: int
    label: str
    score: float
    left: float
    top: float
    right: float
    bottom: float
    frame: int
    time: str
    latitude: Optional[float]
    longitude: Optional[float]
    gps_time: Optional[str]

    @classmethod
    def of(cls, seen: Sighting, frame: int, time: str, position: Position = NO_POSITION) -> "Fruit":
        left, top, right, bottom = (round(side, 1) for side in seen.box)
        return cls(seen.track_id, seen.label, round(seen.score, 4), left, top, right, bottom, frame, time, *position)

    def to_json(self) -> Dict[str, Any]:
        fields = self._asdict()
        box = [fields.pop(side) for side in ("left", "top", "right", "bottom")]
        return {**fields, "box": box}


class Row(NamedTuple):
    """One stretch of counting on one source."""

    id: int
    name: str
    board: str
    source: str
    source_id: int  # tells apart two cameras whose names are equal once their secrets are hidden
    started: str
    ended: Optional[str]  # None while the row is open
    counts: Dict[str, int]  # of every class, shown or not
    settings: List[Dict[str, Any]]  # all of them at the start, then those that each change set, with its `time`

    def settings_in_force(self) -> Dict[str, Any]:
        return {key: value for change in self.settings for key, value in change.items()}

    def with_settings(self, settings: Dict[str, Any]) -> "Row":
        before = self.settings_in_force()
        changed = {key: value for key, value in settings.items() if key not in before or before[key] != value}
        return self._replace(settings=[*self.settings, changed]) if changed.keys() - {"time"} else self

    def to_json(self) -> Dict[str, Any]:
        settings = self.settings_in_force()
        hidden = settings.get("hidden", [])
        counts = merged_counts([*settings.get("classes", []), *hidden], self.counts)
        return {
            **self._asdict(),
            "counts": counts,
            "total": shown_total(counts, hidden),
            "hidden": hidden,
            "model": settings.get("model_hash"),
            "model_name": settings.get("model"),
        }


class Event(NamedTuple):
    """A fruit was counted, or a row was opened, renamed or closed."""

    id: int  # rises with each event, across restarts
    kind: str  # "fruit" or "rows"
    data: Dict[str, Any]


def merged_counts(names: Sequence[str], *counts: Mapping[str, int]) -> Dict[str, int]:
    """The sum for each class: all of `names`, in their spelling, and then any other class that has been counted."""
    labels = {class_key(label): label for label in class_labels(names)}
    merged = dict.fromkeys(labels.values(), 0)
    for label, count in (item for part in counts for item in part.items() if item[1]):
        label = labels.setdefault(class_key(label), label)
        merged[label] = merged.get(label, 0) + count
    return merged


def shown_total(counts: Mapping[str, int], hidden: Iterable[str]) -> int:
    hidden_keys = set(map(class_key, hidden))
    return sum(count for label, count in counts.items() if class_key(label) not in hidden_keys)


def timestamp(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, timezone.utc).isoformat(timespec="milliseconds")


def storable(text: str) -> str:
    """A file's name or a request can hold bytes that are not UTF-8, which SQLite and CSV refuse."""
    return text.encode(errors="replace").decode()
