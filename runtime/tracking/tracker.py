"""Gives each object one identity, and counts the identities."""

import io
from collections import Counter
from dataclasses import replace
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from fruitjet.core.detections import UNTRACKED, Detections
from fruitjet.runtime.frames import Frame, Result
from fruitjet.runtime.tracking.alignment import align
from fruitjet.runtime.tracking.camera import CameraMotion
from fruitjet.runtime.tracking.classes import class_key, class_labels, distinct_rows
from fruitjet.runtime.tracking.tracks import TRACK, Moment, add_evidence, corrected, expected_centres, new_tracks

CAPACITY = 4096  # objects remembered; the one that has been out of sight longest makes way
MAX_BOXES = 1000  # tracked in one frame, best first

_PROOF = 1.5  # the evidence that an object is there: its scores, added up from the second sighting on
_MIN_STEP_S, _MAX_STEP_S = 1 / 240, 0.2
_HORIZON = 2.5  # an object last seen this many frame widths ago cannot be in view
_MARGIN = 0.15  # tracks this far outside the frame still take part in matching


class Sighting(NamedTuple):
    """A counted object, as one frame shows it."""

    track_id: int
    label: str  # the class that it is counted under
    score: float
    box: Tuple[float, ...]  # left, top, right, bottom


class Tracked(NamedTuple):
    result: Result  # with track ids
    counted: List[Sighting]  # the objects that this frame added to the counts
    reclassified: List[Sighting]  # those counted earlier that it moved to another class


class Tracker:
    """Follows the detections of one camera or video. One thread calls it."""

    def __init__(self, names: Sequence[str] = (), *, first_id: int = 1, memory: Optional[bytes] = None) -> None:
        self.next_id = first_id
        self._counts: Counter[str] = Counter()
        self._last_seconds = 0.0
        self._tracks = np.zeros(CAPACITY, TRACK)
        self._keys: List[str] = []
        self._votes = np.zeros((CAPACITY, 0))
        self._camera = CameraMotion()
        self._now = Moment(0.0, np.zeros(2), 0.0)
        if memory:
            saved = np.load(io.BytesIO(memory))
            self._use(saved["keys"].tolist())
            self._tracks[: len(saved["tracks"])], self._votes[: len(saved["tracks"])] = saved["tracks"], saved["votes"]
            self._now = Moment(saved["now"][0], saved["now"][1:3], saved["now"][3])
        self._use(names)

    def counts(self) -> Dict[str, int]:
        """Distinct objects by class. The total never falls, but an object changes class when its vote does."""
        labels = {class_key(label): label for label in self._labels}
        return {labels.get(key, key): self._counts[key] for key in self._keys}

    def prepare(self, frame: Frame) -> None:
        """Does the work that needs no detections, for a frame that the engine has just been given."""

    def track(self, result: Result) -> Tracked:
        if result.names != self._names:
            self._use(result.names)
        frame = result.frame
        found = self.update(result.detections, frame.image, getattr(frame, "seconds", frame.captured))
        return Tracked(replace(result, detections=found), self._counted, self._reclassified)

    def memory(self) -> bytes:
        """What a new tracker needs to know the objects that are in view."""
        slots, file, now = self._slots_in_view(), io.BytesIO(), np.hstack(self._now)
        np.savez(file, tracks=self._tracks[slots], votes=self._votes[slots], keys=self._keys, now=now)
        return file.getvalue()

    def update(self, detections: Detections, image: np.ndarray, seconds: float) -> Detections:
        """The same detections with `track_ids`. `seconds` is the frame's time."""
        rows = distinct_rows(detections[:MAX_BOXES])
        boxes = detections.boxes[rows] / np.array(image.shape[1::-1] * 2)
        shift, step_s = self._camera.shift(image), self._step_to(seconds)
        self._now = self._now.slid(shift)._replace(seconds=self._now.seconds + step_s)
        slots = self._slots_in_view()
        self._now, matches = align(self._tracks.take(slots), boxes, self._now, shift)
        slots, matched = slots[matches.tracks], rows[matches.boxes]
        self._follow(slots, boxes[matches.boxes], detections[matched], step_s)
        track_ids = np.full(len(detections), UNTRACKED, np.int64)
        track_ids[matched] = self._tracks["id"][slots]
        self._start(np.delete(boxes, matches.boxes, axis=0))
        return replace(detections, track_ids=track_ids)

    def _use(self, names: Sequence[str]) -> None:
        self._names, self._labels = tuple(names), class_labels(names)
        self._keys = list(dict.fromkeys(self._keys + [class_key(name) for name in names]))
        self._columns = np.array([self._keys.index(class_key(name)) for name in names], np.int64)
        self._votes = np.hstack([self._votes, np.zeros((CAPACITY, len(self._keys) - self._votes.shape[1]))])

    def _step_to(self, seconds: float) -> float:
        """Tracks age only while the camera looks, so an outage of any length passes as one slow frame."""
        elapsed, self._last_seconds = seconds - self._last_seconds, seconds
        return min(max(elapsed, _MIN_STEP_S), _MAX_STEP_S)

    def _slots_in_view(self) -> np.ndarray:
        # A cheap first cut, because most of a full memory was last seen from far back along the row.
        (x, y), (then_x, then_y) = self._now.scene, self._tracks["scene"].T
        near = np.flatnonzero(self._alive() & (np.abs(then_x - x) + np.abs(then_y - y) < _HORIZON))
        across, down = np.abs(expected_centres(self._tracks.take(near), self._now) - 0.5).T
        return near[np.maximum(across, down) < 0.5 + _MARGIN]

    def _alive(self) -> np.ndarray:
        return self._tracks["expires"] > self._now.seconds

    def _follow(self, slots: np.ndarray, boxes: np.ndarray, seen: Detections, step_s: float) -> None:
        tracks = self._tracks.take(slots)
        add_evidence(tracks, seen.scores, self._now, step_s)
        counted, proven = tracks["id"] != UNTRACKED, tracks["evidence"] >= _PROOF
        new = np.flatnonzero(proven & ~counted)
        tracks["id"][new] = self.next_id + np.arange(len(new))
        self.next_id += len(new)
        before = self._votes[slots].argmax(axis=1) if len(slots) else slots
        self._votes[slots, self._columns[seen.class_ids]] += seen.scores
        after = self._votes[slots].argmax(axis=1) if len(slots) else slots
        changed = np.flatnonzero(counted & (before != after))
        self._counts.subtract(self._keys[column] for column in before[changed])
        self._counts.update(self._keys[column] for column in after[np.r_[new, changed]])
        labels = {class_key(label): label for label in self._labels}
        self._counted, self._reclassified = (
            [
                Sighting(
                    int(tracks["id"][row]),
                    labels.get(self._keys[after[row]], self._keys[after[row]]),
                    float(seen.scores[row]),
                    tuple(seen.boxes[row].tolist()),
                )
                for row in rows
            ]
            for rows in (new, changed)
        )
        self._tracks.put(slots, tracks)
        # A fruit that was hidden must prove itself again before it is moved, or false alarms would drag it away.
        trusted = np.flatnonzero(proven | ~counted)
        self._tracks.put(slots[trusted], corrected(tracks.take(trusted), boxes[trusted], self._now))

    def _start(self, boxes: np.ndarray) -> None:
        alive = self._alive()
        slots = np.flatnonzero(~alive)
        if len(slots) < len(boxes):
            slots = np.argpartition(np.where(alive, self._tracks["seconds"], -np.inf), len(boxes))
        slots = slots[: len(boxes)]
        self._tracks.put(slots, new_tracks(boxes, self._now))
        self._votes[slots] = 0
