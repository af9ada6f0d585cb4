"""Which version of fruitjet, and of its source, is installed."""

import hashlib
import importlib
import sys
from functools import lru_cache
from pathlib import Path


@lru_cache(maxsize=None)
def installed_version() -> str:
    metadata = importlib.import_module("importlib.metadata" if sys.version_info >= (3, 8) else "importlib_metadata")
    return metadata.version("fruitjet")


def source_digest(*packages: str) -> str:
    """A hash of these packages' source, for cache keys: no change to them can then leave a stale entry in use."""
    version = hashlib.sha256()
    for package in packages:
        (folder,) = importlib.import_module(package).__path__
        for path in sorted(Path(folder).rglob("*.py")):
            version.update(path.read_bytes())
    return version.hexdigest()[:8]
