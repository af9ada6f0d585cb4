"""The benchmark's arithmetic, on made-up times and readings."""

import itertools
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fruitjet.core.letterbox import Letterbox, Shape
from fruitjet.core.progress import no_progress
from fruitjet.engines.base import EngineInfo
from fruitjet.evaluation.bench import timing
from fruitjet.evaluation.bench.results import Benchmark, Case, Measurement, Outcome
from fruitjet.evaluation.bench.sensors import Moment
from fruitjet.evaluation.bench.timing import Percentiles, Serial, Sustained
from fruitjet.evaluation.report.speed import render_benchmark
from fruitjet.runtime.frames import StageTimes
from fruitjet.runtime.telemetry import Readings
from fruitjet.runtime.telemetry.machine import identify
from tests.evaluation.test_report import MARKUP, QUIET

LATENCY = Percentiles(50, 60, 70)
STEADY = [number / 20 for number in range(1, 161)]  # 20 FPS for 8 s
BUSY = Readings(gpu_load_percent=99, gpu_clock_mhz=921, gpu_max_clock_mhz=921, gpu_temperature_c=60, power_watts=8)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(monotonic=lambda: clock.now, perf_counter=lambda: clock.now))
    return clock


def outcome(readings, finishes=STEADY, model="model"):
    engine = EngineInfo("tensorrt", "Tegra", "fp16", Shape(384, 640))
    times = Sustained(0, finishes, LATENCY), Serial(StageTimes(5, 40, 5), LATENCY)
    measured = Measurement(engine, Shape(720, 1280), engine.shape, *times, 25, 300, None)
    moments = [Moment(second, each) for second, each in enumerate(readings, 1)]
    return Outcome(Case(model, Path()), measured, Readings(memory_used_mb=1000), moments)


def test_a_slow_start_is_left_out_of_the_stream(clock):
    def results():
        for seconds in itertools.chain([3, 1, 1], itertools.repeat(1 / 16)):
            clock.now += seconds
            yield SimpleNamespace(frame=SimpleNamespace(captured=clock.now - 0.125))

    sustained = timing.time_stream(results(), 10, no_progress)
    assert (sustained.fps, sustained.seconds, sustained.latency_ms) == (16, 10, (125, 125, 125))


def test_single_frames_give_the_papers_figure_and_percentiles(clock):
    def detect_frame(milliseconds):
        clock.now += milliseconds / 1e3
        return SimpleNamespace(times=StageTimes(2, milliseconds, 7.5))

    frames = iter([900] * 5 + list(range(1, 101)))
    serial = timing.time_serial(SimpleNamespace(detect_frame=detect_frame), frames, no_progress)
    assert serial.fps == pytest.approx(1000 / (2 + 50.5 + 7.5))
    assert serial.latency_ms == pytest.approx((50.5, 95.05, 99.01))


def test_the_bare_engine_gets_a_picture_that_needs_no_resizing(clock):
    shapes = []

    def submit(image, finish):
        clock.now += 1 / 32
        shapes.append(image.shape[:2])
        future = Future()
        future.set_result(finish(SimpleNamespace(letterbox=Letterbox.fit(Shape(720, 1280), Shape(384, 640)))))
        return future

    engine = SimpleNamespace(submit=submit, depth=2)
    assert timing.time_engine(engine, np.zeros((720, 1280, 3), np.uint8), 8, no_progress) == 32
    assert set(shapes[1:]) == {(360, 640)}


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


def test_the_page_in_a_browser(program, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    gap = [BUSY, Readings(), replace(BUSY, gpu_load_percent=50)]
    outcomes = [outcome([BUSY] * 3, model=MARKUP), outcome(gap)]
    benchmark = Benchmark(identify(), MARKUP, outcomes, [(Case(MARKUP, Path()), MARKUP)], [])
    (tmp_path / "bench.html").write_text(render_benchmark(benchmark), encoding="utf-8")
    with playwright.sync_playwright() as driver, driver.chromium.launch(
        executable_path=program("chromium"), args=QUIET
    ) as browser:
        page = browser.new_page(viewport={"width": 360, "height": 800})
        page.goto((tmp_path / "bench.html").as_uri())
        assert page.locator("img").count() == 0
        assert page.locator("tr", has_text="Joules").locator("td").all_inner_texts() == ["0.400", "0.400"]
        assert page.locator("#gpu_load_percent li").first.inner_text() == f"{MARKUP} FP16 384x640 mean 99"
        strokes = page.locator("#gpu_load_percent polyline").all()
        assert [stroke.get_attribute("points").split()[-1] for stroke in strokes[1:]] == ["146.7,3.0", "440.0,150.0"]
        assert page.get_by_text("No readings, and so no chart: CPU load.").is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
