"""Overlap, timing and failures of the running engine, which only a stand-in can show."""

import sys
import threading
import time

import numpy as np
import pytest

from fruitjet.core.errors import EngineError
from fruitjet.core.pixels import Colorimetry, Pixels
from fruitjet.runtime import Detector
from tests.support.blobs import picture
from tests.support.gpu import wait_until

IMAGE = picture(96, 96, red=(10, 20, 30, 40))


@pytest.fixture
def engine(ready_nano, small_model):
    with Detector(small_model, backend="tensorrt") as detector:
        ready_nano.forget()
        yield detector.engine


def hold(engine):
    """Keeps the collecting thread inside a `finish` until the returned event is set."""
    entered, release = threading.Event(), threading.Event()
    engine.submit(IMAGE, lambda dense: (entered.set(), release.wait(60)))
    assert entered.wait(60)
    return release


def test_the_gpu_is_given_the_next_two_frames_while_the_last_one_is_finished(engine, ready_nano):
    release = hold(engine)
    futures = [engine.submit(IMAGE, lambda dense: len(ready_nano.events("enqueue"))) for _ in range(4)]
    wait_until(lambda: len(ready_nano.events("enqueue")) == 3)
    release.set()
    launched = [future.result() for future in futures]
    assert all(done + 1 <= count <= done + 3 for done, count in enumerate(launched, 1))
    assert (engine.lanes, engine.depth) == (1, 2)


def test_a_frame_submitted_while_the_gpu_works_is_launched_at_once(engine, ready_nano, monkeypatch):
    waiting, release = threading.Event(), threading.Event()
    event = sys.modules["pycuda.driver"].Event
    synchronize = event.synchronize
    monkeypatch.setattr(event, "synchronize", lambda self: (waiting.set(), release.wait(60), synchronize(self)))
    first = engine.submit(IMAGE, lambda dense: None)
    assert waiting.wait(60)
    engine.submit(IMAGE, lambda dense: None)
    wait_until(lambda: len(ready_nano.events("enqueue")) == 2)
    assert not first.done()
    release.set()


def test_inference_time_leaves_out_the_wait_in_the_queue(engine, ready_nano):
    ready_nano.set(gpu_ms=20)
    release = hold(engine)
    futures = [engine.submit(IMAGE, lambda dense: dense.inference_ms) for _ in range(6)]
    started = time.perf_counter()
    release.set()
    times = [future.result() for future in futures]
    assert min(times) >= 20
    assert sum(times) <= (time.perf_counter() - started) * 1e3


def test_no_frame_allocates_and_outputs_are_not_pinned(engine, ready_nano):
    for height, width in [(10, 10), (1080, 1920), (3000, 4000)]:
        assert engine.run(picture(height, width), lambda dense: dense.scores.max() + 1) == 1
    assert not ready_nano.events("allocate", "context", "build")
    assert len(ready_nano.events("letterbox")) == 3


@pytest.mark.parametrize(("call", "reason"), [("execute", "Cask convolution"), ("synchronize", "illegal memory")])
def test_a_gpu_failure_resolves_every_future(engine, ready_nano, call, reason):
    release = hold(engine)
    futures = [engine.submit(IMAGE, lambda dense: None) for _ in range(6)]
    assert futures.pop().cancel()
    wait_until(lambda: len(ready_nano.events("download")) == 6)
    ready_nano.set(fail=[call])
    release.set()
    for future in futures[2 if call == "execute" else 0 :]:  # the first two were launched before the fault
        with pytest.raises(EngineError, match=reason):
            future.result(60)
    assert all(future.done() for future in futures)
    with pytest.raises(EngineError, match=reason):
        engine.run(IMAGE, lambda dense: None)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("init", "no usable GPU"),
        ("Runtime", "could not start .*error: 35"),
        ("deserialize", "lack of memory.*add swap"),
        ("create_execution_context", "CUDNN_STATUS"),
        ("mem_alloc", "out of memory.*add swap"),
        ("execute", "could not run"),
        ("synchronize", "GPU failed"),
    ],
)
def test_a_failure_to_start_is_explained_and_keeps_the_cached_engine(ready_nano, small_model, call, reason):
    ready_nano.set(fail=[call])
    with pytest.raises(EngineError, match=reason):
        Detector(small_model, backend="tensorrt")
    assert "fruitjet-gpu" not in [thread.name for thread in threading.enumerate()]
    ready_nano.set(fail=[])
    Detector(small_model, backend="tensorrt").close()
    assert not ready_nano.events("build")


def test_nv12_is_uploaded_as_it_is(engine, ready_nano):
    luma, chroma = np.full((720, 1280), 126, np.uint8), np.full((360, 640, 2), 128, np.uint8)
    luma[200:400, 400:800], chroma[100:200, 200:400] = 81, (90, 240)  # red
    found = engine.run_candidates(Pixels((luma, chroma), Colorimetry()), 0.25, lambda chosen: chosen)
    np.testing.assert_allclose(found.letterbox.restore(found.found.boxes), [[400, 200, 800, 400]], atol=1280 / 96)
    assert [event["size"] for event in ready_nano.events("upload")] == [1280 * 720 * 3 // 2]


@pytest.mark.parametrize("usual", [1, 2048])
def test_every_candidate_is_read_back_however_many_there_are(ready_nano, small_model, monkeypatch, usual):
    from fruitjet.engines.tensorrt import runner

    monkeypatch.setattr(runner, "_USUAL_CANDIDATES", usual)
    images = [picture(96, 96, red=(n, 4, n + 9, 20), green=(4, 30, 20, 40), blue=(50, 50, 90, 90)) for n in range(6)]
    with Detector(small_model, backend="tensorrt") as detector:
        ready_nano.forget()
        found = [result.detections.boxes.tolist() for result in detector.stream(images)]
    assert found == [[[n, 4, n + 9, 20], [4, 30, 20, 40], [50, 50, 90, 90]] for n in range(6)]
    assert len(ready_nano.events("download")) == (12 if usual == 1 else 6)


def test_tensorrt_10_is_replayed_from_a_cuda_graph_unless_the_capture_is_refused(ready_orin, small_model):
    for refusal in ([], ["capture"], ["instantiate"]):
        ready_orin.set(fail=refusal)
        with Detector(small_model, backend="tensorrt") as detector:
            ready_orin.forget()
            assert [detector.detect(IMAGE).boxes.tolist() for _ in range(3)] == [[[10, 20, 30, 40]]] * 3
            assert (
                len(ready_orin.events("enqueue" if refusal else "replay"))
                == len(ready_orin.events("enqueue", "replay"))
                == 3
            )
            assert ["CUDA graph" in fallback for fallback in detector.engine.info.fallbacks] == [True] * len(refusal)
        assert not sys.modules["pycuda._driver"]._graphs


def test_the_engine_check_covers_the_replay(ready_orin, small_model):
    ready_orin.set(fail=["replay"])
    with pytest.raises(EngineError, match="failed its check"):
        Detector(small_model, backend="tensorrt", precision="fp32")
