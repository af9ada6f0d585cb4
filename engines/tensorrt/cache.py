"""The engine cache: plain TensorRT plans, each with a JSON sidecar that says what it is and how its check went."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, NamedTuple, Optional

from fruitjet.core.card import ModelCard
from fruitjet.core.files import cache_dir, digest, replacing, write_text
from fruitjet.core.letterbox import Shape

BUILD_VERSION = 3  # raise it when a change to the build or the check makes cached engines stale


class Key(NamedTuple):
    model: str  # the file's digest
    shape: Shape
    precision: str
    tensorrt: str
    gpu: str

    def to_json(self) -> Dict[str, Any]:
        return {**self._asdict(), "shape": list(self.shape), "build": BUILD_VERSION}


class Verdict(NamedTuple):
    """How a build ended: with a plan that passed its check, or with a `failure` that would only recur."""

    failure: Optional[str]
    check: Dict[str, float]


class Entry:
    def __init__(self, key: Key) -> None:
        self.key = key
        self.folder = cache_dir().absolute() / "engines"
        self.platform = re.sub(r"[^a-z0-9]+", "-", f"{key.gpu} tensorrt {key.tensorrt}".lower())
        self.plan_path = self.folder / f"{key.model}-{key.shape}-{key.precision}-{self.platform}.engine"
        self.sidecar_path = self.plan_path.with_suffix(".json")
        self.log_path = self.plan_path.with_suffix(".log")

    def verdict(self) -> Optional[Verdict]:
        """None if the entry is missing, stale, foreign or corrupt. A corrupt plan can crash TensorRT."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            sidecar = json.loads(self.sidecar_path.read_text(encoding="utf-8"))
            if sidecar["key"] != self.key.to_json():
                return None
            if "failure" in sidecar:
                return Verdict(sidecar["failure"], {})
            if sidecar["plan"] == digest(self.plan_path):
                return Verdict(None, sidecar["check"])
        return None

    def store(self, plan: bytes, card: ModelCard, check: Dict[str, float]) -> None:
        with replacing(self.plan_path) as partial:
            partial.write_bytes(plan)
        self._write_sidecar(card, plan=digest(self.plan_path), check=check)

    def store_failure(self, failure: str, card: ModelCard) -> None:
        self.discard()
        self._write_sidecar(card, failure=failure)

    def discard(self) -> None:
        for path in (self.sidecar_path, self.plan_path):
            with suppress(FileNotFoundError):
                path.unlink()

    def timing_path(self, tactics: int) -> Path:
        """Layer timings hold for every model, but only for the tactics that they were taken with."""
        return self.folder / f"{self.platform}-tactics-{tactics}.timing"

    def _write_sidecar(self, card: ModelCard, **outcome: Any) -> None:
        sidecar = {"key": self.key.to_json(), "card": card.to_json(), **outcome}
        write_text(self.sidecar_path, json.dumps(sidecar, indent=2))
