import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from fruitjet.engines.onnx_runtime import open_session
from fruitjet.engines.tensorrt.rewrites import without_library_calls

INPUT = np.random.RandomState(0).randn(1, 3, 9, 16).astype(np.float32) - 3  # negative, so that padding would show


def restate(operator, table=None, **attributes):
    """One node's rewritten form, once it is seen to give the same output."""
    constants = [] if table is None else [numpy_helper.from_array(table.astype(np.float32), "table")]
    node = helper.make_node(operator, ["x", *(constant.name for constant in constants)], ["y"], **attributes)
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("x", INPUT.shape), ("y", None))
    )
    graph = helper.make_graph([node], "one node", [x], [y], constants)
    model = onnx.shape_inference.infer_shapes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    )
    rewritten = without_library_calls(model)
    onnx.checker.check_model(rewritten)
    actual, expected = (
        open_session(each.SerializeToString()).run(None, {"x": INPUT})[0] for each in (rewritten, model)
    )
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    return [node.op_type for node in rewritten.graph.node]


@pytest.mark.parametrize(("shape", "is_restated"), [((16, 4), True), ((16,), True), ((3, 16, 4), False)])
def test_a_product_with_a_table_becomes_a_convolution(shape, is_restated):
    operators = restate("MatMul", np.random.RandomState(1).randn(*shape))
    assert ("Conv" in operators, "MatMul" in operators) == (is_restated, not is_restated)


@pytest.mark.parametrize(
    ("side", "padding", "others", "count"),
    [
        (5, 2, {}, 2),
        (13, 6, {"strides": [1, 1]}, 6),
        (3, 1, {}, 1),
        (5, 1, {}, 1),
        (4, 2, {}, 1),
        (5, 2, {"strides": [2, 2]}, 1),
        (5, 2, {"dilations": [2, 2]}, 1),
    ],
)
def test_only_a_wide_pool_that_keeps_the_size_becomes_small_ones(side, padding, others, count):
    assert restate("MaxPool", kernel_shape=[side] * 2, pads=[padding] * 4, **others) == ["MaxPool"] * count
