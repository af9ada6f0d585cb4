"""What the field log holds. Times are ISO 8601 text in UTC, and never decide an order."""

from datetime import datetime, timezone
from typing import Any, Dict, List, NamedTuple, Optional

from fruitjet.runtime.tracking import Sighting, class_key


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
    settings: List[Dict[str, Any]]  # those at the start, then each change, with its `time`

    def to_json(self) -> Dict[str, Any]:
        last = self.settings[-1] if self.settings else {}
        hidden = last.get("hidden", [])
        return {
            **self._asdict(),
            "total": shown_total(self.counts, hidden),
            "hidden": hidden,
            "model": last.get("model_hash"),
            "model_name": last.get("model"),
        }


class Event(NamedTuple):
    """A fruit was counted, or a row was opened, renamed or closed."""

    id: int  # rises with each event, across restarts
    kind: str  # "fruit" or "rows"
    data: Dict[str, Any]


def shown_total(counts: Dict[str, int], hidden: List[str]) -> int:
    hidden_keys = set(map(class_key, hidden))
    return sum(count for label, count in counts.items() if class_key(label) not in hidden_keys)


def timestamp(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, timezone.utc).isoformat(timespec="milliseconds")
