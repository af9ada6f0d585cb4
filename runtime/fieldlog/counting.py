"""One source's tracker, and what it has counted that is not yet saved. Nothing here waits for a disk."""

import secrets
import threading
from collections import Counter, deque
from contextlib import contextmanager
from dataclasses import replace
from typing import Deque, Dict, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from fruitjet.core.detections import UNTRACKED
from fruitjet.runtime.fieldlog.gps import Gps
from fruitjet.runtime.fieldlog.records import NO_POSITION, Fruit, Row, merged_counts, timestamp
from fruitjet.runtime.frames import Frame, Result
from fruitjet.runtime.tracking import Tracked, Tracker

MAX_UNSAVED = 100_000  # fruit records, about 50 MB. Past this, a fruit adds to its count and has no record.


class Batch(NamedTuple):
    """The changes to a source's open row since it was last saved."""

    fruit: List[Fruit]
    counts: "Counter[str]"  # what those fruit add
    reclassified: List[Tuple[int, str]]  # a track id, and its new class
    replaces: bool  # whether the row is emptied first

    @classmethod
    def empty(cls, replaces: bool = False) -> "Batch":
        return cls([], Counter(), [], replaces)

    def settled(self) -> "Batch":
        """For a batch that holds a whole row: the same, with each fruit already under its last class."""
        labels = dict(self.reclassified)
        fruit = [one._replace(label=labels.get(one.track_id, one.label)) for one in self.fruit]
        before, after = (Counter(one.label for one in each) for each in (self.fruit, fruit))
        return Batch(fruit, self.counts + after - before, [], self.replaces)


class Counting:
    """One thread calls `prepare` and another calls `track`. Any thread may call the other methods.

    A video that loops shows the same fruit on every pass, so each complete pass replaces what its row held.
    """

    def __init__(self, gps: Optional[Gps], loops: bool) -> None:
        self.row: Optional[Row] = None  # as last saved; None until the log has been reached
        self.has_tracked = False  # since the last snapshot
        self.is_paused = False  # results then pass through with no track ids
        self._gps, self._loops = gps, loops
        self._lock, self._preparing = threading.Lock(), threading.Lock()
        # Until the log says which ids have been used, start where a repeat is all but impossible.
        self._first_id = 10**9 + secrets.randbelow(10**12)
        self._tracker = Tracker(first_id=self._first_id)
        self._in_flight: Deque[Frame] = deque()  # prepared, and not yet tracked
        self._unsaved = Batch.empty()
        self._saving = self._unsaved  # the batch that the last snapshot was copied from
        self._repeat: Optional[Batch] = None  # a video's pass after the first
        self._last_number = -1

    def prepare(self, frame: Frame) -> None:
        """Call it once the engine has the frame, so that the two work side by side."""
        with self._preparing:
            self._in_flight.append(frame)
            self._tracker.prepare(frame)

    def track(self, result: Result) -> Result:
        with self._lock:
            if self._loops and not self.is_paused:
                self._follow_passes(result.frame.number)
            while self._in_flight and self._in_flight.popleft() is not result.frame:
                pass
            if self.is_paused:
                untracked = np.full(len(result.detections), UNTRACKED, np.int64)
                return replace(result, detections=replace(result.detections, track_ids=untracked))
            tracked = self._tracker.track(result)
            self.has_tracked = True
            if tracked.counted or tracked.reclassified:
                self._record(tracked, self._repeat or self._unsaved)
        return tracked.result

    def counts(self) -> Dict[str, int]:
        """Those of the open row, saved or not. Classes that have not been seen are left out."""
        with self._lock:
            saved = self.row.counts if self.row and not self._unsaved.replaces else {}
            return merged_counts((), saved, self._unsaved.counts)

    def unsaved_fruit(self) -> List[Fruit]:
        with self._lock:
            return list(self._unsaved.fruit)

    @property
    def has_unsaved(self) -> bool:
        return any(self._unsaved)

    def resume(self, first_id: int, memory: Optional[bytes]) -> None:
        """Goes on from a saved tracker, unless this one has already counted."""
        with self._lock:
            if self._tracker.next_id == self._first_id:
                self._replace_tracker(first_id, memory)
            self._first_id = 0

    def snapshot(self) -> Tuple[Batch, int, bytes]:
        """What is unsaved, with the tracker's next id and its memory at the same moment."""
        with self._lock:
            self._saving, self.has_tracked = self._unsaved, False
            fruit, counts, reclassified, replaces = self._unsaved
            batch = Batch(list(fruit), counts.copy(), list(reclassified), replaces)
            return batch, self._tracker.next_id, self._tracker.memory()

    def saved(self, batch: Batch, row: Row) -> None:
        """The last snapshot is now in the log, whose open row is `row`."""
        with self._lock:
            self.row = row
            if self._unsaved is self._saving:  # otherwise a video's pass has ended meanwhile, and replaces the row
                fruit, counts, reclassified, _ = self._unsaved
                later = fruit[len(batch.fruit) :], counts - batch.counts, reclassified[len(batch.reclassified) :]
                self._unsaved = Batch(*later, False)

    @contextmanager
    def changing_row(self) -> Iterator[None]:
        """Counts nothing while the log changes rows. If that succeeds, the fruit in view count in the new row."""
        self.is_paused = True
        try:
            yield
            with self._lock:
                self._replace_tracker(self._tracker.next_id)
                self._repeat = None
        finally:
            self.is_paused = False

    def _replace_tracker(self, first_id: int, memory: Optional[bytes] = None) -> None:
        with self._preparing:
            self._tracker = Tracker(first_id=first_id, memory=memory)
            for frame in self._in_flight:  # the new tracker must see these before any later frame
                self._tracker.prepare(frame)

    def _follow_passes(self, number: int) -> None:
        if number <= self._last_number:
            self._unsaved = self._repeat.settled() if self._repeat else self._unsaved
            self._repeat = Batch.empty(replaces=True)
            self._replace_tracker(self._tracker.next_id)
        self._last_number = number

    def _record(self, tracked: Tracked, batch: Batch) -> None:
        frame = tracked.result.frame
        batch.counts.update(seen.label for seen in tracked.counted)
        if len(batch.fruit) < MAX_UNSAVED:
            time, position = timestamp(frame.captured_at), self._gps.position() if self._gps else NO_POSITION
            batch.fruit.extend(Fruit.of(seen, frame.number, time, position) for seen in tracked.counted)
            batch.reclassified.extend((seen.track_id, seen.label) for seen in tracked.reclassified)
