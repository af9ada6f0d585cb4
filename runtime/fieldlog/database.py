"""Where the field log's tables are kept: a file in the state folder, or a temporary database."""

import fcntl
import hmac
import itertools
import logging
import secrets
import shutil
import sqlite3
import threading
import uuid
from abc import ABC, abstractmethod
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, ContextManager, Iterator, List, Optional

from fruitjet.core.errors import UnavailableError
from fruitjet.core.files import replacing
from fruitjet.runtime.fieldlog.migration import Migration
from fruitjet.runtime.fieldlog.tables import FORMAT_VERSION, Tables
from fruitjet.runtime.sources import Source

FILE_NAME = "fieldlog.sqlite"
FIRST_TEMPORARY_ID = 10**9  # of rows and sources, so that none has the id of a saved one

_BUSY_S = 2.0
_FULL_BYTES = 2**17

log = logging.getLogger(__name__)


class LogError(UnavailableError):
    """The field log cannot be read or written just now."""


class Database(ABC):
    """Any thread may use it. It raises LogError, and works again once the cause has gone."""

    @abstractmethod
    def reading(self) -> ContextManager[Tables]:
        """Each query stands by itself, so a long reading does not keep writers waiting."""

    @abstractmethod
    def writing(self) -> ContextManager[Tables]:
        """One transaction."""

    @abstractmethod
    def claim(self, source: Source) -> str:
        """An identity for the source that nothing else is counting under, in this service or another."""

    def require_room(self) -> None:  # noqa: B027 (a temporary database seldom reaches a disk)
        """Raises LogError if the disk is full."""


class TemporaryDatabase(Database):
    """SQLite keeps it in memory, or in a nameless file once it is large."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._lock = threading.Lock()
        self._tables = Tables(self._connection, FIRST_TEMPORARY_ID)
        self._tables.create()

    @contextmanager
    def reading(self) -> Iterator[Tables]:
        with self._lock, _explained("use a temporary file for the field log"):
            yield self._tables

    @contextmanager
    def writing(self) -> Iterator[Tables]:
        with self.reading() as tables, _transaction(self._connection):
            yield tables

    def claim(self, source: Source) -> str:
        return uuid.uuid4().hex


class LogFile(Database):
    """Connects afresh each time, so it follows a file that is repaired, replaced or deleted under it.

    It uses a rollback journal. A write-ahead log cannot even be read once the disk is full.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self._migration = Migration(folder)
        self.notice = self._migration.problem  # a loss that does not keep the log from working
        self._claims: List[BinaryIO] = []

    @contextmanager
    def reading(self) -> Iterator[Tables]:
        with _explained(f"read the field log {self.path}"):
            if self.path.exists():
                with self._connected() as connection:
                    if Tables(connection).version():
                        yield Tables(connection)
                        return
            with closing(sqlite3.connect(":memory:")) as connection:
                yield self._up_to_date(Tables(connection))

    @contextmanager
    def writing(self) -> Iterator[Tables]:
        with _explained(f"write the field log {self.path}"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with self._connected() as connection:
                    connection.execute("PRAGMA journal_mode = PERSIST")  # spares the card a new file for each batch
                    connection.execute(f"PRAGMA journal_size_limit = {2**20}")
                    with _transaction(connection):
                        yield self._up_to_date(Tables(connection))
            except sqlite3.DatabaseError as error:
                if type(error) is sqlite3.DatabaseError:  # a damaged file; other faults raise a subclass
                    self._set_aside()
                raise
        if self._migration.is_due:
            with suppress(OSError):  # the counts are saved, and the next batch tries this again
                self._migration.finish()

    def disguised(self, text: str) -> str:
        """A keyed hash, to store in place of text that may hold a secret."""
        return hmac.new(self._key(), ascii(text).encode(), "sha256").hexdigest()[:16]

    def claim(self, source: Source) -> str:
        identity = source.identity(self._key())
        with _explained(f"write beside the field log {self.path}"):
            for number in itertools.count(1):
                claimed = identity if number == 1 else f"{identity} ({number})"
                lock = self._lock_file(self.disguised(claimed))
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    lock.close()
        if claimed != identity:
            log.warning("%s is already being counted, so this count is kept in rows of its own.", source.name)
        self._claims.append(lock)  # held until `close`, or the end of the process
        return claimed

    def free_bytes(self) -> Optional[int]:
        for folder in self.path.parents:  # the state folder may be yet to be made
            with suppress(OSError):
                return shutil.disk_usage(str(folder)).free
        return None

    def require_room(self) -> None:
        """A few more batches may fit in the file's last pages, but nothing that follows can be relied on."""
        free = self.free_bytes()
        if free is not None and free < _FULL_BYTES:
            raise LogError(f"The disk is full, so the field log {self.path} cannot grow. Free some space.")

    def close(self) -> None:
        while self._claims:
            self._claims.pop().close()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(str(self.path), _BUSY_S, isolation_level=None)) as connection:
            if Tables(connection).version() > FORMAT_VERSION:
                raise LogError(f"The field log {self.path} is from a newer fruitjet. Upgrade, or move that file away.")
            yield connection

    def _key(self) -> bytes:
        """The secret behind the sources' identities. It is kept apart, so that the log can be passed on."""
        path = self.path.with_suffix(".key")
        with _explained(f"keep the field log's key in {path}"):
            if not path.exists():
                with self._lock_file("key") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX)  # two services may start together
                    if not path.exists():
                        with replacing(path) as partial:
                            partial.touch(mode=0o600)
                            partial.write_text(secrets.token_hex(16), encoding="ascii")
            return path.read_bytes().strip()

    def _up_to_date(self, tables: Tables) -> Tables:
        if not tables.version():
            tables.create()
        if self._migration.is_due:
            self._migration.apply(tables)
        return tables

    def _set_aside(self) -> None:
        aside = self.path.with_name(f"{FILE_NAME}.damaged-{uuid.uuid4().hex[:8]}")
        self.path.rename(aside)
        self.notice = f"The field log was damaged, so a new one was started. The earlier rows are in {aside}."
        log.warning("%s", self.notice)

    def _lock_file(self, name: str) -> BinaryIO:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return self.path.with_name(f".fieldlog-lock-{name}").open("ab")


@contextmanager
def _transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        connection.commit()
    finally:
        connection.rollback()


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, ValueError) as error:  # ValueError is from damaged JSON or text
        raise LogError(f"Cannot {action}: {getattr(error, 'strerror', None) or error}.") from error
