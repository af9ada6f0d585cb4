"""The settings of the outputs that `detect` and `serve` share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from fruitjet.runtime.drawing import Style


@dataclass(frozen=True)
class OutputOptions:
    """The fields have the names of the command-line options. Caps are in GB."""

    record: Optional[Path] = None
    record_cap: float = 2.0
    mqtt: Optional[str] = field(default=None, repr=False)  # it may hold a password
    mqtt_ca: Optional[Path] = None
    collect: Optional[Path] = None
    collect_cap: Optional[float] = None
    collect_every: float = 10.0
    style: Style = field(default_factory=Style)
