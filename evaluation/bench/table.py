"""The benchmark's table, with a row for each figure and a column for each case."""

from typing import Any, Callable, List, NamedTuple, Optional, Sequence

from fruitjet.core.table import MISSING, Table
from fruitjet.evaluation.bench.results import CaseFigures, input_of


class Row(NamedTuple):
    title: str
    place: str  # of its figure in a case's JSON
    decimals: int
    best: Optional[Callable[..., float]] = None  # min or max; None where neither is better
    unit: float = 1

    def text(self, case: CaseFigures) -> str:
        value: Any = case
        for key in self.place.split("."):
            value = value[key]
        if isinstance(value, bool):
            return "YES" if value else "no"
        return MISSING if value is None else f"{value / self.unit:.{self.decimals}f}"


FPS = Row("End-to-end FPS", "fps", 1, max)
GPU_LOAD = Row("GPU load, %", "gpu_load_percent", 0)
GPU_CLOCK = Row("GPU clock, MHz", "gpu_clock_mhz", 0)
GPU_TEMPERATURE = Row("GPU peak temperature, \u00b0C", "gpu_temperature_c", 0, min)
CPU_LOAD = Row("CPU load, %", "cpu_load_percent", 0)
POWER = Row("Power, W", "power_watts", 2, min)
_TILE = Row("Tile, pixels", "tile", 0)
_ROWS = (
    Row("Parameters, M", "parameters", 3, min, unit=1e6),
    Row("GFLOPs at 640x640", "gflops", 2, min),
    Row("File size, MB", "file_mb", 2, min),
    FPS,
    Row("Serial FPS", "serial_fps", 1, max),
    Row("Bare engine FPS", "engine_fps", 1, max),
    Row("Preprocess, ms", "preprocess_ms", 2, min),
    Row("Inference, ms", "inference_ms", 2, min),
    Row("Postprocess, ms", "postprocess_ms", 2, min),
    *(Row(f"Latency {name}, ms", f"latency_ms.{name}", 1, min) for name in ("p50", "p95", "p99")),
    GPU_LOAD,
    GPU_CLOCK,
    GPU_TEMPERATURE,
    CPU_LOAD,
    POWER,
    Row("Joules per frame", "joules_per_frame", 3, min),
    Row("Peak process memory, MB", "peak_memory_mb", 0, min),
    Row("Added device memory, MB", "added_memory_mb", 0, min),
    Row("Throttled", "throttled", 0),
)
_ACCURACY_ROWS = (
    Row("mAP50", "accuracy.map50", 3, max),
    Row("mAP50-95", "accuracy.map50_95", 3, max),
    Row("F1", "accuracy.f1", 3, max),
    Row("Count MAE", "accuracy.count_mae", 2, min),
)


def benchmark_table(cases: Sequence[CaseFigures]) -> Table:
    rows = [["Precision", *(case["precision"].upper() for case in cases)]]
    rows.append(["Input", *(input_of(case) or "varies" for case in cases)])
    best = set()
    for row in _figure_rows(cases):
        cells = [row.text(case) for case in cases]
        best |= {(len(rows), column + 1) for column in _best_columns(cells, row)}
        rows.append([row.title, *cells])
    if any(_unknown_classes(case) for case in cases):
        rows.append(["Labelled classes not in the model", *(str(len(_unknown_classes(case))) for case in cases)])
    return Table(["Model", *(case["model"] for case in cases)], rows, best=best)


def _figure_rows(cases: Sequence[CaseFigures]) -> List[Row]:
    rows = [_TILE, *_ROWS] if any(case["tile"] for case in cases) else list(_ROWS)
    if cases[0]["accuracy"]:
        # A class name that one model lacks scores 0 for it alone, which says nothing of which model is better.
        comparable = len({tuple(_unknown_classes(case)) for case in cases}) == 1
        rows += [row if comparable else row._replace(best=None) for row in _ACCURACY_ROWS]
    return rows


def _unknown_classes(case: CaseFigures) -> Sequence[str]:
    return case["accuracy"]["unknown_classes"] if case["accuracy"] else ()


def _best_columns(cells: Sequence[str], row: Row) -> List[int]:
    """Compares the figures as they are shown, so that equal ones are marked alike."""
    known = set(cells) - {MISSING}
    if row.best is None or len(known) < 2:
        return []
    return [column for column, cell in enumerate(cells) if cell == row.best(known, key=float)]
