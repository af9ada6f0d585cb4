"""The field log's SQL. It uses nothing newer than SQLite 3.22, which the Nano has."""

import json
import sqlite3
import time
from functools import lru_cache
from typing import Any, Container, Dict, Iterator, List, Mapping, NamedTuple, Optional, Sequence, Tuple

from fruitjet.runtime.fieldlog.records import Event, Fruit, Row, storable, timestamp
from fruitjet.runtime.tracking import class_key

FORMAT_VERSION = 1

# `tallies` sums `fruit` by row and class, so that no count has to read the fruit. Both change in one transaction.
# A fruit's id is an event's id: `fruit` and `row_events` share one sequence.
_SCHEMA = """
CREATE TABLE sources (
    id INTEGER PRIMARY KEY, identity TEXT NOT NULL UNIQUE,
    next_track_id INTEGER NOT NULL DEFAULT 1, last_event INTEGER NOT NULL DEFAULT 0, tracker BLOB);
CREATE TABLE rows (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, board TEXT NOT NULL, source TEXT NOT NULL, source_id INTEGER NOT NULL,
    started TEXT NOT NULL, ended TEXT, settings TEXT NOT NULL);
CREATE INDEX rows_by_source ON rows (source_id);
CREATE TABLE fruit (
    id INTEGER PRIMARY KEY, source_id INTEGER NOT NULL, row_id INTEGER NOT NULL, track_id INTEGER NOT NULL,
    class TEXT NOT NULL, score REAL, x1 REAL, y1 REAL, x2 REAL, y2 REAL, frame INTEGER, time TEXT,
    latitude REAL, longitude REAL, gps_time TEXT);
CREATE INDEX fruit_by_row ON fruit (row_id, track_id);
CREATE TABLE tallies (row_id INTEGER, class TEXT, count INTEGER NOT NULL, PRIMARY KEY (row_id, class)) WITHOUT ROWID;
CREATE TABLE row_events (id INTEGER PRIMARY KEY, source_id INTEGER NOT NULL, data TEXT NOT NULL);
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID
"""
_FRUIT = "track_id, class, score, x1, y1, x2, y2, frame, time, latitude, longitude, gps_time"
PAGE = 500  # fruit to a query. A query keeps writers waiting, and formatting its answer keeps detection waiting.

Place = Tuple[int, float, float, int]  # a row's id, latitude, longitude, and the number of fruit there


class SavedSource(NamedTuple):
    id: int
    next_track_id: int
    tracker: Optional[bytes]


