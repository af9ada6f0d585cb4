"""The benchmark's report: its charts and its page."""

from typing import Dict, List, NamedTuple, Sequence

from fruitjet.evaluation.bench import table
from fruitjet.evaluation.bench.results import Benchmark, CaseFigures, label
from fruitjet.evaluation.report.lines import COLOURS, Axis, Line, Points, line_chart
from fruitjet.evaluation.report.page import chart_html, list_items, render_page, table_html


class _Chart(NamedTuple):
    row: table.Row  # the legend repeats its figure
    title: str
    unit: str
    statistic: str = "mean"


_CHARTS = {
    "frame-rate": _Chart(table.FPS, "Frame rate", "FPS"),
    "gpu-load": _Chart(table.GPU_LOAD, "GPU load", "%"),
    "gpu-clock": _Chart(table.GPU_CLOCK, "GPU clock", "MHz"),
    "gpu-temperature": _Chart(table.GPU_TEMPERATURE, "GPU temperature", "\u00b0C", "peak"),
    "power": _Chart(table.POWER, "Power", "W"),
    "cpu-load": _Chart(table.CPU_LOAD, "CPU load", "%"),
}


def benchmark_charts(benchmark: Benchmark) -> Dict[str, str]:
    """SVG documents, by name, for the readings that could be had."""
    seconds = Axis.holding("Seconds", max(case["seconds"] for case in benchmark.cases))
    charts = {}
    for name, chart in _CHARTS.items():
        lines = _lines(benchmark.cases, chart)
        if lines:
            largest = 100 if chart.unit == "%" else max(value or 0 for line in lines for _, value in line.points)
            charts[name] = line_chart(lines, seconds, Axis.holding(f"{chart.title}, {chart.unit}", largest))
    return charts


def render_benchmark(benchmark: Benchmark) -> str:
    models = list(dict.fromkeys(case["model"] for case in benchmark.cases))
    charts = benchmark_charts(benchmark)
    sections = (
        f'<section id="{name}"><h2>{_CHARTS[name].title}</h2>{chart_html(name, charts[name])}</section>'
        for name in charts
    )
    absent = [chart.title for name, chart in _CHARTS.items() if name not in charts]
    return render_page(
        "speed.html",
        f"Speed of {' and '.join(models) if len(models) <= 2 else f'{len(models)} models'}",
        benchmark.setting(),
        notes=list_items(benchmark.notes()),
        table=table_html("benchmark", table.benchmark_table(benchmark.cases)),
        serial_frames=min(case["serial_frames"] for case in benchmark.cases),
        charts="".join(sections),
        absent=f"These have no readings, and so no chart: {', '.join(absent)}." if absent else "",
    )


def _lines(cases: Sequence[CaseFigures], chart: _Chart) -> List[Line]:
    lines = []
    for index, case in enumerate(cases):
        if case[chart.row.place] is not None:
            lap, colour = divmod(index, len(COLOURS))
            figure = f"{chart.statistic} {chart.row.text(case)}"
            lines.append(Line(label(case), figure, COLOURS[colour], _points(case, chart.row), is_dashed=lap % 2 == 1))
    return lines


def _points(case: CaseFigures, row: table.Row) -> Points:
    """The frame rate is known for the whole stream, however short; sensors are read once a second."""
    if row is table.FPS:
        span = case["seconds"] / len(case["fps_spans"])
        return [((number + 0.5) * span, fps) for number, fps in enumerate(case["fps_spans"])]
    return [(moment["seconds"], moment[row.place]) for moment in case["timeline"]]
