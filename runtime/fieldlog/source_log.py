"""One source's part of the field log: its open row, its tracker's memory and its events."""

import math
import time
from contextlib import suppress
from typing import Any, Callable, Dict, List, Optional

from fruitjet.runtime.fieldlog.counting import Batch, Counting
from fruitjet.runtime.fieldlog.database import Database, LogError
from fruitjet.runtime.fieldlog.records import Event, Row, storable, timestamp
from fruitjet.runtime.fieldlog.tables import SavedSource, Tables
from fruitjet.runtime.sources import Source

# A power cut can lose fruit whose ids are already in a recording, so the next start skips this many ids.
_RESERVED_IDS = 10_000
# The camera may move on after the last fruit, so the tracker's memory is saved again, at doubling intervals.
_FIRST_REFRESH_S, _LAST_REFRESH_S = 1.0, 600.0


class SourceLog:
    def __init__(self, source: Source, database: Database, board: str, counting: Counting, former: str) -> None:
        """`former` is the identity under which counts from an older fruitjet wait for this source."""
        self.name = storable(source.name)
        self.database = database
        self.counting = counting
        self.settings: Dict[str, Any] = {}  # those in force
        self._source, self._board, self._former = source, board, former
        self._identity = ""
        self._first_event = 0  # this run's events come after it
        self._last_event = math.inf  # infinite while unknown; a reader that has reached it needs no query
        self._bookmarks: Dict[str, int] = {}
        self._saved_state: Any = None
        self._refresh_s, self._refresh_at = _FIRST_REFRESH_S, 0.0

    @property
    def id(self) -> Optional[int]:
        """The same across restarts. None until the log has been reached."""
        return self.counting.row and self.counting.row.source_id

    def open_row(self) -> Optional[Row]:
        """As it stands now, saved or not."""
        row = self.counting.row
        return row and row._replace(counts=self.counting.counts()).with_settings(self.settings)

    def events(self, after: int, limit: int) -> List[Event]:
        """Those that are saved, oldest first. There are none while the log cannot be read."""
        if self.id is not None and after < self._last_event:
            with suppress(LogError), self.database.reading() as tables:
                return tables.events(self.id, after, limit)
        return []

    def bookmark(self, reader: str) -> int:
        """The last event that a reader has dealt with. A new reader starts with the events of this run."""
        return self._bookmarks.setdefault(reader, self._first_event)

    def set_bookmark(self, reader: str, event_id: int) -> None:
        self._bookmarks[reader] = event_id

    def follow_rename(self, row: Row) -> None:
        if row.source_id == self.id:
            self._last_event = math.inf
        if self.counting.row and self.counting.row.id == row.id:
            self.counting.row = self.counting.row._replace(name=row.name)

    def claim(self) -> None:
        """Settles the source's identity. It comes before `load` and `write`."""
        self._identity = self._identity or self.database.claim(self._source)

    def load(self, tables: Tables) -> None:
        """Takes up the open row where the last run left it. It only reads, so it works on a full disk."""
        saved = self._find(tables)
        self.counting.resume(saved.next_track_id if saved else 1, saved and saved.tracker)
        if saved:
            self.counting.row, self._first_event = tables.open_row(saved.id), tables.last_event(saved.id)
            self._bookmarks = tables.note(f"bookmarks of {saved.id}") or {}

    def is_due(self) -> bool:
        needs_refresh = self.counting.has_tracked and time.monotonic() >= self._refresh_at
        return self.counting.has_unsaved or self._state() != self._saved_state or needs_refresh

    def write(self, tables: Tables, next_row: Optional[str] = None, is_last: bool = False) -> Callable[[], Row]:
        """Writes what is unsaved, and then starts `next_row` if it is given. Call the result after the commit."""
        if self.counting.row is None:
            self.load(tables)
        saved = self._find(tables) or tables.add_source(self._identity)
        state, (batch, next_id, memory) = self._state(), self.counting.snapshot()
        row = self._update(tables, tables.open_row(saved.id) or self._start_row(tables, saved.id, "Row 1"), batch)
        if next_row is not None:
            self._end_row(tables, row)
            row, memory = self._start_row(tables, saved.id, next_row), b""
        tables.save_source(saved.id, self._identity, next_id + (0 if is_last else _RESERVED_IDS), memory)
        if state != self._saved_state:
            tables.set_note(f"bookmarks of {saved.id}", state[1])
        last_event = tables.last_event(saved.id)

        def committed() -> Row:
            self.counting.saved(batch, row)
            self._saved_state, self._last_event = state, last_event
            self._refresh_s = _FIRST_REFRESH_S if any(batch) else min(2 * self._refresh_s, _LAST_REFRESH_S)
            self._refresh_at = time.monotonic() + self._refresh_s
            return row

        return committed

    def close_row(self) -> None:
        row = self.open_row()
        if row:
            with self.database.writing() as tables:
                self._end_row(tables, row)
            self._last_event = math.inf

    def _update(self, tables: Tables, row: Row, batch: Batch) -> Row:
        if batch.replaces:
            tables.empty_row(row.id)
        tables.add_counts(row.id, batch.counts)
        if batch.fruit:
            tables.add_fruit(row, batch.fruit)
        for track_id, label in batch.reclassified:
            tables.reclassify(row.id, track_id, label)
        current = row._replace(board=self._board, source=self.name).with_settings(self.settings)
        if current != row:
            tables.update_row(current)
        return tables.row(row.id) or current

    def _state(self) -> Any:
        return self.settings, dict(self._bookmarks)

    def _find(self, tables: Tables) -> Optional[SavedSource]:
        return tables.source(self._identity) or tables.source(self._former)

    def _end_row(self, tables: Tables, row: Row) -> None:
        closed = row._replace(ended=timestamp(time.time()))
        tables.update_row(closed)
        tables.announce(closed)

    def _start_row(self, tables: Tables, source_id: int, name: str) -> Row:
        row = tables.add_row(name, self._board, self.name, source_id)
        row = row.with_settings({**self.settings, "time": row.started})
        tables.update_row(row)
        tables.announce(row)
        return row
