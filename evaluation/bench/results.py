"""What was measured of one model, at one precision and shape."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

from fruitjet.core.card import ModelCard
from fruitjet.core.letterbox import Shape
from fruitjet.engines.base import EngineInfo
from fruitjet.evaluation.bench.sensors import Moment, summary, throttling
from fruitjet.evaluation.bench.timing import Serial, Sustained
from fruitjet.evaluation.datasets.dataset import describe_photos
from fruitjet.runtime.telemetry import Readings, explain_rate
from fruitjet.runtime.telemetry.machine import Machine

_SLOWED = 0.85  # the last quarter's rate, as a share of the first's
_FRAMES_PER_SPAN, _FEWEST_SPANS, _MOST_SPANS = 8, 4, 60  # of the frame rate's chart

CaseFigures = Dict[str, Any]  # from Outcome.to_json


class Case(NamedTuple):
    model: str  # as it is shown
    file: Path
    precision: Optional[str] = None
    shape: Optional[Tuple[int, int]] = None

    def __str__(self) -> str:
        return label(self._asdict())

    def failure(self, reason: str) -> Dict[str, Any]:
        return {"model": self.model, "precision": self.precision, "shape": self.shape, "error": reason}


class Measurement(NamedTuple):
    """What a case's own process finds."""

    card: ModelCard
    file_mb: float
    engine: EngineInfo
    tile: Optional[int]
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

    def to_json(self) -> CaseFigures:
        measured, sustained, serial = self.measured, self.measured.sustained, self.measured.serial
        return {
            "model": self.case.model,
            "parameters": measured.card.parameters,
            "gflops": measured.card.gflops,
            "file_mb": measured.file_mb,
            "backend": measured.engine.backend,
            "device": measured.engine.device,
            "precision": measured.engine.precision,
            "shape": measured.shape,
            "tile": measured.tile,
            "frame": measured.frame,
            "frames": len(sustained.finishes),
            "seconds": sustained.seconds,
            "fps": sustained.fps,
            "serial_fps": serial.fps,
            "serial_frames": serial.frames,
            "engine_fps": measured.engine_fps,
            **serial.stages_ms._asdict(),
            "latency_ms": serial.latency_ms._asdict(),
            "stream_latency_ms": sustained.latency_ms._asdict(),
            "peak_memory_mb": measured.peak_memory_mb,
            **self._readings(),
            "accuracy": measured.accuracy,
            "notes": self.notes(),
            "timeline": self.timeline(),
            "fps_spans": self.fps_spans(),
        }

    def fps_spans(self) -> List[float]:
        """The frame rate in equal parts of the whole stream, so that their mean is `fps`."""
        sustained = self.measured.sustained
        count = min(max(len(sustained.finishes) // _FRAMES_PER_SPAN, _FEWEST_SPANS), _MOST_SPANS)
        span = sustained.seconds / count
        return [sustained.fps_between(number * span, (number + 1) * span) for number in range(count)]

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
    """It holds only what JSON can, so that one measured on a board can be reported elsewhere."""

    machine: Machine
    power_mode: Optional[str]
    date: str  # ISO 8601, in the machine's time zone
    source: str
    data: Optional[str]  # the name of the data set that accuracy was measured on
    warnings: Sequence[str]  # those that hold for every case
    cases: Sequence[CaseFigures]
    failures: Sequence[Dict[str, Any]]  # from Case.failure

    def setting(self) -> str:
        first = self.cases[0]
        mode = f", power mode {self.power_mode}" if self.power_mode else ""
        engines = sorted({f"{case['backend']} ({case['device']})" for case in self.cases})
        lines = [f"{self.machine}{mode}.", f"Back end: {', '.join(engines)}."]
        lines.append(f"Frames: {self.source}, {first['frame'][1]}x{first['frame'][0]}.")
        if first["accuracy"]:
            lines.append(
                f"Accuracy: {self.data}, {describe_photos(first['accuracy']['photos'], first['accuracy']['split'])}"
            )
        return "\n".join([*lines, f"Measured on {self.date[:16].replace('T', ' at ')}."])

    def notes(self) -> List[str]:
        """A note that holds for every case is given once."""
        by_case = [[*case["notes"], *(case["accuracy"]["notes"] if case["accuracy"] else ())] for case in self.cases]
        shared = [note for note in by_case[0] if all(note in notes for notes in by_case)]
        own = [
            f"{label(case)}: {note}" for case, notes in zip(self.cases, by_case) for note in notes if note not in shared
        ]
        failures = [f"{label(case)}: Not measured. {case['error']}" for case in self.failures]
        return [*self.warnings, *shared, *own, *failures]

    def to_json(self) -> Dict[str, Any]:
        fields = dict(self._asdict())
        fields["machine"] = {**self.machine._asdict(), "power_mode": fields.pop("power_mode")}
        return fields

    @classmethod
    def from_json(cls, stored: Dict[str, Any]) -> "Benchmark":
        machine = dict(stored["machine"])
        power_mode = machine.pop("power_mode")
        return cls(**{**stored, "machine": Machine(**machine), "power_mode": power_mode})


def input_of(case: CaseFigures) -> Optional[str]:
    return case["shape"] and str(Shape(*case["shape"]))


def label(case: CaseFigures) -> str:
    return " ".join(filter(None, (case["model"], (case["precision"] or "").upper(), input_of(case))))