class Tables:
    """Queries on one connection. The caller decides where a transaction starts and ends."""

    def __init__(self, connection: sqlite3.Connection, first_id: int = 1) -> None:
        """Rows and sources are numbered from `first_id`."""
        self._connection = connection
        self._run = connection.execute
        self._first_id = first_id

    def version(self) -> int:
        return self._value("PRAGMA user_version")

    def create(self) -> None:
        for statement in _SCHEMA.split(";"):  # executescript would commit
            self._run(statement)
        self._run(f"PRAGMA user_version = {FORMAT_VERSION}")

    def note(self, name: str) -> Any:
        return json.loads(self._value("SELECT value FROM notes WHERE name = ?", storable(name)) or "null")

    def set_note(self, name: str, value: Any) -> None:
        self._run("INSERT OR REPLACE INTO notes VALUES (?, ?)", (storable(name), json.dumps(value)))

    def source(self, identity: str) -> Optional[SavedSource]:
        query = "SELECT id, next_track_id, tracker FROM sources WHERE identity = ?"
        found = self._run(query, (storable(identity),)).fetchone()
        return found and SavedSource(*found)

    def add_source(self, identity: str) -> SavedSource:
        source = SavedSource(self._next_id("sources"), 1, None)
        self._run("INSERT INTO sources (id, identity) VALUES (?, ?)", (source.id, storable(identity)))
        return source

    def save_source(self, source_id: int, identity: str, next_track_id: int, tracker: Optional[bytes]) -> None:
        query = "UPDATE sources SET identity = ?, next_track_id = ?, tracker = ? WHERE id = ?"
        self._run(query, (storable(identity), next_track_id, tracker, source_id))

    def rows(self, limit: Optional[int] = None) -> List[Row]:
        return self._rows("ORDER BY id DESC LIMIT ?", -1 if limit is None else limit)

    def row(self, row_id: int) -> Optional[Row]:
        return next(iter(self._rows("WHERE id = ?", row_id)), None)

    def open_row(self, source_id: int) -> Optional[Row]:
        """A source's newest row is always open."""
        return next(iter(self._rows("WHERE source_id = ? ORDER BY id DESC LIMIT 1", source_id)), None)

    def row_count(self, source_id: int) -> int:
        return self._value("SELECT count(*) FROM rows WHERE source_id = ?", source_id)

    def add_row(self, name: str, board: str, source: str, source_id: int) -> Row:
        values = (self._next_id("rows"), name, board, source, source_id, timestamp(time.time()), None)
        self._run("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, '[]')", values)
        return Row(*values, {}, [])

    def update_row(self, row: Row) -> None:
        values = (row.name, row.board, row.source, row.ended, json.dumps(row.settings), row.id)
        self._run("UPDATE rows SET name = ?, board = ?, source = ?, ended = ?, settings = ? WHERE id = ?", values)

    def add_counts(self, row_id: int, counts: Mapping[str, int]) -> None:
        for label, count in counts.items():
            self._run("INSERT OR IGNORE INTO tallies VALUES (?, ?, 0)", (row_id, label))
            self._run("UPDATE tallies SET count = count + ? WHERE row_id = ? AND class = ?", (count, row_id, label))

    def add_fruit(self, row: Row, fruit: Sequence[Fruit]) -> None:
        """The caller adds their counts."""
        first = self._take_event_ids(row.source_id, len(fruit))
        values = ((event, row.source_id, row.id, *one) for event, one in enumerate(fruit, first))
        self._connection.executemany(f"INSERT INTO fruit VALUES (?, ?, ?{', ?' * len(Fruit._fields)})", values)

    def reclassify(self, row_id: int, track_id: int, label: str) -> None:
        before = self._value("SELECT class FROM fruit WHERE row_id = ? AND track_id = ?", row_id, track_id)
        if before not in (None, label):
            self._run("UPDATE fruit SET class = ? WHERE row_id = ? AND track_id = ?", (label, row_id, track_id))
            self.add_counts(row_id, {before: -1, label: 1})

    def empty_row(self, row_id: int) -> None:
        for table in ("fruit", "tallies"):
            self._run(f"DELETE FROM {table} WHERE row_id = ?", (row_id,))

    def fruit(self, row_id: int, after_track_id: int) -> List[Fruit]:
        """The next page of a row's fruit."""
        query = f"SELECT {_FRUIT} FROM fruit WHERE row_id = ? AND track_id > ? ORDER BY track_id LIMIT {PAGE}"
        return list(map(Fruit._make, self._run(query, (row_id, after_track_id))))

    def places(self, row_id: int, hidden: Container[str], step: int) -> Iterator[Place]:
        """Where each run of `step` fruit ended, leaving out `hidden` class keys and fruit with no position."""
        self._connection.create_function("is_hidden", 1, lru_cache(None)(lambda label: class_key(label) in hidden))
        query = (
            "SELECT max(track_id), latitude, longitude, count(*) FROM (SELECT track_id, latitude, longitude FROM fruit "
            "WHERE row_id = ? AND track_id > ? AND latitude NOT NULL AND NOT is_hidden(class) ORDER BY 1 LIMIT ?)"
        )
        after = 0
        while True:
            after, latitude, longitude, count = self._run(query, (row_id, after, step)).fetchone()
            if not count:
                return
            yield row_id, latitude, longitude, count

    def announce(self, row: Row) -> None:
        values = (self._take_event_ids(row.source_id, 1), row.source_id, json.dumps(row.to_json()))
        self._run("INSERT INTO row_events VALUES (?, ?, ?)", values)

    def last_event(self, source_id: int) -> int:
        return self._value("SELECT last_event FROM sources WHERE id = ?", source_id)

    def events(self, source_id: int, after: int, limit: int) -> List[Event]:
        # The upper bound spares an idle source from reading through the events of the others.
        span = (
            "WHERE source_id = :source AND id > :after AND id <= (SELECT last_event FROM sources WHERE id = :source) "
            "ORDER BY id LIMIT :limit"
        )
        values = {"source": source_id, "after": after, "limit": limit}
        fruit = f"SELECT id, row_id, {_FRUIT} FROM fruit {span}"
        rows = f"SELECT id, data{', NULL' * len(Fruit._fields)} FROM row_events {span}"
        both = f"SELECT * FROM ({fruit}) UNION ALL SELECT * FROM ({rows}) ORDER BY 1 LIMIT :limit"
        return [_event(*found) for found in self._run(both, values)]

    def _take_event_ids(self, source_id: int, count: int) -> int:
        """The first of `count` new ids. A new log starts from the time, so that it repeats no id of an earlier one."""
        last = self._value("SELECT max(last_event) FROM sources") or int(time.time() * 1e3)
        self._run("UPDATE sources SET last_event = ? WHERE id = ?", (last + count, source_id))
        return last + 1

    def _rows(self, clause: str, value: int) -> List[Row]:
        query = (
            f"SELECT chosen.*, class, count FROM (SELECT * FROM rows {clause}) AS chosen "
            "LEFT JOIN tallies ON row_id = chosen.id ORDER BY chosen.id DESC"
        )
        rows: Dict[int, Row] = {}
        for *values, settings, label, count in self._run(query, (value,)).fetchall():
            if values[0] not in rows:
                rows[values[0]] = Row._make((*values, {}, json.loads(settings)))
            if count:
                rows[values[0]].counts[label] = count
        return list(rows.values())

    def _next_id(self, table: str) -> int:
        return self._value(f"SELECT max(id) + 1 FROM {table}") or self._first_id

    def _value(self, query: str, *values: Any) -> Any:
        found = self._run(query, values).fetchall()
        return found[0][0] if found else None


def _event(event_id: int, row: Any, *fruit: Any) -> Event:
    if fruit[0] is None:
        return Event(event_id, "rows", json.loads(row))
    return Event(event_id, "fruit", {"row_id": row, **Fruit(*fruit).to_json()})
