import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from fruitjet.core.letterbox import Shape
from fruitjet.engines.check import pattern, reference_outputs
from fruitjet.engines.editing import constants_of
from fruitjet.engines.graph import decoding_nodes, fix_shape
from tests.support.blobs import blob_graph
from tests.support.quantized import quantized_blob_graph

SHAPE = Shape(64, 96)


def assert_static_and_equal(model):
    fixed = fix_shape(model, SHAPE)
    onnx.checker.check_model(fixed)
    (images,) = fixed.graph.input
    assert [side.dim_value for side in images.type.tensor_type.shape.dim] == [1, 3, 64, 96]
    assert not {"Shape", "Range", "ConstantOfShape"} & {node.op_type for node in fixed.graph.node}
    assert {node.domain for node in fixed.graph.node} == {""}
    assert (fixed.ir_version, list(fixed.opset_import)) == (model.ir_version, list(model.opset_import))
    ours, theirs = (
        reference_outputs(graph.SerializeToString(), [pattern(SHAPE)], SHAPE)[0] for graph in (fixed, model)
    )
    for actual, expected in zip(ours, theirs):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    return fixed


def test_fixing_the_shape_folds_its_arithmetic_and_leaves_the_original():
    model = blob_graph()
    assert_static_and_equal(model)
    assert model == blob_graph()


@pytest.mark.parametrize("name", ["strawberry_model", "coco_model"])
def test_real_models_become_static(request, name):
    assert_static_and_equal(onnx.load(str(request.getfixturevalue(name))))


def test_quantized_weights_stay_floats_behind_their_pairs():
    model = quantized_blob_graph()
    fixed = assert_static_and_equal(model)
    before, after = constants_of(model.graph), constants_of(fixed.graph)

    def pairs(graph, constants):
        nodes = (node for node in graph.node if node.op_type.endswith("uantizeLinear"))
        return sorted(repr([node.op_type, *(constants.get(name, name) for name in node.input)]) for node in nodes)

    assert pairs(fixed.graph, after) == pairs(model.graph, before)
    (convolution,) = (node for node in fixed.graph.node if node.op_type == "Conv")
    assert convolution.input[:2] == ["images/dq", "constant0/dq"]
    assert after[convolution.input[2]].dtype == after["constant0"].dtype == np.float32


def test_equal_pairs_on_one_tensor_are_not_merged():
    model = quantized_blob_graph()
    graph = model.graph
    for original in list(graph.initializer)[-4:-2]:
        graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(original), f"{original.name} again"))
    grid = ["images/scale again", "images/zero again"]
    graph.node.append(helper.make_node("QuantizeLinear", ["images", *grid], ["q again"], axis=0))
    graph.node.append(helper.make_node("DequantizeLinear", ["q again", *grid], ["dq again"], axis=0))
    graph.node.append(helper.make_node("Add", ["dq again", "images/dq"], ["sum"]))
    graph.output.append(helper.make_tensor_value_info("sum", onnx.TensorProto.FLOAT, None))
    assert [node.op_type for node in fix_shape(model, SHAPE).graph.node].count("QuantizeLinear") == 3


def test_decoding_starts_after_the_last_learned_convolution():
    chain = [("Conv", "a"), ("Relu", "b"), ("Conv", "c"), ("Softmax", "d"), ("Transpose", "e"), ("Conv", "f")]
    inputs = ["images", *(output for _, output in chain)]
    nodes = [helper.make_node(operator, [source], [output]) for (operator, output), source in zip(chain, inputs)]
    nodes.append(helper.make_node("Add", ["f", "anchors"], ["boxes"]))
    graph = helper.make_graph(nodes, "head", [], [], [numpy_helper.from_array(np.zeros(1), "anchors")])
    assert decoding_nodes(graph) == {"d", "e", "f", "boxes"}
