"""How TensorRT is asked to build."""

import json

import onnx
import pytest

from fruitjet.core.card import read_card
from fruitjet.core.files import digest
from fruitjet.core.images import list_images, read_image
from fruitjet.core.letterbox import Shape
from fruitjet.engines.graph import decoding_nodes, fix_shape
from fruitjet.engines.tensorrt.cache import Entry, Key
from fruitjet.engines.tensorrt.rewrites import without_library_calls
from tests.support.gpu import stand_in

SHAPE = Shape(96, 160)
LIBRARIES = 0b111  # cuBLAS, cuBLASLt and cuDNN


def build(model, precision="fp16", sample=None):
    """Does the child's work in this process."""
    from fruitjet.engines.tensorrt.child import fill

    entry = Entry(Key(digest(model), SHAPE, precision, "some TensorRT", "some GPU"))
    fill(entry, model, read_card(model), sample)
    return entry


@pytest.mark.parametrize("generation", ["8.2", "8.5", "10"])
def test_flags_tactics_and_workspace(tmp_path, small_model, generation):
    with stand_in(tmp_path, generation) as gpu:
        assert [build(small_model, precision).verdict().failure for precision in ("fp16", "fp32")] == [None, None]
        half, full = gpu.events("build")
    assert (half["flags"], full["flags"]) == (["FP16", "PREFER_PRECISION_CONSTRAINTS"], [])
    assert half["tactics"] == {"8.2": 0, "8.5": 0b11000, "10": 0b11000}[generation]
    assert half["workspace"] >> 20 == (247 if generation == "8.2" else 952)
    assert (half["timed_before"], full["timed_before"]) == (0, 1)


def test_tensorrt_11_gets_its_precision_from_the_graph(tmp_path, small_model):
    with stand_in(tmp_path, "11") as gpu:
        assert [build(small_model, precision).verdict().failure for precision in ("fp16", "fp32")] == [None, None]
        assert [(event["precision"], event["flags"]) for event in gpu.events("build")] == [("fp16", []), ("fp32", [])]


def test_cudnn_and_cublas_are_the_second_try(nano, small_model):
    nano.set(build={"fp16": "needs cudnn"})
    assert build(small_model).verdict().failure is None
    assert [event["tactics"] & LIBRARIES for event in nano.events("build")] == [0, 0b101]


def test_damaged_timings_are_started_afresh(nano, small_model):
    build(small_model).timing_path(0).write_bytes(b"rubbish")
    build(small_model)
    build(small_model)
    assert [event["timed_before"] for event in nano.events("build")] == [0, 0, 1]


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ({"fast": []}, "NVIDIA Tegra X1 has no fast FP16."),
        ({"fail": ["parse"]}, "TensorRT 8.2.1.9 cannot read the model (Assertion failed)."),
    ],
)
def test_what_cannot_be_built_is_cached_with_its_reason(nano, small_model, fault, failure):
    nano.set(**fault)
    assert build(small_model).verdict().failure == failure


@pytest.mark.parametrize("name", ["strawberry_model", "coco_model"])
def test_real_models_pass_in_fp16_with_all_their_decoding_and_nothing_else_in_fp32(request, nano, shared, name):
    model = request.getfixturevalue(name)
    photo = read_image(list_images(shared / "data" / "strawberries" / "images" / "val")[0])
    entry = build(model, sample=photo)
    assert 1e-3 < json.loads(entry.sidecar_path.read_text())["check"]["mean_box"] < 0.2
    assert len(nano.events("enqueue")) == 2

    (built,) = nano.events("build")
    assert built["tactics"] == 0

    fixed = fix_shape(onnx.load(str(model)), SHAPE)
    graph, decoding = without_library_calls(fixed).graph, decoding_nodes(fixed.graph)
    learned = {node.output[0] for node in fixed.graph.node} - decoding
    nodes = [node for node in graph.node if node.output[0] not in learned and node.op_type != "MaxPool"]
    assert "Conv" in {node.op_type for node in nodes}
    floats = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    constants = floats & {name for node in nodes for name in node.input}
    assert constants
    assert set(built["in_fp32"]) == {name for node in nodes for name in node.output} | constants
