"""The configured models, and which of them runs."""

import logging
import threading
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

from fruitjet.core.card import ModelCard, read_card
from fruitjet.core.errors import EngineError, FruitjetError, UnavailableError
from fruitjet.core.files import digest
from fruitjet.core.nms import Thresholds
from fruitjet.runtime.detector import Detector
from fruitjet.runtime.frames import StageTimes
from fruitjet.runtime.live.opening import Opener
from fruitjet.runtime.live.pipeline import Pipeline
from fruitjet.runtime.live.settings import Settings

log = logging.getLogger(__name__)


class Model(NamedTuple):
    path: Path
    card: ModelCard
    hash: str

    @classmethod
    def read(cls, path: Path) -> "Model":
        return cls(path, read_card(path), digest(path))


class Running(NamedTuple):
    name: str
    detector: Detector


class Models:
    """Only one model is in memory, except during a switch, because a Nano has no room for more."""

    def __init__(self, models: Dict[str, Model], settings: Settings, pipeline: Pipeline) -> None:
        self.known = models
        self.settings = settings
        self.running: Optional[Running] = None
        self.loading: Optional[str] = settings.model
        self.stage = "Starting"  # what is being done while no model runs
        self.error: Optional[str] = None  # why the last attempt to start failed
        self.listeners: List[Callable[[Settings], None]] = []  # called with the settings that have come into force
        self._pipeline = pipeline
        self._switching, self._changing = threading.Lock(), threading.Lock()

    def load(self, opener: Opener) -> None:
        """Builds every engine now, so that none is built while serving, then runs the chosen model."""
        spares = {name: model for name, model in self.known.items() if name != self.settings.model}
        if spares:  # first find out whether the GPU works at all
            opener.open(self.known[self.settings.model].path).close()
        for name, model in spares.items():
            try:
                opener.open(model.path).close()
            except EngineError as error:
                log.warning("It will not be possible to switch to %s. %s", name, error)
        self._opener = opener
        self._switch(opener, {})
        self.error = None

    def reopen(self, opener: Opener) -> None:
        """Runs the same model at the input shape that `opener` gives it."""
        with self._switching:
            self._switch(opener, {})
            self._opener = opener

    def require(self) -> Running:
        if self.running is None:
            raise UnavailableError(" ".join(filter(None, ("The model is not ready.", self.error, f"{self.stage}."))))
        return self.running

    def change(self, changes: Dict[str, Any]) -> None:
        """Applies all of the changes, or none. Only a change of model waits for another model to load."""
        self.require()
        if "model" not in changes:
            self._apply(changes)
            return
        with self._switching:
            if self._changed(changes).model == self.settings.model:
                self._apply(changes)
            else:
                self._switch(self._opener, changes)

    def close(self) -> None:
        if self.running is not None:
            self.running.detector.close()

    def _changed(self, changes: Dict[str, Any]) -> Settings:
        name = changes.get("model", self.settings.model)
        if name not in self.known:
            raise FruitjetError(f"No model is named {name!r}. Choose from: {', '.join(self.known)}.")
        return self.settings.changed(changes, self.known[name].card.names)

    def _apply(self, changes: Dict[str, Any], loaded: Optional[Tuple[Detector, StageTimes]] = None) -> None:
        with self._changing:
            settings = self._changed(changes)
            detector = loaded[0] if loaded else self.require().detector
            detector.thresholds = Thresholds(settings.conf, settings.iou)
            self._pipeline.hidden = settings.hidden
            if loaded:
                self._pipeline.use(*loaded)
            self.settings, self.running = settings, Running(settings.model, detector)
            for listener in self.listeners:
                listener(settings)

    def _switch(self, opener: Opener, changes: Dict[str, Any]) -> None:
        previous = self.running
        self.loading = name = changes.get("model", self.settings.model)
        try:
            path, known_hash = self.known[name].path, self.known[name].hash
            if previous and digest(path) != known_hash:
                raise UnavailableError(f"The file of {name} has changed since the service started. Restart it.")
            self._apply(changes, opener.warmed_up(path, previous and previous.detector))
        finally:
            self.loading = None
        log.info("Running %s on %s", name, self.require().detector.engine.info)
        if previous is not None:
            previous.detector.close()
