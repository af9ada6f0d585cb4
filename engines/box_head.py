"""Splits a model so that a CPU computes boxes only for the cells whose score is above the threshold.

From YOLOv8 on, each level's boxes come from a branch of convolutions that the scores do not need. Those branches are a
fifth of a small network's work, and nearly all their boxes are thrown away. The *trunk* is the model without them: it
gives the scores and the feature maps that they read. The *box head* is a second graph, which gives the same boxes from
those maps, but computes each convolution only at the cells that a wanted box depends on.
"""

import copy
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from fruitjet.core.card import INPUT, OUTPUTS
from fruitjet.core.letterbox import Shape, to_tensor
from fruitjet.engines.check import check, pattern
from fruitjet.engines.editing import GraphWriter, attribute, constants_of, ending_at
from fruitjet.engines.graph import decoding_nodes
from fruitjet.engines.onnx_runtime import open_box_head, open_session

_POINTWISE = {"Add", "Clip", "HardSigmoid", "LeakyRelu", "Mul", "Relu", "Sigmoid", "Softplus", "Tanh"}
_BOXES, _SCORES = OUTPUTS


class Split(NamedTuple):
    trunk: onnx.ModelProto
    head: onnx.ModelProto

    def joined(self, conf: float) -> onnx.ModelProto:
        """One model again, which gives the boxes of the rows above `conf`."""
        model = copy.deepcopy(self.trunk)
        GraphWriter(model.graph, "joined").node("Identity", float(conf), outputs=["conf"])
        model.graph.node.extend(self.head.graph.node)
        model.graph.initializer.extend(self.head.graph.initializer)
        del model.graph.output[:]
        model.graph.output.extend([*self.head.graph.output, self.trunk.graph.output[0]])
        return model


def split_box_head(model: onnx.ModelProto, shape: Shape) -> Optional[Split]:
    """None unless the model has such branches, and the two parts give its boxes on a trial picture of `shape`."""
    constants = constants_of(model.graph)
    branches = _box_branches(model, constants)
    if not branches or not all(_is_local(node, constants) for branch in branches for node in branch):
        return None
    maps = [branch[0].input[0] for branch in branches]
    trunk, tensor = ending_at(model, [*maps, _SCORES]), to_tensor(pattern(shape), shape)
    del trunk.graph.output[:-1]
    add = GraphWriter(trunk.graph, "trunk").node
    for level, name in enumerate(maps):  # channels last, as both back ends keep them
        add("Squeeze", add("Transpose", name, perm=[0, 2, 3, 1]), [0], outputs=[f"level{level}"])
        trunk.graph.output.add(name=f"level{level}")
    for output in trunk.graph.output:
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    scores, *features = open_session(trunk.SerializeToString()).run(None, {INPUT: tensor})
    if sum(level[..., 0].size for level in features) != scores.shape[1]:
        return None
    head = _head(model, branches, [shape.height / len(level) for level in features], constants)
    if not _gives_the_same_boxes(head, model, tensor, scores, features):
        return None
    return Split(trunk, head)


def _box_branches(model: onnx.ModelProto, constants: Dict[str, np.ndarray]) -> List[List[onnx.NodeProto]]:
    """The learned nodes that only the boxes need, with a list for each feature map that they start from."""
    shared = {name for node in ending_at(model, [_SCORES]).graph.node for name in node.output}
    passed_over = shared | decoding_nodes(model.graph) | constants.keys()
    branches: List[List[onnx.NodeProto]] = []
    branch_of: Dict[str, List[onnx.NodeProto]] = {}
    for node in ending_at(model, [_BOXES]).graph.node:
        if node.output[0] not in passed_over:
            if node.input[0] not in branch_of:
                branches.append([])
            branch_of[node.output[0]] = branch_of.get(node.input[0], branches[-1])
            branch_of[node.output[0]].append(node)
    return branches


