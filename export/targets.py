"""What stops each JetPack's TensorRT from building a graph, by the operator tables and changelog of onnx-tensorrt."""

from contextlib import suppress
from typing import Dict, Iterator, List, NamedTuple, Tuple

import numpy as np
import onnx

from fruitjet.core.errors import ModelError
from fruitjet.engines.editing import all_nodes, attribute
from fruitjet.export.graph_facts import CONVOLUTIONS, STANDARD_DOMAINS, opset_of, static_form, stored_values

Constants = Dict[str, np.ndarray]


class Target(NamedTuple):
    tensorrt: Tuple[int, int]
    opset: int  # the highest
    top_k: int  # the most that TopK can select

    @property
    def version(self) -> str:
        return ".".join(map(str, self.tensorrt))

    def __str__(self) -> str:
        return f"TensorRT {self.version}"


TARGETS = {
    "4.6": Target((8, 2), opset=13, top_k=1024),
    "5": Target((8, 5), opset=17, top_k=3840),
    "6": Target((10, 3), opset=20, top_k=3840),
    "7": Target((10, 16), opset=24, top_k=3840),
}
NMS_PLUGINS = ("EfficientNMS_TRT", "BatchedNMS_TRT", "BatchedNMSDynamic_TRT")

# The first of the targets' versions that is known to parse each operator. None of them parses any other.
_OPERATORS = {
    (8, 2): """
        Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Celu Clip
        Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div Dropout
        Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gemm GlobalAveragePool
        GlobalLpPool GlobalMaxPool Greater GreaterOrEqual HardSigmoid Identity If InstanceNormalization IsNaN LRN LSTM
        LeakyRelu Less LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool Mean Min Mul Neg
        NonMaxSuppression Not Or PRelu Pad Pow QuantizeLinear RNN RandomUniform RandomUniformLike Range Reciprocal
        ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
        ReduceSumSquare Relu Reshape Resize ReverseSequence Round Scan Scatter ScatterElements ScatterND Selu Shape
        Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh
        ThresholdedRelu Tile TopK Transpose Unsqueeze Upsample Where
    """,
    (8, 5): """
        GridSample HardSwish MeanVarianceNormalization Mod NonZero OneHot RandomNormal RandomNormalLike RoiAlign Shrink
        Trilu Xor
    """,
    (10, 3): "CastLike DeformConv Gelu GroupNormalization Hardmax IsInf LayerNormalization Mish",
    (10, 16): "Attention BlackmanWindow HammingWindow HannWindow RMSNormalization RotaryEmbedding STFT TensorScatter",
}
_FIRST_PARSED = {operator: version for version, names in _OPERATORS.items() for operator in names.split()}
_RESIZE_ALIGNMENTS = ("half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners")


def blockers(model: onnx.ModelProto, jetpack: str) -> List[str]:
    """What stops the build on one of `TARGETS`."""
    return blockers_by_jetpack(model)[jetpack]


def blockers_by_jetpack(model: onnx.ModelProto) -> Dict[str, List[str]]:
    with suppress(ModelError):  # a graph that ONNX Runtime cannot fold is judged as it stands
        model = static_form(model)
    constants = stored_values(model.graph)
    return {jetpack: sorted(set(_faults(model, constants, target))) for jetpack, target in TARGETS.items()}


def _faults(model: onnx.ModelProto, constants: Constants, target: Target) -> Iterator[str]:
    if opset_of(model) > target.opset:
        yield f"opset {opset_of(model)}: {target} supports opsets up to {target.opset}"
    if target.tensorrt < (8, 5) and any(
        v.type.tensor_type.elem_type == onnx.TensorProto.UINT8 for v in model.graph.input
    ):
        yield f"uint8 input: {target} has no such type"
    for node in all_nodes(model.graph):
        for fault in _node_faults(node, constants, target):
            yield f"{node.op_type}: {fault}"


def _node_faults(node: onnx.NodeProto, constants: Constants, target: Target) -> Iterator[str]:
    operator = node.op_type
    if operator in NMS_PLUGINS:
        if operator == "EfficientNMS_TRT" and target.tensorrt == (8, 2):
            yield f"{target} builds it, but gives negative scores and repeated boxes in FP16"
    elif (
        node.domain not in STANDARD_DOMAINS
        or operator not in _FIRST_PARSED
        or _FIRST_PARSED[operator] > target.tensorrt
    ):
        yield f"{target} does not have this operator"
    elif operator in ("QuantizeLinear", "DequantizeLinear"):
        yield from _quantization_faults(node, constants, target)
    elif operator == "TopK":
        yield from _top_k_faults(node, constants, target)
    elif operator == "Resize":
        yield from _resize_faults(node, target)
    elif (
        operator in CONVOLUTIONS and target.tensorrt == (8, 2) and not all(n in constants for n in node.input[1:] if n)
    ):
        yield f"{target} needs constant weights"


def _quantization_faults(node: onnx.NodeProto, constants: Constants, target: Target) -> Iterator[str]:
    scale, zero = (constants.get(name) for name in [*node.input, ""][1:3])
    if scale is None or not (scale > 0).all():
        yield "scales must be positive constants"
    elif scale.size > 1 and node.input[0] not in constants:
        yield "only weights may have a scale for each channel"
    if zero is None:
        if target.tensorrt == (8, 2):
            yield f"{target} needs a constant zero point"
    elif zero.dtype != np.int8:
        yield f"the type must be int8, not {zero.dtype}"
    elif zero.any() or (scale is not None and zero.size != scale.size):
        yield "the zero point must be 0 for each scale"


def _top_k_faults(node: onnx.NodeProto, constants: Constants, target: Target) -> Iterator[str]:
    count = constants.get(node.input[1]) if len(node.input) > 1 else np.array(attribute(node, "k"))
    if count is None and target.tensorrt < (8, 6):
        yield f"{target} needs a constant K"
    if count is not None and count.max() > target.top_k:
        yield f"{target} selects at most {target.top_k} values, not {count.max()}"
    if not attribute(node, "largest", 1) and target.tensorrt == (8, 2):
        yield f"{target} takes the largest values even when asked for the smallest"


def _resize_faults(node: onnx.NodeProto, target: Target) -> Iterator[str]:
    alignment = attribute(node, "coordinate_transformation_mode", b"half_pixel").decode()
    if alignment not in _RESIZE_ALIGNMENTS:
        yield f"{target} has no {alignment} mode"
    if attribute(node, "mode") == b"cubic" and target.tensorrt == (8, 2):
        yield f"{target} has no cubic mode"
    if attribute(node, "antialias"):
        yield f"{target} has no antialiasing"
