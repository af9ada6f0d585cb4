"""FP16 written into the graph, as TensorRT 11 and TensorRT-RTX need it."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from fruitjet.core.images import list_images, read_image
from fruitjet.core.letterbox import Shape
from fruitjet.engines.check import measure, reference_outputs
from fruitjet.engines.graph import decoding_nodes, fix_shape
from fruitjet.engines.tensorrt.fp16 import with_fp16

SHAPE = Shape(384, 640)  # FP16 would round the right-hand boxes to half a pixel


@pytest.mark.parametrize("name", ["strawberry_model", "coco_model"])
def test_layers_run_in_fp16_and_decoding_in_fp32_with_the_models_values(request, shared, name):
    model = fix_shape(onnx.load(str(request.getfixturevalue(name))), SHAPE)
    mixed = with_fp16(model)
    onnx.checker.check_model(mixed, full_check=True)

    graph, decoding = onnx.shape_inference.infer_shapes(mixed).graph, decoding_nodes(model.graph)
    types = {info.name: info.type.tensor_type.elem_type for info in (*graph.value_info, *graph.output)}
    assert {types[name] for name in decoding} == {TensorProto.FLOAT}
    assert {types[node.output[0]] for node in model.graph.node if node.output[0] not in decoding} == {
        TensorProto.FLOAT16
    }

    photo = read_image(list_images(shared / "data" / "strawberries" / "images" / "val")[0])
    (actual,), (expected,) = (reference_outputs(each.SerializeToString(), [photo], SHAPE) for each in (mixed, model))
    errors = measure(actual, expected)
    assert 0 < errors.mean_box < 0.2
    assert errors.worst_score < 0.02
    assert np.isfinite(actual[0]).all()
