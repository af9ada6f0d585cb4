"""Every family goes from its checkpoint to a plan in each precision, through our builder and NVIDIA's real one."""

import sys
from functools import partial
from types import SimpleNamespace

import onnx
import pytest

from fruitjet.core.card import INPUT
from fruitjet.core.errors import EngineError
from fruitjet.core.letterbox import Shape, to_tensor
from fruitjet.core.processes import run_in_child
from fruitjet.engines.check import check, pattern, reference_outputs
from fruitjet.engines.graph import fix_shape
from fruitjet.engines.onnx_runtime import open_session
from fruitjet.engines.tensorrt.fp16 import with_fp16
from fruitjet.export.int8.calibration import calibrate
from fruitjet.export.int8.tensorrt_form import tensorrt_form
from fruitjet.export.tracing_torch import to_onnx
from fruitjet.networks.checkpoint import load_checkpoint
from tests.networks.peers import save
from tests.networks.test_designs import PAPERS, lively
from tests.networks.test_families import build
from tests.support.rtx import build_plans

pytestmark = pytest.mark.toolchain

SHAPE = Shape(64, 128)
FAMILIES = ["classic-v5", "yolov5", "v7-IDetect", "yolov8-ghost", "yolov10s", "yolo11", "yolo26"]


@pytest.fixture
def build_with_rtx(nvidia, monkeypatch):
    monkeypatch.syspath_prepend(nvidia(f"tensorrt-rtx-{sys.implementation.cache_tag}"))
    return lambda **graphs: run_in_child(partial(build_plans, {k: g.SerializeToString() for k, g in graphs.items()}))


def quantized(model):
    def outputs(probe, stage):
        return [open_session(probe.SerializeToString()).run(None, {INPUT: to_tensor(pattern(SHAPE), SHAPE)})]

    return tensorrt_form(model, calibrate(model, SimpleNamespace(outputs=outputs))[0])


def assert_builds(model, build_with_rtx, is_trained=False):
    floats, integers = fix_shape(model, SHAPE), fix_shape(quantized(model), SHAPE)
    sizes = build_with_rtx(fp32=floats, fp16=floats, int8=integers)
    assert len(set(sizes.values())) == 3  # a plan for each precision
    assert_fp16_keeps_values(floats, "fp16")
    if is_trained:  # random weights magnify INT8's rounding without limit
        assert_fp16_keeps_values(integers, "int8")
        assert sizes["fp32"] - sizes["fp16"] > 2**20  # the weights were halved


def assert_fp16_keeps_values(graph, precision):
    check(
        *(reference_outputs(each.SerializeToString(), [pattern(SHAPE)], SHAPE) for each in (with_fp16(graph), graph)),
        precision,
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_families(family, build_with_rtx, tmp_path):
    assert_builds(to_onnx(load_checkpoint(save(build(family), tmp_path)).network, 32), build_with_rtx)


@pytest.mark.parametrize("spec", PAPERS)
def test_papers(spec, build_with_rtx):
    assert_builds(to_onnx(lively(spec), 32), build_with_rtx)


@pytest.mark.parametrize("name", ["strawberry_model", "coco_model"])
def test_trained_checkpoints(request, name, build_with_rtx):
    assert_builds(onnx.load(str(request.getfixturevalue(name))), build_with_rtx, is_trained=True)


def test_a_graph_that_nvidias_parser_refuses_is_reported(build_with_rtx, small_model):
    model = fix_shape(onnx.load(str(small_model)), SHAPE)
    model.graph.node[-1].op_type = "Unheard"
    with pytest.raises(EngineError, match=r"TensorRT-RTX [\d.]+ cannot read the model"):
        build_with_rtx(fp32=model)
