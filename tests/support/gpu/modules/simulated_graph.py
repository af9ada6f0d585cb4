"""The stand-in TensorRT's work on ONNX graphs."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# What the 8.2 parser lacks, of the operators that detectors use.
_UNKNOWN = {"HardSwish", "Mod", "NonZero", "Gelu", "Mish", "GridSample", "QLinearConv", "ConvInteger"}
_CUBLAS, _CUDNN = 0b001, 0b100


def parse_errors(model, newest_opset):
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    errors = [f"No importer for {node.op_type}" for node in model.graph.node if node.op_type in _UNKNOWN or node.domain]
    if [(entry.domain, entry.version <= newest_opset) for entry in model.opset_import] != [("", True)]:
        errors.append("Unsupported opset")
    if [all(shape_of(tensor)) for tensor in model.graph.input] != [True]:
        errors.append("Expected one static input")
    for node in model.graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in constants:
            errors.append("Weights that are already INT8 are not supported")
    return errors


def lacking_libraries(model, tactics):
    """The nodes that 8.2 may have no kernel for. It is known to fail on YOLOX's large pools without cuDNN."""

    def needs(node):
        kernel = [side for attribute in node.attribute if attribute.name == "kernel_shape" for side in attribute.ints]
        return {"MatMul": _CUBLAS, "MaxPool": _CUDNN * (max(kernel, default=0) > 3)}.get(node.op_type, 0)

    return [node.name for node in model.graph.node if needs(node) & ~tactics]


def has_fp16(model):
    return any(tensor.data_type == TensorProto.FLOAT16 for tensor in model.graph.initializer)


def shape_of(tensor):
    return [dimension.dim_value for dimension in tensor.type.tensor_type.shape.dim]


def float_tensors(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {info.name: info.type.tensor_type.elem_type for info in (*graph.input, *graph.value_info, *graph.output)}
    types.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    return {name for name, kind in types.items() if kind == TensorProto.FLOAT}


def with_fp16_rounding(model, names):
    """A copy in which the named tensors keep only FP16's 11 significant bits."""
    rounded = onnx.ModelProto()
    rounded.CopyFrom(model)
    graph = rounded.graph
    for tensor in graph.initializer:
        if tensor.name in names:
            values = numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    # Veltkamp's splitting, because ONNX Runtime would remove a cast there and back.
    graph.initializer.append(numpy_helper.from_array(np.array(2**13 + 1, np.float32), "splitter"))
    del graph.node[:]
    for node in model.graph.node:
        graph.node.append(node)
        graph.node[-1].output[:] = [f"{name}/exact" if name in names else name for name in node.output]
        for name in names.intersection(node.output):
            graph.node.append(helper.make_node("Mul", [f"{name}/exact", "splitter"], [f"{name}/large"]))
            graph.node.append(helper.make_node("Sub", [f"{name}/large", f"{name}/exact"], [f"{name}/excess"]))
            graph.node.append(helper.make_node("Sub", [f"{name}/large", f"{name}/excess"], [name]))
    return rounded
