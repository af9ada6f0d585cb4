"""The field log of one run: saves its sources' counts in batches, changes rows, and answers queries."""

import logging
import math
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Sequence

from fruitjet.runtime.fieldlog.counting import Counting
from fruitjet.runtime.fieldlog.database import FIRST_TEMPORARY_ID, Database, LogError, LogFile, TemporaryDatabase
from fruitjet.runtime.fieldlog.downloads import Origin, Page
from fruitjet.runtime.fieldlog.gps import Gps
from fruitjet.runtime.fieldlog.migration import former_identities
from fruitjet.runtime.fieldlog.records import Row, storable, timestamp
from fruitjet.runtime.fieldlog.source_log import SourceLog
from fruitjet.runtime.fieldlog.tables import PAGE, Place
from fruitjet.runtime.sources import Source
from fruitjet.runtime.tracking import class_key

SAVE_EVERY_S = 1.5  # with the write itself, a power cut loses under two seconds
MAX_PLACES = 2000

log = logging.getLogger(__name__)


class FieldLog:
    """Cameras' rows are kept in `folder`. Those of videos and simulated cameras last only as long as the run.

    It saves on its own thread between entry and exit. A log that cannot be written sets `problem`, and stops nothing.
    """

    def __init__(
        self, folder: Optional[Path], board: str, sources: Sequence[Source] = (), gps: Optional[Gps] = None
    ) -> None:
        self.board = storable(board)
        self.free_bytes: Optional[int] = None  # on its disk, at the last batch
        self._file = LogFile(folder) if folder else None
        self._temporary = TemporaryDatabase()
        self.sources = [
            SourceLog(source, self._database_for(source), self.board, Counting(gps, source.is_video), former)
            if source.is_tracked
            else None
            for source, former in zip(sources, former_identities(sources))
        ]
        self._counted = [source for source in self.sources if source]
        self._notes: Dict[str, Any] = {}
        self._saved_notes: Dict[str, Any] = {}
        self._failure: Optional[str] = None
        self._writing = threading.RLock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fruitjet-field-log", daemon=True)

    def __enter__(self) -> "FieldLog":
        for source in self._counted:
            with suppress(LogError):  # saving tries again, and reports the cause
                source.claim()
                with source.database.reading() as tables:
                    source.load(tables)
        self.save()
        self._thread.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        self.stop_counting()
        if self._file:
            self._file.close()

    def stop_counting(self) -> None:
        """Saves for the last time. The log can still be read."""
        self._stop.set()
        for source in self._counted:
            source.counting.is_paused = True
        self.save(is_last=True)

    def close_rows(self) -> None:
        """Stops counting, and ends the open rows without opening others. Only for a log that has no folder."""
        with self._writing:
            self.stop_counting()
            for source in self._counted:
                with suppress(LogError):  # saving has reported the cause
                    source.close_row()
            self._counted = []  # so that no later save writes to them

    @property
    def problem(self) -> Optional[str]:
        return self._failure or (self._file.notice if self._file else None)

    def fault(self) -> Optional[str]:
        return None if self._thread.is_alive() else "The field log's writer has died."

    def note_settings(self, settings: Dict[str, Any]) -> None:
        """Records the settings that are now in force in each open row."""
        for source in self._counted:
            source.settings = {"time": timestamp(time.time()), **settings}

    def recall(self, name: str) -> Any:
        """What an earlier run passed to `remember`, or None. `name` is not stored, so it may hold secrets."""
        if self._file:
            with suppress(LogError), self._file.reading() as tables:
                return tables.note(self._file.disguised(name))
        return None

    def remember(self, name: str, value: Any) -> None:
        self._notes[name] = value

    def save(self, is_last: bool = False) -> None:
        """Writes the sources that are due. After a failure it writes them all, so only a success clears `problem`."""
        with self._writing:
            self.free_bytes = self._file.free_bytes() if self._file else None
            failure = None
            for database in self._databases():
                sources = [source for source in self._counted if source.database is database]
                due = [source for source in sources if is_last or self._failure or source.is_due()]
                try:
                    if due or self._unsaved_notes(database):
                        self._write(database, due, is_last=is_last)
                    if sources:
                        database.require_room()
                except LogError as error:
                    failure = f"{error} Counting goes on, but a restart would lose what is not saved."
            if failure != self._failure:
                log.warning("%s", failure or "The field log is being saved again.")
            self._failure = failure

    def next_row(self, sources: Sequence[SourceLog], name: Optional[str]) -> List[Row]:
        """Closes the sources' open rows and opens the next. If that cannot be saved, they stay as they were."""
        with self._writing:
            name = storable(name or f"Row {1 + max(map(self._row_count, sources), default=0)}")
            rows: Dict[SourceLog, Row] = {}
            for database in reversed(self._databases()):  # the file first, as the likelier to fail
                chosen = [source for source in sources if source.database is database]
                if chosen:
                    database.require_room()
                    with ExitStack() as changes:
                        for source in chosen:
                            changes.enter_context(source.counting.changing_row())
                        rows.update(zip(chosen, self._write(database, chosen, name)))
        return [rows[source] for source in sources]

    def rename(self, row: Row, name: str) -> None:
        with self._writing:
            with self._database_of(row.id).writing() as tables:
                row = (tables.row(row.id) or row)._replace(name=storable(name))
                tables.update_row(row)
                tables.announce(row)
            for source in self._counted:
                source.follow_rename(row)

    def rows(self, limit: Optional[int] = None) -> List[Row]:
        """The temporary rows and then the saved ones, each newest first."""
        rows: List[Row] = []
        for database in self._databases():
            with database.reading() as tables:
                rows += tables.rows(limit)
        return self._current(rows[:limit])

    def row(self, row_id: int) -> Optional[Row]:
        with self._database_of(row_id).reading() as tables:
            row = tables.row(row_id)
        return row and self._current([row])[0]

    def fruit(self, rows: Optional[Sequence[Row]] = None) -> Iterator[Page]:
        """The fruit of `rows`, or of all rows, oldest first. Those that wait for room on the disk are included."""
        for row in reversed(self.rows() if rows is None else rows):
            origin = Origin(row.board, row.source, row.id, row.name)
            source = next((one for one in self._counted if one.counting.row and one.counting.row.id == row.id), None)
            unsaved = source.counting.unsaved_fruit() if source else []
            after = 0
            while True:
                with self._database_of(row.id).reading() as tables:
                    page = tables.fruit(row.id, after)
                page = page or [one for one in unsaved if one.track_id > after][:PAGE]
                if not page:
                    break
                after = page[-1].track_id
                yield origin, page

    def positions(self, first_row_id: int) -> List[Place]:
        """Where the shown fruit are, from that row on, in about MAX_PLACES points at most."""
        rows = [row.to_json() for row in reversed(self.rows()) if row.id >= first_row_id]
        step = max(1, math.ceil(sum(row["total"] for row in rows) / MAX_PLACES))
        places: List[Place] = []
        for row in rows:
            with self._database_of(row["id"]).reading() as tables:
                places += tables.places(row["id"], set(map(class_key, row["hidden"])), step)
        return places

    def _run(self) -> None:
        while not self._stop.wait(SAVE_EVERY_S):
            self.save()

    def _write(
        self, database: Database, sources: Sequence[SourceLog], next_row: Optional[str] = None, is_last: bool = False
    ) -> List[Row]:
        notes = self._unsaved_notes(database)
        disguised = {self._file.disguised(name): value for name, value in notes.items() if self._file}
        for source in sources:
            source.claim()
        with database.writing() as tables:
            for name, value in disguised.items():
                tables.set_note(name, value)
            confirmations = [source.write(tables, next_row, is_last) for source in sources]
        self._saved_notes.update(notes)
        return [confirm() for confirm in confirmations]

    def _unsaved_notes(self, database: Database) -> Dict[str, Any]:
        return dict(self._notes) if database is self._file and self._notes != self._saved_notes else {}

    def _row_count(self, source: SourceLog) -> int:
        with source.database.reading() as tables:
            return tables.row_count(source.id) if source.id else 1

    def _current(self, rows: List[Row]) -> List[Row]:
        """Adds to the open rows what has been counted since the last batch."""
        open_rows = {row.id: row for row in (source.open_row() for source in self._counted) if row}
        return [open_rows.get(row.id, row)._replace(name=row.name) if row.ended is None else row for row in rows]

    def _databases(self) -> List[Database]:
        return [self._temporary, self._file] if self._file else [self._temporary]

    def _database_for(self, source: Source) -> Database:
        return self._file if self._file and source.is_live and not source.is_simulated else self._temporary

    def _database_of(self, row_id: int) -> Database:
        return self._file if self._file and row_id < FIRST_TEMPORARY_ID else self._temporary
