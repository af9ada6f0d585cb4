"""Ways to score a tracker, shared by its tests and its benchmark."""

from collections import Counter
from typing import Dict, Iterable, NamedTuple

from fruitjet.core.detections import UNTRACKED
from fruitjet.runtime.tracking import Tracker
from tests.support.row import NAMES, NO_FRUIT, View


class Score(NamedTuple):
    """Errors cancel in a total: counted = true + split + false - merged - missed."""

    true: int
    counted: int
    split: int  # further identities of a fruit that already had one
    merged: int  # fruit that only ever took another fruit's identity
    missed: int  # fruit that never had an identity
    false: int  # identities of no fruit


class Audit:
    """Notes which fruit each track showed when it was counted."""

    def __init__(self, tracker) -> None:
        self.tracker = tracker
        self.sightings = Counter()  # of each fruit
        self._fruit_by_track: Dict[int, int] = {}
        self._identified = set()

    def show(self, view: View) -> None:
        tracked = self.tracker.update(view.detections, view.image, view.seconds)
        self.sightings.update(set(view.fruit.tolist()) - {NO_FRUIT})
        for track_id, fruit in zip(tracked.track_ids.tolist(), view.fruit.tolist()):
            if track_id != UNTRACKED:
                self._fruit_by_track.setdefault(track_id, fruit)
                self._identified.add(fruit)

    def score(self, least_sightings: int = 1) -> Score:
        """The true fruit are those that the detector boxed in at least so many frames."""
        true = {fruit for fruit, count in self.sightings.items() if count >= least_sightings}
        real = [fruit for fruit in self._fruit_by_track.values() if fruit in true]
        counted, merged = len(self._fruit_by_track), len((self._identified & true) - set(real))
        return Score(
            len(true), counted, len(real) - len(set(real)), merged, len(true - self._identified), counted - len(real)
        )


def audited(views: Iterable[View]) -> Audit:
    audit = Audit(Tracker(NAMES))
    for view in views:
        audit.show(view)
    return audit


def count_frames(images, detections, fps: float, names=NAMES) -> int:
    tracker = Tracker(names)
    for number, (image, found) in enumerate(zip(images, detections)):
        tracker.update(found, image, number / fps)
    return sum(tracker.counts().values())
