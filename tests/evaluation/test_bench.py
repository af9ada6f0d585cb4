"""The benchmark's arithmetic, on made-up times and readings."""

import itertools
import json
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

from fruitjet.core.card import ModelCard
from fruitjet.core.letterbox import Shape
from fruitjet.core.progress import no_progress
from fruitjet.engines.base import EngineInfo
from fruitjet.evaluation.bench import timing
from fruitjet.evaluation.bench.results import Benchmark, Case, Measurement, Outcome
from fruitjet.evaluation.bench.sensors import Moment
from fruitjet.evaluation.bench.table import benchmark_table
from fruitjet.evaluation.bench.timing import Percentiles, Serial, Sustained
from fruitjet.evaluation.report.speed import benchmark_charts, render_benchmark
from fruitjet.runtime.frames import Frame, StageTimes
from fruitjet.runtime.telemetry import Readings
from fruitjet.runtime.telemetry.machine import identify
from tests.evaluation.pages import LONG_NAME, MARKUP, SVG, opened, overflowing, printed

CARD = ModelCard(("ripe",), 32, 640, "a test", parameters=3_011_000, gflops=8.1)
LATENCY = Percentiles(50, 60, 70)
STEADY = [number / 20 for number in range(1, 161)]  # 20 FPS for 8 s
BUSY = Readings(gpu_load_percent=99, gpu_clock_mhz=921, gpu_max_clock_mhz=921, gpu_temperature_c=60, power_watts=8)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(monotonic=lambda: clock.now, perf_counter=lambda: clock.now))
    return clock


def outcome(readings, finishes=STEADY, model="model", accuracy=None):
    engine = EngineInfo("tensorrt", "Tegra", "fp16", Shape(384, 640))
    times = Sustained(0, finishes, LATENCY), Serial(StageTimes(5, 40, 5), LATENCY, 100)
    measured = Measurement(CARD, 6.5, engine, None, Shape(720, 1280), engine.shape, *times, 25, 300, accuracy)
    moments = [Moment(second, each) for second, each in enumerate(readings, 1)]
    return Outcome(Case(model, Path()), measured, Readings(memory_used_mb=1000), moments)


def test_a_slow_start_is_left_out_of_the_stream(clock):
    def results():
        for seconds in itertools.chain([3, 1, 1], itertools.repeat(1 / 16)):
            clock.now += seconds
            yield SimpleNamespace(frame=SimpleNamespace(captured=clock.now - 0.125))

    sustained = timing.time_stream(results(), 10, no_progress)
    assert (sustained.fps, sustained.seconds, sustained.latency_ms) == (16, 10, (125, 125, 125))


@pytest.mark.parametrize(("tile", "warm", "timed"), [(None, 5, 100), (640, 1, 20)])
def test_single_frames_give_the_papers_figure_and_percentiles(clock, tile, warm, timed):
    def detect_frame(frame):
        clock.now += frame.milliseconds / 1e3
        return SimpleNamespace(times=StageTimes(2, frame.milliseconds, 7.5))

    frames = (SimpleNamespace(shape=Shape(720, 1280), milliseconds=each) for each in [900] * warm + [*range(1, 101)])
    serial = timing.time_serial(SimpleNamespace(detect_frame=detect_frame, tile=tile), frames, no_progress)
    assert serial.fps == pytest.approx(1000 / ((1 + timed) / 2 + (0 if tile else 2 + 7.5)))
    assert serial.latency_ms == pytest.approx([1 + share * (timed - 1) for share in (0.5, 0.95, 0.99)])


@pytest.mark.parametrize(("tile", "picture", "inferences"), [(None, (360, 640), 1), (640, (384, 384), 7)])
def test_the_bare_engine_gets_a_picture_that_needs_no_resizing(clock, tile, picture, inferences):
    shapes = set()

    def submit(image, threshold, finish):
        clock.now += 1 / 32
        shapes.add(image.shape[:2])
        future = Future()
        future.set_result(None)
        return future

    engine = SimpleNamespace(submit_candidates=submit, depth=2)
    detector = SimpleNamespace(engine=engine, tile=tile, input_shape=lambda frame: Shape(384, 640))
    fps = timing.time_engine(detector, Frame(np.zeros((720, 1280, 3), np.uint8)), 8, no_progress)
    assert (fps, shapes) == (pytest.approx(32 / inferences), {picture})


def test_readings_are_summed_up():
    case = outcome([replace(BUSY, power_watts=6, memory_used_mb=1700), Readings(), BUSY]).to_json()
    assert (case["fps"], case["serial_fps"], case["power_watts"], case["joules_per_frame"]) == (20, 20, 7, 0.35)
    assert (case["added_memory_mb"], case["throttled"], case["notes"]) == (700, False, [])
    assert [moment["fps"] for moment in case["timeline"]] == [20, 20, 20]


def test_what_cannot_be_read_is_null():
    case = outcome([Readings()] * 3).to_json()
    names = ("gpu_load_percent", "gpu_clock_mhz", "power_watts", "joules_per_frame", "added_memory_mb", "throttled")
    assert [case[name] for name in names] == [None] * 6


