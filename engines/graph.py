"""Fixes a model's input shape, and tells its learned layers from its decoding."""

import tempfile
from pathlib import Path
from typing import List, Set

import onnx
import onnxruntime

from fruitjet.core.letterbox import Shape
from fruitjet.engines.editing import copy_of

_WEIGHTED = {"Conv", "ConvTranspose"}
_REARRANGING = {"Reshape", "Transpose", "Cast", "QuantizeLinear", "DequantizeLinear"}


def fix_shape(model: onnx.ModelProto, shape: Shape) -> onnx.ModelProto:
    """A copy for one input shape, with the shape arithmetic folded away: a static graph of plain operators."""
    sized = copy_of(model)
    for dimension, value in zip(sized.graph.input[0].type.tensor_type.shape.dim, (1, 3, *shape)):
        dimension.dim_value = value
    sized.graph.input.extend(_quantization_constants(sized.graph))  # as inputs, they are neither folded nor merged
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(folder) / "folded.onnx")
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        onnxruntime.InferenceSession(sized.SerializeToString(), options, providers=["CPUExecutionProvider"])
        folded = onnx.load(options.optimized_model_filepath)
    del folded.graph.input[1:]
    del folded.opset_import[:]  # ONNX Runtime adds its private domains, used or not
    folded.opset_import.extend(model.opset_import)
    return folded


def _quantization_constants(graph: onnx.GraphProto) -> List[onnx.ValueInfoProto]:
    """TensorRT needs the weights as floats, and each Q/DQ pair where it was put."""
    names = {name for node in graph.node if node.op_type == "QuantizeLinear" for name in node.input}
    tensors = (tensor for tensor in graph.initializer if tensor.name in names)
    return [onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, list(tensor.dims)) for tensor in tensors]


def decoding_nodes(graph: onnx.GraphProto) -> Set[str]:
    """The first outputs of the nodes after the last learned convolutions.

    These mix pixel coordinates with probabilities, so they must not run in FP16 or INT8.
    """
    producers = {output: node for node in graph.node for output in node.output}

    def is_learned(node: onnx.NodeProto) -> bool:
        source = producers.get(node.input[0]) if node.op_type in _WEIGHTED else None
        while source is not None and source.op_type in _REARRANGING:
            source = producers.get(source.input[0])
        # Some exporters write the expectation over a box side's bins as a convolution of their softmax.
        return node.op_type in _WEIGHTED and (source is None or source.op_type != "Softmax")

    feeds_learned: Set[str] = set()
    decoding = set()
    for node in reversed(graph.node):
        if is_learned(node) or feeds_learned.intersection(node.output):
            feeds_learned.update(node.input)
        else:
            decoding.add(node.output[0])
    return decoding
