"""Which version of fruitjet is installed."""

import importlib
import sys
from functools import lru_cache


@lru_cache(maxsize=None)
def installed_version() -> str:
    metadata = importlib.import_module("importlib.metadata" if sys.version_info >= (3, 8) else "importlib_metadata")
    return metadata.version("fruitjet")
