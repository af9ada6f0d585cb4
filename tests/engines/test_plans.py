"""Building in a child process, the cache, and falling back to a slower precision."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from fruitjet.core.card import ModelCard, read_card
from fruitjet.core.errors import EngineError, ModelError
from fruitjet.core.files import cache_dir
from fruitjet.runtime import Detector
from tests.support.blobs import picture, write_blob_model
from tests.support.gpu import stand_in
from tests.support.quantized import write_quantized_blob_model


def start(model, **options):
    """Opens an engine, proves that it works, and returns its info."""
    with Detector(model, backend="tensorrt", **options) as detector:
        assert detector.detect(picture(64, 64, green=(0, 0, 64, 64))).class_ids.tolist() == [1]
        return detector.engine.info


def cached(pattern):
    return sorted((cache_dir() / "engines").glob(pattern))


def built(gpu):
    return [event["precision"] for event in gpu.events("build")]


def test_the_first_start_builds_in_a_child_and_the_second_does_not(nano, small_model):
    stages = set()

    def progress(stage, done, total):
        stages.add(stage)
        assert psutil.Process().pid not in [event["pid"] for event in nano.events("context")]

    for _ in range(2):
        assert start(small_model, frames=[(720, 1280)], progress=progress).shape == (64, 96)
    assert built(nano) == ["fp16"]
    assert stages == {"Building and checking the FP16 engine for 64x96 (minutes, once)"}
    sidecar = json.loads(cached("*.json")[0].read_text())
    assert ModelCard.from_json(sidecar["card"]) == read_card(small_model)
    assert sidecar["check"]["mean_box"] == 0


def test_another_model_shape_precision_tensorrt_or_gpu_has_its_own_entry(tmp_path, monkeypatch, small_model):
    def no_build(entry, request):
        paths.add(entry.plan_path)
        raise EngineError("stop here")

    paths = set()
    other = write_blob_model(tmp_path / "other.onnx", names="abc", size=96)
    with stand_in(tmp_path) as gpu:
        import tensorrt

        from fruitjet.engines.tensorrt import plans

        monkeypatch.setattr(plans, "_build", no_build)

        def count(model=small_model, **options):
            with pytest.raises(EngineError, match="stop here"):
                Detector(model, backend="tensorrt", **options)
            return len(paths)

        assert [count(), count(shutil.copy(small_model, tmp_path / "renamed.onnx"))] == [1, 1]
        assert [count(other), count(size=64), count(precision="fp32")] == [2, 3, 4]
        gpu.set(name="NVIDIA Tegra X2")
        assert count() == 5
        monkeypatch.setattr(tensorrt, "__version__", "8.2.5")
        assert count() == 6


def test_a_damaged_or_foreign_entry_is_never_trusted(ready_nano, small_model):
    with Detector(small_model, backend="tensorrt") as detector:
        entry = detector.engine.entry
    plan, sidecar = entry.plan_path.read_bytes(), entry.sidecar_path.read_bytes()
    damages = [(entry.plan_path, content) for content in (b"", plan[:-1], plan[:99] + b"\x55" + plan[100:], None)]
    foreign = (sidecar.replace(b"8.2.1.9", b"8.0.1.6"), sidecar.replace(b'"build": ', b'"build": 9'))
    damages += [(entry.sidecar_path, content) for content in (b"", b"[]", b"{}", b"\xff", sidecar[:99], *foreign, None)]
    for path, content in damages:
        assert entry.verdict().failure is None
        path.unlink() if content is None else path.write_bytes(content)
        assert entry.verdict() is None
        entry.plan_path.write_bytes(plan)
        entry.sidecar_path.write_bytes(sidecar)


def test_a_corrupt_plan_is_rebuilt(ready_nano, small_model):
    cached("*.engine")[0].write_bytes(b"half a plan")
    assert start(small_model).precision == "fp16"
    assert [event["timed_before"] for event in ready_nano.events("build")] == [1]


def test_a_plan_that_tensorrt_will_not_load_is_rebuilt(ready_nano, small_model, caplog):
    ready_nano.set(driver="upgraded")
    assert start(small_model).fallbacks == ()
    assert built(ready_nano) == ["fp16"]
    assert "Version tag does not match" in caplog.text


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"outputs": {"fp16": "nan"}}, "failed its check: its outputs hold NaN"),
        ({"build": {"fp16": "refused"}}, "Could not find any implementation"),
    ],
)
@pytest.mark.usefixtures("nano_with_fp32")
def test_fp16_falls_back_to_fp32_says_why_and_remembers(nano, small_model, fault, reason):
    nano.set(**fault)
    first = start(small_model)
    nano.forget()
    assert start(small_model) == first
    assert not built(nano)
    assert first.precision == "fp32"
    assert first.fallbacks[0].startswith("Running in FP32, not FP16: ")
    assert reason in first.fallbacks[0]
    assert ["fp32" in path.name for path in cached("*.engine")] == [True]


def test_a_crash_as_the_libraries_unload_does_not_lose_the_build(nano, small_model):
    nano.set(build={"fp16": "crashes at exit"})
    assert start(small_model).fallbacks == ()


def test_closing_one_engine_leaves_the_context_to_the_others(ready_nano, small_model):
    start(small_model)
    assert ready_nano.events("context")
    assert not ready_nano.events("detach")


def test_an_engine_that_fails_every_check_is_never_served(nano, small_model):
    nano.set(outputs={"fp16": "shifted", "fp32": "zeroed"})
    with pytest.raises(EngineError, match=r"FP16: The engine failed its check.*FP32: The engine failed its check"):
        start(small_model)
    assert not cached("*.engine")
    nano.set(outputs={})
    assert start(small_model).precision == "fp32"


def test_nothing_is_built_where_that_is_forbidden(nano, small_model):
    with pytest.raises(EngineError, match="has not been built"):
        start(small_model, may_build=False)
    assert not built(nano)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"build": {"fp16": "no memory"}}, "lack of memory"),
        ({"build": {"fp16": "crashes"}}, "died of SIGUSR1"),
        ({"build": {"fp16": "gpu error"}}, "Could not find any implementation"),
        ({"outputs": {"fp16": "random"}}, "A second run gave other outputs"),
    ],
)
def test_a_failure_that_may_pass_is_not_remembered(nano_with_fp32, small_model, fault, reason):
    nano_with_fp32.set(**fault)
    assert reason in start(small_model).fallbacks[0]
    assert start(small_model, may_build=False).fallbacks == ("Running in FP32, not FP16: It has not been built.",)
    assert not cached("*fp16*.json")


@pytest.mark.parametrize("fault", ["killed", "killed writing"])
def test_a_killed_build_leaves_nothing_and_explains_memory(nano, small_model, fault):
    nano.set(build={"fp16": fault})
    with pytest.raises(EngineError, match=r"killed.*memory.*add swap"):
        start(small_model)
    assert {path.suffix for path in cached("*")} <= {".lock", ".log", ".timing"}
    assert built(nano) == ["fp16"]


def test_two_starts_at_once_build_once(nano, small_model):
    def progress(stage, done, total):
        if stage.startswith("Waiting"):
            nano.set(build={})

    nano.set(build={"fp16": "hangs"})
    with ThreadPoolExecutor(2) as pool:
        infos = list(pool.map(lambda _: start(small_model, progress=progress), range(2)))
    assert infos[0] == infos[1]
    assert built(nano) == ["fp16"]


def test_the_build_leaves_ctrl_c_to_its_parent(nano, small_model):
    def progress(*stage):
        if nano.events("build") and not interrupted:
            interrupted.append(psutil.Process(nano.events("build")[0]["pid"]).send_signal(signal.SIGINT))
            nano.set(build={})

    interrupted = []
    nano.set(build={"fp16": "hangs"})
    assert start(small_model, progress=progress).fallbacks == ()
    assert interrupted


def test_a_cache_that_cannot_be_written_is_named(nano, small_model):
    cache_dir().write_text("in the way")
    with pytest.raises(EngineError, match=r"Cannot build in .*engines: Not a directory"):
        start(small_model)


def test_a_model_replaced_while_it_waits_is_not_cached_under_the_old_hash(nano, small_model):
    from fruitjet.core.letterbox import Shape
    from fruitjet.engines.tensorrt.cache import Entry, Key
    from fruitjet.engines.tensorrt.child import fill

    entry = Entry(Key("another hash", Shape(96, 96), "fp16", "8.2", "Nano"))
    with pytest.raises(EngineError, match="changed during the build"):
        fill(entry, small_model, read_card(small_model), None)


def test_an_int8_file_runs_in_int8_on_an_orin(tmp_path):
    with stand_in(tmp_path, "10") as gpu:
        info = start(write_quantized_blob_model(tmp_path / "int8.onnx"))
        assert (info.precision, info.fallbacks) == ("int8", ())
        assert gpu.events("build")[0]["flags"] == ["FP16", "INT8", "PREFER_PRECISION_CONSTRAINTS"]


def test_an_int8_file_runs_unrounded_in_fp16_on_a_nano(nano, tmp_path):
    model = write_quantized_blob_model(tmp_path / "int8.onnx")
    assert start(model).fallbacks == ("Running in FP16, not INT8: NVIDIA Tegra X1 has no fast INT8.",)
    assert start(model, precision="fp16").fallbacks == ()
    assert built(nano) == ["fp16"]


@pytest.mark.parametrize(("precision", "reason"), [("int8", "fruitjet quantize"), ("bf16", "one of int8, fp16, fp32")])
def test_a_precision_that_the_file_cannot_give_is_refused(nano, small_model, precision, reason):
    with pytest.raises(ModelError, match=reason):
        Detector(small_model, precision=precision)