@pytest.mark.parametrize(
    ("late", "sign"),
    [
        ({"gpu_temperature_c": 97, "gpu_clock_mhz": 460}, "Throttled. The GPU is at 97"),
        ({"gpu_clock_mhz": 460}, "Throttled. The GPU is busy, yet runs at 460 of 921 MHz"),
        ({"gpu_clock_mhz": 460, "gpu_load_percent": 70}, None),  # resting behind a slow camera
    ],
)
def test_throttling_late_in_a_run_is_flagged(late, sign):
    case = outcome([BUSY] * 6 + [replace(BUSY, **late)] * 2).to_json()
    assert case["throttled"] is bool(sign)
    assert [note[: len(sign)] for note in case["notes"]] == ([sign] if sign else [])


def test_a_falling_rate_is_noted_with_no_sensor():
    finishes = STEADY[:80] + [4 + number / 10 for number in range(1, 41)]
    assert outcome([], finishes).notes()[0].startswith("The rate fell from 20.0 to 10.0 FPS")


def benchmark_of(*outcomes, failures=()):
    cases = [each.to_json() for each in outcomes]
    return Benchmark(identify(), "MAXN", "2026-05-04T13:02:01+02:00", MARKUP, "berries", [], cases, failures)


def scored(map50, unknown=()):
    notes = ["Some labels were odd.", *(f"The model lacks {name}." for name in unknown)]
    figures = dict.fromkeys(("map50", "map50_95", "f1", "count_mae"), map50)
    return {**figures, "photos": 90, "split": "val", "unknown_classes": unknown, "notes": notes}


def best_cells(table):
    return {table.rows[row][0]: table.header[column] for row, column in table.best}


def test_the_best_value_of_each_row_is_marked():
    slow = outcome([BUSY], STEADY[1::2], "slow", scored(0.6))
    fast = outcome([replace(BUSY, power_watts=9)], STEADY, "fast", scored(0.5))
    table = benchmark_table(benchmark_of(slow, fast).cases)
    assert best_cells(table) == {
        **dict.fromkeys(("End-to-end FPS", "Joules per frame", "Count MAE"), "fast"),
        **dict.fromkeys(("Power, W", "mAP50", "mAP50-95", "F1"), "slow"),
    }
    assert table.rows[2:5] == [
        ["Parameters, M", "3.011", "3.011"],
        ["GFLOPs at 640x640", "8.10", "8.10"],
        ["File size, MB", "6.50", "6.50"],
    ]


def test_a_mismatched_class_name_is_shown_and_decides_no_comparison():
    benchmark = benchmark_of(outcome([], accuracy=scored(0.5)), outcome([], model="b", accuracy=scored(0.4, ["ripe"])))
    assert benchmark.notes() == ["Some labels were odd.", "b FP16 384x640: The model lacks ripe."]
    assert "berries, 90 photos of the val split.\nMeasured on 2026-05-04 at 13:02." in benchmark.setting()
    table = benchmark_table(benchmark.cases)
    assert (table.rows[-1], best_cells(table)) == (["Labelled classes not in the model", "0", "1"], {})


def test_a_benchmark_crosses_json_unchanged():
    benchmark = benchmark_of(
        outcome([BUSY], accuracy=scored(0.5)), failures=[Case("b", Path(), "int8", (32, 64)).failure("No.")]
    )
    assert render_benchmark(Benchmark.from_json(json.loads(json.dumps(benchmark.to_json())))) == render_benchmark(
        benchmark
    )


def test_a_short_uneven_run_is_drawn_with_the_table_s_frame_rate():
    benchmark = benchmark_of(outcome([], [*STEADY[:10], *(0.5 + number / 100 for number in range(1, 31))]))
    assert np.mean(benchmark.cases[0]["fps_spans"]) == pytest.approx(50)
    (chart,) = map(ElementTree.fromstring, benchmark_charts(benchmark).values())
    assert "mean 50.0" in chart.itertext()
    assert len(next(chart.iter(f"{SVG}polyline")).get("points").split()) == 5


def test_six_cases_with_long_names_keep_every_figure_on_a_phone_and_on_paper(program, tmp_path):
    gap = [BUSY, Readings(), replace(BUSY, gpu_load_percent=50)]
    names = [MARKUP, *(f"{number}{LONG_NAME}" for number in range(5))]
    outcomes = [
        outcome(gap, [each / (47.7 + number) for each in range(1, 161)], name) for number, name in enumerate(names)
    ]
    with opened(render_benchmark(benchmark_of(*outcomes)), program, tmp_path) as page:
        assert page.locator("img").count() == 0
        assert page.locator("#gpu-load .legend").first.text_content() == f"{MARKUP} FP16 384x640mean 74"
        assert page.locator("#gpu-load polyline").count() == 12
        assert page.locator("td.best").all_inner_texts()[0] == "52.7"
        assert page.get_by_text("and so no chart: CPU load.").is_visible()
        assert overflowing(page) == []
        assert "End-to-end FPS 47.7 48.7 49.7 50.7 51.7 52.7" in printed(page, program)[0]
