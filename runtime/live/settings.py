"""The settings that can change while the service runs, and how they are kept across restarts."""

import json
import logging
from typing import Any, Container, Dict, Mapping, NamedTuple, Sequence, Tuple

from fruitjet.core.nms import Thresholds
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.live.classes import Choice, find_classes, others

log = logging.getLogger(__name__)


class Settings(NamedTuple):
    model: str
    conf: float
    iou: float
    hidden: Tuple[str, ...]  # by name, so that a class stays hidden from one model to the next

    @classmethod
    def configured(cls, names: Mapping[str, Sequence[str]], conf: float, iou: float, classes: Choice) -> "Settings":
        """`names` has each model's classes. A model that has none of `classes` shows all of its own."""
        wanted = find_classes(classes, [name for own in names.values() for name in own])
        with_wanted = [own for own in names.values() if others(own, wanted) != others(own)]
        hidden = others([name for own in with_wanted for name in own], wanted)
        return cls(next(iter(names)), conf, iou, hidden).checked()

    def changed(self, changes: Mapping[str, Any], names: Sequence[str]) -> "Settings":
        """`names` are the classes of the model that is to run. `show` and `hide` leave other classes as they are."""
        hidden = self.hidden
        if "classes" in changes:
            hidden = others([*hidden, *names], find_classes(changes["classes"], names))
        hidden = others(hidden, find_classes(changes.get("show", ()), names))
        hidden = others([*hidden, *find_classes(changes.get("hide", ()), names)])
        values = {key: changes[key] for key in ("model", "conf", "iou") if key in changes}
        return self._replace(hidden=hidden, **values).checked()

    def checked(self) -> "Settings":
        thresholds = Thresholds(self.conf, self.iou)
        return self._replace(conf=float(thresholds.conf), iou=float(thresholds.iou))


class KeptSettings:
    """Keeps each change with the configured value that it replaced. It lapses once the configuration has another."""

    def __init__(self, field_log: FieldLog, service: str, configured: Settings, given: Dict[str, Any]) -> None:
        """`service` tells apart services that share a state folder.

        `given` has what to compare in place of some configured values, such as a model's hash in place of its name.
        """
        self._log, self._note, self._configured = field_log, f"settings of {service}", configured
        self._given = _as_saved({**configured._asdict(), **given})
        self._kept: Dict[str, Any] = field_log.recall(self._note) or {}

    def restore(self, models: Container[str]) -> Settings:
        values = {key: value for key, (given, value) in self._kept.items() if given == self._given[key]}
        if values.get("model", self._configured.model) not in models:
            del values["model"]
        if values:
            shown = "; ".join(f"{key} {value}" for key, value in values.items())
            log.info("Keeping what was last set on the page or through the API: %s", shown)
        settings = self._configured._replace(**values)
        return settings._replace(hidden=tuple(settings.hidden))

    def keep(self, settings: Settings) -> None:
        pairs = zip(Settings._fields, self._configured, settings)
        kept = _as_saved({key: [self._given[key], value] for key, configured, value in pairs if value != configured})
        if kept != self._kept:
            self._kept = kept
            self._log.remember(self._note, kept)


def _as_saved(values: Dict[str, Any]) -> Dict[str, Any]:
    return json.loads(json.dumps(values))  # tuples come back as lists
