"""What was measured of one model, at one precision and shape."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

from fruitjet.core.letterbox import Shape
from fruitjet.engines.base import EngineInfo
from fruitjet.evaluation.bench.sensors import Moment, summary, throttling
from fruitjet.evaluation.bench.timing import Serial, Sustained
from fruitjet.runtime.telemetry import Readings, explain_rate
from fruitjet.runtime.telemetry.machine import Machine

_SLOWED = 0.85  # the last quarter's rate, as a share of the first's


class Case(NamedTuple):
    model: str  # as it is shown
    file: Path
    precision: Optional[str] = None
    shape: Optional[Tuple[int, int]] = None

    def __str__(self) -> str:
        return _label(self.model, self.precision, self.shape and Shape(*self.shape))


class Measurement(NamedTuple):
    """What a case's own process finds."""

    engine: EngineInfo
    frame: Shape
    shape: Optional[Shape]  # None where each photo of a folder ran at its own aspect
    sustained: Sustained
    serial: Serial
    engine_fps: float
    peak_memory_mb: Optional[float]
    accuracy: Optional[Dict[str, Any]]


@dataclass(frozen=True)
class Outcome:
    """A measurement, with what the sensors said before its process began and during its stream."""

    case: Case
    measured: Measurement
    idle: Readings
    moments: Sequence[Moment]

    def __str__(self) -> str:
        return _label(self.case.model, self.measured.engine.precision, self.measured.shape)

    def to_json(self) -> Dict[str, Any]:
        measured, sustained, serial = self.measured, self.measured.sustained, self.measured.serial
        return {
            "model": self.case.model,
            "backend": measured.engine.backend,
            "device": measured.engine.device,
            "precision": measured.engine.precision,
            "shape": measured.shape,
            "frame": measured.frame,
            "frames": len(sustained.finishes),
            "seconds": sustained.seconds,
            "fps": sustained.fps,
            "serial_fps": serial.fps,
            "engine_fps": measured.engine_fps,
            **serial.stages_ms._asdict(),
            "latency_ms": serial.latency_ms._asdict(),
            "stream_latency_ms": sustained.latency_ms._asdict(),
            "peak_memory_mb": measured.peak_memory_mb,
            **self._readings(),
            "accuracy": measured.accuracy,
            "notes": self.notes(),
            "timeline": self.timeline(),
        }

    def timeline(self) -> List[Dict[str, Any]]:
        sustained = self.measured.sustained
        starts = [0, *(moment.seconds for moment in self.moments)]
        return [
            {"seconds": seconds, "fps": sustained.fps_between(start, seconds), **asdict(readings)}
            for start, (seconds, readings) in zip(starts, self.moments)
        ]

    def notes(self) -> List[str]:
        """Each reason to think that the machine could do better."""
        engine, sustained = self.measured.engine, self.measured.sustained
        mode = Readings(power_mode=self.idle.power_mode, faster_power_mode_id=self.idle.faster_power_mode_id)
        notes = explain_rate(mode, engine, fps=None, source_fps=None)
        notes += [f"Throttled. {sign}" for sign in throttling(self.moments, engine) or ()]
        quarter = sustained.seconds / 4
        first, last = sustained.fps_between(0, quarter), sustained.fps_between(3 * quarter, 4 * quarter)
        if last < _SLOWED * first:
            notes.append(f"The rate fell from {first:.1f} to {last:.1f} FPS. Check for heat, and for other programs.")
        return notes

    def _readings(self) -> Dict[str, Any]:
        moments = self.moments
        watts = summary(moments, "power_watts")
        signs = throttling(moments, self.measured.engine)
        return {
            **{name: summary(moments, name) for name in ("gpu_load_percent", "gpu_clock_mhz", "cpu_load_percent")},
            **{name: summary(moments, name, max) for name in ("gpu_temperature_c", "cpu_temperature_c")},
            "power_watts": watts,
            "joules_per_frame": None if watts is None else watts / self.measured.sustained.fps,
            "added_memory_mb": self._added_memory_mb(),
            "throttled": None if signs is None else bool(signs),
        }

    def _added_memory_mb(self) -> Optional[float]:
        """It covers the GPU's share, which a process's own figure lacks. Other programs that free memory hide it."""
        before, peak = self.idle.memory_used_mb, summary(self.moments, "memory_used_mb", max)
        return peak - before if before and peak and peak > before else None


class Benchmark(NamedTuple):
    machine: Machine
    source: str
    outcomes: Sequence[Outcome]
    failures: Sequence[Tuple[Case, str]]
    warnings: Sequence[str]  # those that hold for every case

    @property
    def power_mode(self) -> Optional[str]:
        return self.outcomes[0].idle.power_mode

    def setting(self) -> str:
        mode = f", power mode {self.power_mode}" if self.power_mode else ""
        engines = sorted({f"{each.measured.engine.backend} ({each.measured.engine.device})" for each in self.outcomes})
        height, width = self.outcomes[0].measured.frame
        return f"{self.machine}{mode}.\nBack end: {', '.join(engines)}.\nFrames: {self.source}, {width}x{height}."

    def notes(self) -> List[str]:
        notes = [*self.warnings, *(f"{outcome}: {note}" for outcome in self.outcomes for note in outcome.notes())]
        return notes + [f"{case}: Not measured. {reason}" for case, reason in self.failures]

    def to_json(self) -> Dict[str, Any]:
        return {
            "machine": {**self.machine._asdict(), "power_mode": self.power_mode},
            "source": self.source,
            "warnings": self.warnings,
            "cases": [outcome.to_json() for outcome in self.outcomes],
            "failures": [
                {"model": case.model, "precision": case.precision, "shape": case.shape, "error": reason}
                for case, reason in self.failures
            ],
        }


def _label(model: str, precision: Optional[str], shape: Optional[Shape]) -> str:
    return " ".join(str(part) for part in (model, precision and precision.upper(), shape) if part)
