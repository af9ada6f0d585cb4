"""Everything that one running service holds, and what it reports about itself."""

from dataclasses import dataclass
from typing import Any, Dict, Optional, Sequence

from fruitjet.core.errors import UnavailableError
from fruitjet.core.version import installed_version
from fruitjet.runtime.drawing import class_colour
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.fieldlog.gps import Gps
from fruitjet.runtime.fieldlog.records import merged_counts, shown_total
from fruitjet.runtime.live.channel import Channel
from fruitjet.runtime.live.classes import others
from fruitjet.runtime.live.loading import Loader
from fruitjet.runtime.live.models import Models
from fruitjet.runtime.live.pipeline import Pipeline
from fruitjet.runtime.outputs.group import Outputs
from fruitjet.runtime.sources import PICTURE_FAULTS
from fruitjet.runtime.telemetry import Readings, Telemetry, explain_rate
from fruitjet.runtime.tracking import class_labels

_STAGES = ("preprocess", "inference", "postprocess", "tracking")
_TOO_FAST = "The camera moves too fast to count reliably. Slow down."


@dataclass
class ServiceState:
    """Its reports read no disk, because every open page asks for them once a second."""

    pipeline: Pipeline
    models: Models
    loader: Loader
    telemetry: Telemetry
    log: FieldLog
    outputs: Outputs
    gps: Optional[Gps]

    def channel(self, source: int) -> Channel:
        from starlette.exceptions import HTTPException  # the web stack loads later, while the model does

        channels = self.pipeline.channels
        if not 0 <= source < len(channels):
            raise HTTPException(404, f"There is no source {source}. They run from 0 to {len(channels) - 1}.")
        return channels[source]

    def channels(self, source: Optional[int]) -> Sequence[Channel]:
        return self.pipeline.channels if source is None else [self.channel(source)]

    def problem(self, channel: Channel) -> Optional[str]:
        """Why a channel has no fresh result."""
        try:
            self.models.require()
        except UnavailableError as error:
            return " ".join(filter(None, (str(error), channel.feed.status().problem)))
        return self.pipeline.fault() or channel.problem()

    def stats(self, channel: Channel) -> Dict[str, Any]:
        readings, running, problem = self.telemetry.latest(), self.models.running, self.problem(channel)
        info = running.detector.engine.info if running and not problem else None
        return {
            "board": self.log.board,
            "version": installed_version(),
            **_speed(channel),
            "sources": [other.source.name for other in self.pipeline.channels],
            "row": self._row(channel),
            **self._model(),
            **_hardware(readings),
            "disk": {"free_mb": self.log.free_bytes and round(self.log.free_bytes / 2**20, 1)},
            "problem": problem,
            **self._warnings(channel),
            "advice": explain_rate(readings, info, channel.fps(), channel.offered_fps()) if info else [],
        }

    def settings(self) -> Dict[str, Any]:
        names, settings = self.models.require().detector.names, self.models.settings
        labels = class_labels(names)
        return {
            "conf": settings.conf,
            "iou": settings.iou,
            "classes": others(names, settings.hidden),
            "model": settings.model,
            "names": labels,
            "colours": [class_colour(labels.index(label)) for label in labels],
            "models": list(self.models.known),
            "loading": self.models.loading,
        }

    def counts(self, channels: Sequence[Channel]) -> Dict[str, Any]:
        """Those of the channels' open rows: the model's classes, then any that an earlier model counted."""
        settings = self.models.settings
        counted = (channel.log.counting.counts() for channel in channels if channel.log)
        counts = merged_counts(self.models.known[settings.model].card.names, *counted)
        return {"counts": counts, "total": shown_total(counts, settings.hidden)}

    def _row(self, channel: Channel) -> Optional[Dict[str, Any]]:
        row = channel.log and channel.log.counting.row
        if not row:
            return None
        return {"id": row.id, "name": row.name, "started": row.started, "total": self.counts([channel])["total"]}

    def _model(self) -> Dict[str, Any]:
        running = self.models.running
        info = running and running.detector.engine.info
        return {
            "model": running and running.name,
            "model_hash": running and self.models.known[running.name].hash,
            "model_error": self.models.error,
            "loading": self.models.loading,
            "tile": running and running.detector.tile,
            **{key: info and getattr(info, key) for key in ("backend", "device", "precision", "shape", "letterbox")},
            "fallbacks": info.fallbacks if info else (),
        }

    def _warnings(self, channel: Channel) -> Dict[str, Any]:
        fault, too_fast = channel.feed.status().picture_fault, channel.is_too_fast()
        picture, outputs, gps = fault and PICTURE_FAULTS[fault], self.outputs.problems(), self.gps and self.gps.status()
        warnings = [self.log.problem, picture, too_fast and _TOO_FAST, self.loader.problem, *outputs.values()]
        return {
            "picture_fault": fault,
            "picture_problem": picture,
            "too_fast": too_fast,
            "log_problem": self.log.problem,
            "gps": gps,
            "recording": "record" in outputs,
            "recording_problem": outputs.get("record"),
            "outputs": outputs,
            "warnings": list(filter(None, [*warnings, gps and gps["problem"]])),
        }


def _speed(channel: Channel) -> Dict[str, Any]:
    source, feed, timing = channel.source, channel.feed.status(), channel.mean_timing()
    return {
        "fps": round(channel.fps(), 2),
        "frames": channel.frames,
        "dropped": feed.dropped,
        "frame_age_ms": timing and round(timing.age_ms, 1),
        "stages_ms": {stage: timing and round(getattr(timing, f"{stage}_ms"), 2) for stage in _STAGES},
        "source": {
            "name": source.name,
            "kind": source.kind,
            "fps": feed.fps,
            "reconnects": feed.reconnects,
            "counted": source.is_tracked,
        },
    }


def _hardware(readings: Readings) -> Dict[str, Any]:
    return {
        "gpu": {
            "load_percent": readings.gpu_load_percent,
            "clock_mhz": readings.gpu_clock_mhz,
            "max_clock_mhz": readings.gpu_max_clock_mhz,
            "temperature_c": readings.gpu_temperature_c,
        },
        "cpu": {"load_percent": readings.cpu_load_percent, "temperature_c": readings.cpu_temperature_c},
        "power": {"watts": readings.power_watts, "mode": readings.power_mode},
        "memory": {"used_mb": readings.memory_used_mb, "total_mb": readings.memory_total_mb},
    }
