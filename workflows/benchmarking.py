"""Measures each case in a process of its own, while this one watches the sensors."""

import logging
import re
from contextlib import closing
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any, Dict, Generator, List, NamedTuple, Optional, Sequence

from fruitjet.core.errors import FruitjetError, SourceError
from fruitjet.core.processes import run_in_child
from fruitjet.core.progress import Progress, no_progress
from fruitjet.evaluation.accuracy import evaluate
from fruitjet.evaluation.bench.replay import Replay
from fruitjet.evaluation.bench.results import Benchmark, Case, Measurement, Outcome
from fruitjet.evaluation.bench.sensors import History
from fruitjet.evaluation.bench.timing import time_engine, time_serial, time_stream
from fruitjet.evaluation.datasets import load_dataset, name_of
from fruitjet.runtime import Result
from fruitjet.runtime.sources import CaptureOptions, open_source
from fruitjet.runtime.telemetry import Telemetry
from fruitjet.runtime.telemetry.machine import identify
from fruitjet.runtime.telemetry.sysfs import read_text
from fruitjet.runtime.tiling import tile_shapes
from fruitjet.workflows.detection import DetectionRun, open_run

_SERVICE_IS_RUNNING = "The service is using this machine too. For true figures, stop it: sudo systemctl stop fruitjet"

log = logging.getLogger(__name__)


class Conditions(NamedTuple):
    """What all cases share."""

    source: str
    seconds: float
    detector_options: Dict[str, Any]
    capture: CaptureOptions = CaptureOptions()
    data: Optional[Path] = None
    split: str = "val"


def run_benchmark(
    cases: Sequence[Case], conditions: Conditions, progress: Progress = no_progress, root: Path = Path("/")
) -> Benchmark:
    """A case that fails costs no other its result. `root` is where the machine's own files are found."""
    source = Replay(open_source(conditions.source, conditions.capture))
    warnings = [_SERVICE_IS_RUNNING] if (root / "run/fruitjet").exists() else []
    for warning in warnings:
        log.warning("%s", warning)
    outcomes: List[Outcome] = []
    failures = {}
    for case in cases:
        try:
            outcomes.append(_watch(case, conditions, progress, root))
        except FruitjetError as error:
            failures[case] = str(error)
    if not outcomes:
        raise FruitjetError("\n".join(f"{case}: {reason}" for case, reason in failures.items()))
    return Benchmark(
        machine=identify(root),
        power_mode=outcomes[0].idle.power_mode,
        date=datetime.now(timezone.utc).astimezone().isoformat(timespec="seconds"),
        source=source.name,
        data=name_of(conditions.data) if conditions.data else None,
        warnings=warnings,
        cases=[outcome.to_json() for outcome in outcomes],
        failures=[case.failure(reason) for case, reason in failures.items()],
    )


def _watch(case: Case, conditions: Conditions, progress: Progress, root: Path) -> Outcome:
    def report(stage: str, done: int, total: int) -> None:
        progress(f"{case}: {stage}", done, total)

    with closing(Telemetry(root)) as telemetry:
        history = History(telemetry)
        measured = run_in_child(partial(_measure, case, conditions), report, meanwhile=history.poll)
    moments = history.during(measured.sustained.started, measured.sustained.seconds)
    return Outcome(case, measured, history.idle, moments)


def _measure(case: Case, conditions: Conditions, progress: Progress) -> Measurement:
    source = Replay(open_source(conditions.source, conditions.capture))
    options = {**conditions.detector_options, "precision": case.precision, "shape": case.shape}
    with open_run(case.file, source, progress=progress, **options) as run:
        detector, frame = run.detector, next(run.frames)
        with closing(_endless(run)) as results:  # it reads on a thread of its own, which must stop first
            sustained = time_stream(results, conditions.seconds, progress)
        peak_memory_mb = _peak_memory_mb()  # before the single frames, for which a CPU loads the model again
        serial = time_serial(detector, run.frames, progress)
        engine_fps = time_engine(detector, frame, conditions.seconds, progress)
        data = conditions.data
        accuracy = evaluate(detector, load_dataset(data, conditions.split), progress).to_json() if data else None
    info, tile = detector.engine.info, detector.tile
    shape = info.shape if source.is_folder else detector.input_shape(*tile_shapes([frame.shape], tile))
    model = detector.card, case.file.stat().st_size / 1e6
    return Measurement(*model, info, tile, frame.shape, shape, sustained, serial, engine_fps, peak_memory_mb, accuracy)


def _endless(run: DetectionRun) -> Generator[Result, None, None]:
    yield from run.results()
    raise run.failure or SourceError(f"{run.source.name} has stopped giving frames. Check it.")


def _peak_memory_mb() -> Optional[float]:
    """getrusage would count the parent's memory too, from before this process began."""
    peak = re.search(r"VmHWM:\s*(\d+) kB", read_text(Path("/proc/self/status")))
    return int(peak.group(1)) / 1024 if peak else None
