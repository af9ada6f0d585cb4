"""Where fruitjet keeps things, and how it writes them without losing what was there."""

import hashlib
import os
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from fruitjet.core.errors import FruitjetError


def cache_dir() -> Path:
    """Holds what can be made again: engines and converted models."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fruitjet"


def state_dir() -> Path:
    """Holds what must survive a restart: the token and the field log."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "fruitjet"


def digest(path: Path) -> str:
    """A short hash of the file's content, for cache keys."""
    return hashlib.sha256(path.read_bytes()).hexdigest()[:20]


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Lends a hidden path with the same suffix, which takes the place of `path` only if the block succeeds.

    `durable` waits for the disk first, so that a power cut leaves the old file or the new one, never an empty one.
    """
    if path.exists() and not path.is_file():
        raise FruitjetError(f"Cannot write {path}: it exists and is not an ordinary file. Give a file name.")
    path = Path(os.path.realpath(path))  # write through a link, rather than over it
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield partial
        if durable:
            with partial.open("rb") as written:
                os.fsync(written.fileno())
        partial.replace(path)
    finally:
        with suppress(FileNotFoundError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
