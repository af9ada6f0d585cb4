"""Turns a static ONNX graph into a TensorRT plan.

Up to version 10, flags tell TensorRT which precisions it may use. TensorRT 11 and TensorRT-RTX are strongly typed: they
run each layer in the type that the graph gives it.
"""

from typing import TYPE_CHECKING, Any, Optional

import onnx

from fruitjet.core.errors import EngineError
from fruitjet.core.files import replacing
from fruitjet.engines.graph import decoding_nodes
from fruitjet.engines.tensorrt.cache import Entry
from fruitjet.engines.tensorrt.fp16 import with_fp16
from fruitjet.engines.tensorrt.library import LIBRARY, LOGGER, start, trt
from fruitjet.engines.tensorrt.rewrites import without_library_calls

if TYPE_CHECKING:  # building needs no PyCUDA
    from fruitjet.engines.tensorrt.device import Gpu

_MAX_WORKSPACE = 1 << 30


class UnbuildableError(EngineError):
    """This TensorRT cannot build this graph at this precision for this GPU."""


def build_plan(model: onnx.ModelProto, entry: Entry, gpu: "Gpu") -> bytes:
    build = _build_with_flags if hasattr(trt.BuilderFlag, "FP16") else _build_strongly_typed
    plan = build(start(trt.Builder), model, entry, gpu)
    if plan is None:
        raise LOGGER.failure("TensorRT could not build the engine", UnbuildableError)
    return plan


def _build_strongly_typed(builder: Any, model: onnx.ModelProto, entry: Entry, gpu: "Gpu") -> Optional[bytes]:
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    _parser = _parse(model if entry.key.precision == "fp32" else with_fp16(model), network)
    return _build_with_timings(builder, network, _new_config(builder, gpu), entry)


def _build_with_flags(builder: Any, model: onnx.ModelProto, entry: Entry, gpu: "Gpu") -> Optional[bytes]:
    precision = entry.key.precision
    is_fast = {"int8": builder.platform_has_fast_int8, "fp16": builder.platform_has_fast_fp16, "fp32": True}
    if not is_fast[precision]:
        raise UnbuildableError(f"{gpu.name} has no fast {precision.upper()}.")
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    _parser = _parse(without_library_calls(model), network)
    if precision != "fp32":
        _keep_decoding_in_fp32(network, model.graph)

    # An engine that may use cuDNN or cuBLAS loads them at every start, so they are the last resort.
    libraries = (trt.TacticSource.CUBLAS, trt.TacticSource.CUBLAS_LT, trt.TacticSource.CUDNN)
    defaults = builder.create_builder_config().get_tactic_sources()
    for tactics in sorted({defaults & ~sum(1 << int(library) for library in libraries), defaults}):
        config = _new_config(builder, gpu)
        config.set_tactic_sources(tactics)
        _allow_precision(config, precision)
        plan = _build_with_timings(builder, network, config, entry)
        if plan is not None:
            return plan
    return None


def _parse(model: onnx.ModelProto, network: Any) -> Any:
    """Fills the network. The parser that it returns owns the weights, so keep it until the build has ended."""
    parser = trt.OnnxParser(network, LOGGER)
    if not parser.parse(model.SerializeToString()):
        reasons = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise UnbuildableError(f"{LIBRARY} cannot read the model ({reasons}).")
    return parser


def _new_config(builder: Any, gpu: "Gpu") -> Any:
    config = builder.create_builder_config()
    workspace = min(gpu.memory // 8, _MAX_WORKSPACE)  # a Jetson's GPU shares its memory with everything else
    if hasattr(config, "set_memory_pool_limit"):
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace)
    else:
        config.max_workspace_size = workspace
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default, it rounds FP32 layers as coarsely as FP16
    return config


def _allow_precision(config: Any, precision: str) -> None:
    if precision != "fp32":
        config.set_flag(trt.BuilderFlag.FP16)
        # Under OBEY, one layer with no FP32 kernel would fail the build, and so put the whole model in FP32.
        config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    if precision == "int8":
        config.set_flag(trt.BuilderFlag.INT8)


def _keep_decoding_in_fp32(network: Any, graph: onnx.GraphProto) -> None:
    """Walks back from the outputs, because the parser and our rewrites add layers that `graph` does not name."""
    decoding = decoding_nodes(graph)
    learned = {output for node in graph.node if node.output[0] not in decoding for output in node.output}
    wanted = {output.name for output in graph.output}
    for layer in reversed([network.get_layer(index) for index in range(network.num_layers)]):
        outputs = [layer.get_output(index) for index in range(layer.num_outputs)]
        if not any(output.name in wanted for output in outputs):
            continue
        inputs = (layer.get_input(index) for index in range(layer.num_inputs))
        wanted |= {tensor.name for tensor in inputs if tensor is not None} - learned
        if all(output.dtype == trt.float32 for output in outputs):  # indices and masks must keep their types
            layer.precision = trt.float32
            for index in range(layer.num_outputs):
                layer.set_output_type(index, trt.float32)


def _build_with_timings(builder: Any, network: Any, config: Any, entry: Entry) -> Optional[bytes]:
    path = entry.timing_path(config.get_tactic_sources())
    for stored in (path.read_bytes() if path.exists() else b"", b""):  # start afresh if they are refused
        timings = config.create_timing_cache(stored)
        if timings is not None and config.set_timing_cache(timings, False):
            break
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        return None
    with replacing(path) as partial:
        partial.write_bytes(timings.serialize())
    return bytes(memoryview(plan))