def _is_local(node: onnx.NodeProto, constants: Dict[str, np.ndarray]) -> bool:
    """Whether a cell's value needs only the same cell of the inputs, or a square around it."""
    if node.op_type != "Conv":
        return node.op_type in _POINTWISE
    side = constants[node.input[1]].shape[-1] if node.input[1] in constants else 0
    usual = {"group": 1, "strides": [1, 1], "dilations": [1, 1], "kernel_shape": [side] * 2, "pads": [side // 2] * 4}
    return side % 2 == 1 and all(attribute(node, name, value) == value for name, value in usual.items())


def _head(
    model: onnx.ModelProto,
    branches: Sequence[Sequence[onnx.NodeProto]],
    strides: Sequence[float],
    constants: Dict[str, np.ndarray],
) -> onnx.ModelProto:
    """It takes the trunk's outputs and `conf`. The box of a row whose best score is not above `conf` is all zeros."""
    levels = [f"level{level}" for level in range(len(branches))]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        for names in ((_SCORES, *levels, "conf"), (_BOXES,))
    )
    graph = helper.make_graph([], "box head", inputs, outputs)
    add = GraphWriter(graph, "head").node
    is_wanted = add("Greater", add("ReduceMax", _SCORES, axes=[2]), "conf")
    wanted = add("Reshape", add("Cast", is_wanted, to=TensorProto.FLOAT), [-1])
    boxes, start = [], add("Identity", [0])
    for stride, level, branch in sorted(zip(strides, levels, branches)):  # the finest level has the first rows
        writer = _BranchWriter(graph, level, constants)
        end = add("Add", start, add("ReduceProd", writer.shape))
        boxes.append(writer.boxes(branch, add("Slice", wanted, start, end), stride))
        start = end
    add("Concat", *boxes, outputs=[_BOXES], axis=1)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


class _BranchWriter(GraphWriter):
    """Restates one level's branch. A feature map becomes a matrix, with a row for each cell that is computed."""

    def __init__(self, graph: onnx.GraphProto, level: str, constants: Dict[str, np.ndarray]) -> None:
        super().__init__(graph, level)
        self._level, self._constants = level, constants
        self.shape = self.node("Slice", self.node("Shape", level), [0], [2])  # height and width

    def boxes(self, branch: Sequence[onnx.NodeProto], wanted: str, stride: float) -> str:
        """`wanted` has a 1 or a 0 for each cell."""
        kernels = [self._constants[node.input[1]] for node in branch if node.op_type == "Conv"]
        cells = self._cells_to_compute(wanted, [kernel.shape[-1] for kernel in kernels])
        features = self.node("GatherND", self._level, cells[0])
        matrices = {branch[0].input[0]: features}
        for node in branch:
            if node.op_type == "Conv":
                matrix = self._convolve(node, matrices.get(node.input[0], ""), cells.pop(0), cells[0])
            else:
                inputs = [matrices.get(name) or self._constants.get(name, name) for name in node.input]
                matrix = self.node(node.op_type, *inputs)
                self.graph.node[-1].attribute.extend(node.attribute)
            matrices[node.output[0]] = matrix
        corners = self._decode(matrix, len(kernels[-1]) // 4, cells[0], stride)
        zeros = self.node("ConstantOfShape", self.node("Concat", self.shape, [4], axis=0))
        return self.node("Reshape", self.node("ScatterND", zeros, cells[0], corners), [1, -1, 4])

    def _cells_to_compute(self, wanted: str, sides: Sequence[int]) -> List[str]:
        """The row and column of each cell that is needed: of the branch's input, and then of each convolution."""
        masks = [self.node("Reshape", wanted, self.node("Concat", [1, 1], self.shape, axis=0))]
        for side in reversed(sides):
            window: Dict[str, Any] = {"kernel_shape": [side] * 2, "pads": [side // 2] * 4}
            masks.insert(0, self.node("MaxPool", masks[0], **window) if side > 1 else masks[0])
        return [self.node("Transpose", self.node("NonZero", self.node("Squeeze", mask, [0, 1]))) for mask in masks]

    def _convolve(self, node: onnx.NodeProto, matrix: str, known: str, wanted: str) -> str:
        """`matrix` has a row for each of the cells `known`, and the result has one for each of `wanted`."""
        weights, *bias = (self._constants[name] for name in node.input[1:])
        side = weights.shape[-1]
        if side > 1:
            # Each known cell's place in the matrix, counted from 1. Place 0 is a row of zeros, for the padding.
            count = self.node("Gather", self.node("Shape", known), 0)
            nowhere = self.node("Expand", 0, self.shape)
            places = self.node("ScatterND", nowhere, known, self.node("Range", 1, self.node("Add", count, 1), 1))
            squares = self.node("Add", self.node("Unsqueeze", wanted, [1]), np.argwhere(np.ones((side, side))))
            neighbours = self.node("GatherND", self.node("Pad", places, [side // 2] * 4), squares)
            padded = self.node("Concat", np.zeros((1, weights.shape[1])), matrix, axis=0)
            matrix = self.node("Flatten", self.node("Gather", padded, neighbours))
        product = self.node("MatMul", matrix, weights.transpose(2, 3, 1, 0).reshape(-1, len(weights)))
        return self.node("Add", product, *bias) if bias else product

    def _decode(self, matrix: str, bins: int, cells: str, stride: float) -> str:
        """A cell gives its distance to each side, in strides, as a distribution over bins or as one number."""
        if bins > 1:
            chances = self.node("Softmax", self.node("Reshape", matrix, [-1, 4, bins]), axis=2)
            matrix = self.node("MatMul", self.node("Flatten", chances), np.kron(np.eye(4), np.arange(bins)[:, None]))
        corners = self.node("Gather", self.node("Cast", cells, to=TensorProto.FLOAT), [1, 0, 1, 0], axis=1)
        offsets = self.node("Add", self.node("Mul", matrix, [-1.0, -1.0, 1.0, 1.0]), 0.5)
        return self.node("Mul", self.node("Add", corners, offsets), stride)


def _gives_the_same_boxes(
    head: onnx.ModelProto,
    model: onnx.ModelProto,
    tensor: np.ndarray,
    scores: np.ndarray,
    features: Sequence[np.ndarray],
) -> bool:
    """Tries all rows, a scattering of them, and none. This is what rules out a model that decodes in another way."""
    expected = open_session(model.SerializeToString()).run([_BOXES], {INPUT: tensor})[0][0]
    chances = np.random.RandomState(0).rand(*scores.shape[:2], 1).astype(np.float32)
    maps = {f"level{level}": values for level, values in enumerate(features)}
    try:
        run = open_box_head(head.SerializeToString())
        for conf in (-1, 0.9, 1):
            actual = run({_SCORES: chances, **maps}, conf)[0]
            check([(actual, chances[0])], [(expected * (chances[0] > conf), chances[0])], "fp32")
    except Exception:  # ONNX Runtime's errors share no base class
        return False
    return True
