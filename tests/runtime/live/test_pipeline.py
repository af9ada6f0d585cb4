import math
import queue
import time
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from fruitjet.core.detections import Detections
from fruitjet.runtime.frames import Frame, Result, StageTimes
from fruitjet.runtime.live import channel as channel_module
from fruitjet.runtime.live import pipeline as pipeline_module
from fruitjet.runtime.live.pacing import Pacer
from fruitjet.runtime.live.pipeline import Pipeline
from fruitjet.runtime.sources import Source, feed
from tests.support.blobs import picture
from tests.support.cameras import wait_for

TIMES = StageTimes(2, 100, 1)


def engine(backend, lanes):
    return SimpleNamespace(lanes=lanes, depth=lanes + 1, info=SimpleNamespace(on_gpu=backend != "cpu"))


class HeldDetector:
    """Finishes a frame only when the test says so."""

    tile = None

    def __init__(self, lanes):
        self.engine = engine("cpu", lanes)
        self.submitted = queue.Queue()

    def submit(self, frame):
        future = Future()
        self.submitted.put((frame, future))
        return future

    def next(self):
        frame, future = self.submitted.get(timeout=30)
        return frame, lambda: future.set_result(Result(frame, Detections.empty(), ("red",), TIMES))


class HandCamera(Source):
    kind, frames = "camera", None

    def __init__(self, name):
        self.name = name
        self._frames = queue.Queue()

    def show(self, *numbers):
        for number in numbers:
            self._frames.put(Frame(picture(64, 64), self.name, number))
        self._frames.join()

    def live(self, stop):
        while not stop.wait(0.002):
            if not self._frames.empty():
                yield self._frames.get()
                self._frames.task_done()


@pytest.fixture
def run():
    pipelines = []

    def start(*cameras, lanes=1):
        pipeline, detector, published = Pipeline(cameras, [None] * len(cameras)), HeldDetector(lanes), []
        pipelines.append(pipeline)
        pipeline.listeners.append(lambda index, result: published.append(result.frame.number))
        pipeline.start()
        pipeline.use(detector, TIMES)
        return pipeline, detector, published

    yield start
    for pipeline in pipelines:
        pipeline.close()


def test_a_busy_engine_next_gets_the_newest_frame_and_the_rest_count_as_dropped(run):
    camera = HandCamera("a")
    pipeline, detector, _ = run(camera)
    camera.show(0)
    _, finish = detector.next()
    camera.show(1, 2, 3)
    finish()
    assert detector.next()[0].number == 3
    assert pipeline.channels[0].feed.status().dropped == 2


def test_a_result_from_before_an_outage_is_not_fresh_when_the_camera_returns(run, monkeypatch):
    camera = HandCamera("a")
    pipeline, detector, published = run(camera)
    (channel,) = pipeline.channels
    camera.show(0)
    detector.next()[1]()
    wait_for(lambda: published == [0])
    with monkeypatch.context() as patch:
        patch.setattr(feed.Feed, "patience_s", 0)
        wait_for(channel.problem)
    camera.show(1)
    assert channel.problem() == "Waiting for a result."
    detector.next()[1]()
    wait_for(lambda: published == [0, 1])
    assert channel.problem() is None


def test_a_slow_source_stays_fresh_and_has_a_rate_between_its_frames(run, monkeypatch):
    camera, now = HandCamera("a"), [time.monotonic()]
    camera.fps = 0.2
    monkeypatch.setattr(channel_module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    pipeline, detector, published = run(camera)
    for number in range(2):
        camera.show(number)
        detector.next()[1]()
        wait_for(lambda number=number: number in published)
        now[0] += 5
    assert (pipeline.channels[0].problem(), pipeline.channels[0].fps()) == (None, pytest.approx(0.2))


def test_results_keep_their_order_when_a_later_frame_finishes_first(run):
    camera = HandCamera("a")
    _, detector, published = run(camera, lanes=2)
    camera.show(0)
    _, finish_first = detector.next()
    camera.show(1)
    detector.next()[1]()
    camera.show(2)
    detector.next()
    assert published == []
    finish_first()
    wait_for(lambda: published == [0, 1])


def test_cameras_take_turns(run):
    cameras = [HandCamera(name) for name in "abc"]
    _, detector, _ = run(*cameras)
    cameras[0].show(0)
    turns = ""
    for number in range(1, 8):
        frame, finish = detector.next()
        turns += frame.source
        for camera in cameras:
            camera.show(number)
        finish()
    assert turns == "abcabca"


@pytest.mark.parametrize(("tile", "is_hung"), [(None, True), (64, False)])
def test_the_engine_is_given_time_for_all_the_tiles_of_a_large_upload(run, monkeypatch, tile, is_hung):
    camera = HandCamera("a")
    pipeline, detector, _ = run(camera)
    detector.tile = tile
    with ThreadPoolExecutor(1) as client:
        client.submit(pipeline.detect, Frame(picture(1000, 1000)))  # 400 tiles of 0.1 s
        _, finish = detector.next()
        camera.show(0)
        detector.next()
        with monkeypatch.context() as patch:
            patch.setattr(pipeline_module, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 15))
            fault = pipeline.fault()
        finish()
    assert bool(fault) == is_hung


def test_an_engine_error_is_a_fault(run):
    camera = HandCamera("a")
    pipeline, detector, _ = run(camera)
    camera.show(0)
    assert pipeline.fault() is None
    detector.submitted.get(timeout=30)[1].set_exception(RuntimeError("device lost"))
    assert "device lost" in wait_for(pipeline.fault)


def test_tiles_fill_a_cpu_with_one_frame_and_a_gpu_gets_the_next_during_the_last_tile():
    cpu, gpu = Pacer(engine("cpu", 4)), Pacer(engine("tensorrt", 1))
    cpu.inferences = gpu.inferences = 5
    gpu.began(10.0, TIMES)
    assert cpu.delay(running=1, now=10.0) == math.inf
    assert 0.4 < gpu.delay(running=1, now=10.0) < 0.5


def test_a_gpu_gets_its_next_frame_shortly_before_it_is_free():
    pacer = Pacer(engine("tensorrt", 1))
    pacer.began(10.0, TIMES)
    assert pacer.delay(running=0, now=10.0) == 0
    assert 0.05 < pacer.delay(running=1, now=10.0) < 0.098
    assert pacer.delay(running=1, now=10.098) == 0
    assert pacer.delay(running=2, now=10.098) == math.inf
