"""Gives each object one identity, and counts the identities."""

from collections import deque
from typing import Deque, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from fruitjet.core.detections import UNTRACKED, Detections
from fruitjet.runtime.frames import Frame, Result
from fruitjet.runtime.tracking.camera import CameraMotion, Thumbnail
from fruitjet.runtime.tracking.classes import Census, distinct_rows
from fruitjet.runtime.tracking.matching import Boxes, Matches
from fruitjet.runtime.tracking.memory import pack, unpack
from fruitjet.runtime.tracking.motion import STILL, Motion
from fruitjet.runtime.tracking.track_map import TrackMap
from fruitjet.runtime.tracking.tracks import PROOF, add_evidence, correct

MAX_BOXES = 1000  # tracked in one frame, best first

_MIN_STEP_S, _MAX_STEP_S = 1 / 240, 0.2
_MAX_PREPARED = 256  # frames whose results have not come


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


class _Prepared(NamedTuple):
    frame: Tuple[int, float]  # its number and time of capture
    picture: Thumbnail
    motion: Optional[Motion]


class Tracker:
    """Follows the detections of one camera or video. One thread calls it, but another may call `prepare`.

    Track ids count up from `first_id`. `memory` is what an earlier tracker of the same camera gave.
    """

    def __init__(self, names: Sequence[str] = (), *, first_id: int = 1, memory: Optional[bytes] = None) -> None:
        place, labels = unpack(memory)
        self.next_id = max(first_id, int(place.tracks["id"].max()) + 1) if place else first_id
        self._census = Census(labels, self.next_id)
        self._census.use(names)
        self._map = TrackMap(place)
        self._camera = CameraMotion()
        self._prepared: Deque[_Prepared] = deque(maxlen=_MAX_PREPARED)
        self._last_seconds = 0.0

    @property
    def too_fast(self) -> bool:
        """Whether the objects have lately crossed the frame too fast to be counted reliably."""
        return self._map.too_fast

    def counts(self) -> Dict[str, int]:
        """Distinct objects by class. The total never falls, but an object changes class when its vote does."""
        return self._census.counts()

    def memory(self) -> bytes:
        """What a new tracker needs to know the objects that are in view."""
        place = self._map.snapshot()
        return pack(place, self._census.labels) if place else b""

    def prepare(self, frame: Frame) -> None:
        """Measures the camera's motion. That needs no detections, so it can be done while the engine has the frame."""
        picture = Thumbnail.of(frame.pixels)
        self._prepared.append(_Prepared((frame.number, frame.captured), picture, self._camera.step(picture)))

    def track(self, result: Result) -> Tracked:
        """Takes each result in its frame's order. The model may change between two results."""
        if result.names != self._census.names:
            self._census.use(result.names)
        detections, counted, reclassified = self._follow(result.detections, result.frame)
        return Tracked(
            Result(result.frame, detections, result.names, result.times, self.too_fast), counted, reclassified
        )

    def update(self, detections: Detections, image: np.ndarray, seconds: float) -> Detections:
        """The same detections with `track_ids`. `seconds` is the frame's time."""
        return self._follow(detections, Frame(image, captured=seconds))[0]

    def _follow(self, detections: Detections, frame: Frame) -> Tuple[Detections, List[Sighting], List[Sighting]]:
        rows = distinct_rows(detections[:MAX_BOXES] if len(detections) > MAX_BOXES else detections)
        found = Boxes.of(detections.boxes.take(rows, axis=0), frame.shape)
        picture, motion = self._take_prepared(frame)
        matches, variance, _, _ = self._map.advance(picture, motion, found, self._step_to(frame.seconds))
        tracks, matched = self._map.tracks.take(matches.tracks), rows[matches.boxes]
        scores = detections.scores[matched].astype(float)
        add_evidence(tracks, scores, self._map.step, self._map.now)
        reclassified = self._census.vote(tracks, detections.class_ids[matched], scores)
        counted = self._count(tracks)
        followed = self._correct(tracks, found, matches, variance)
        is_unmatched = np.ones(len(rows), bool)
        is_unmatched[matches.boxes] = False
        self._map.renew(picture, followed, found.rows(is_unmatched.nonzero()[0]), self.next_id)
        track_ids = np.full(len(detections), UNTRACKED, np.int64)
        track_ids[matched] = tracks["id"]
        tracked = Detections(detections.boxes, detections.scores, detections.class_ids, track_ids)
        new, changed = (
            [self._sighting(tracks[row], tracked, matched[row]) for row in each] for each in (counted, reclassified)
        )
        return tracked, new, changed

    def _count(self, tracks: np.ndarray) -> List[int]:
        """Gives an id to each track that has just proved itself, and returns their rows."""
        rows = ((tracks["id"] == UNTRACKED) & (tracks["evidence"] >= PROOF)).nonzero()[0].tolist()
        for row in rows:
            tracks["id"][row] = self.next_id
            self._census.add(self.next_id, tracks["label"][row])
            self.next_id += 1
        return rows

    def _correct(self, tracks: np.ndarray, found: Boxes, matches: Matches, variance: np.ndarray) -> np.ndarray:
        """A fruit that was hidden must prove itself again before it is moved, or false alarms would drag it away."""
        self._map.tracks.put(matches.tracks, tracks)
        trusted = ((tracks["id"] == UNTRACKED) | (tracks["evidence"] >= PROOF)).nonzero()[0]
        followed, rows = tracks.take(trusted), matches.tracks[trusted]
        correct(followed, found.rows(matches.boxes[trusted]), matches.errors[trusted], variance[rows], self._map.now)
        self._map.tracks.put(rows, followed)
        return followed

    def _sighting(self, track: np.void, detections: Detections, row: int) -> Sighting:
        label, box = self._census.labels[track["label"]], tuple(detections.boxes[row].tolist())
        return Sighting(int(track["id"]), label, float(detections.scores[row]), box)

    def _take_prepared(self, frame: Frame) -> Tuple[Thumbnail, Optional[Motion]]:
        """The motion includes that of any prepared frames whose results never came."""
        total: Optional[Motion] = STILL
        while True:
            if not self._prepared:
                self.prepare(frame)
            key, picture, motion = self._prepared.popleft()
            total = motion if total is STILL else total and motion and total.then(motion)
            if key == (frame.number, frame.captured):
                return picture, total

    def _step_to(self, seconds: float) -> float:
        """Tracks age only while the camera looks, so an outage of any length passes as one slow frame."""
        elapsed, self._last_seconds = seconds - self._last_seconds, seconds
        return min(max(elapsed, _MIN_STEP_S), _MAX_STEP_S)
