"""Everything that one running service holds, and what it reports about itself."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Dict, Optional, Sequence

from fruitjet.core.errors import UnavailableError
from fruitjet.runtime.drawing import class_colour
from fruitjet.runtime.live.channel import Channel
from fruitjet.runtime.live.models import Models
from fruitjet.runtime.live.pipeline import Pipeline
from fruitjet.runtime.outputs.recording import Recorder
from fruitjet.runtime.telemetry import Readings, Telemetry, explain_rate
from fruitjet.runtime.tracking import CountStore


@dataclass
class ServiceState:
    pipeline: Pipeline
    models: Models
    telemetry: Telemetry
    store: CountStore
    recorder: Optional[Recorder] = None
    _saving: threading.Lock = field(default_factory=threading.Lock)

    def problem(self, channel: Channel) -> Optional[str]:
        """Why a channel has no fresh result."""
        try:
            self.models.require()
        except UnavailableError as error:
            return " ".join(filter(None, (str(error), channel.feed.status().problem)))
        return self.pipeline.fault() or channel.problem()

    def stats(self, channel: Channel) -> Dict[str, Any]:
        feed, timing, readings = channel.feed.status(), channel.mean_timing(), self.telemetry.latest()
        running, problem, fps = self.models.running, self.problem(channel), channel.fps()
        info = running.detector.engine.info if running else None
        source = channel.source
        stages = ("preprocess", "inference", "postprocess", "tracking")
        return {
            "fps": round(fps, 2),
            "frames": channel.frames,
            "dropped": feed.dropped,
            "frame_age_ms": timing and round(timing.age_ms, 1),
            "stages_ms": {stage: timing and round(getattr(timing, f"{stage}_ms"), 2) for stage in stages},
            "source": {"name": source.name, "kind": source.kind, "fps": feed.fps, "reconnects": feed.reconnects},
            "sources": [other.source.name for other in self.pipeline.channels],
            "model": running and running.name,
            **{key: info and getattr(info, key) for key in ("backend", "device", "precision", "shape", "letterbox")},
            "fallbacks": info.fallbacks if info else (),
            **_hardware(readings),
            "problem": problem,
            "recording_problem": self.recorder and self.recorder.problem,
            "advice": explain_rate(readings, info, fps, channel.offered_fps()) if info and not problem else [],
        }

    def settings(self) -> Dict[str, Any]:
        name, detector = self.models.require()
        thresholds, names = detector.thresholds, detector.names
        return {
            "conf": thresholds.conf,
            "iou": thresholds.iou,
            "classes": names if thresholds.classes is None else [names[index] for index in thresholds.classes],
            "model": name,
            "names": names,
            "colours": [class_colour(index) for index in range(len(names))],
            "models": list(self.models.files),
        }

    def counts(self, channels: Sequence[Channel]) -> Dict[str, int]:
        counts = Counter(dict.fromkeys(self.models.running.detector.names if self.models.running else (), 0))
        for channel in channels:
            counts.update(channel.totals.counts())
        return dict(counts)

    def save_counts(self) -> None:
        """Writes only on a change, to spare an SD card, and keeps the counts of sources that are not in use."""
        with self._saving:
            real = [channel for channel in self.pipeline.channels if not channel.source.is_simulated]
            counts = {channel.key: channel.totals.counts() for channel in real}
            stored = self.store.load()
            if any(stored.get(name, {}) != current for name, current in counts.items()):
                self.store.save({**stored, **counts})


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
