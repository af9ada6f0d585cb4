"""Turns a static ONNX graph into a TensorRT plan."""

from pathlib import Path
from typing import Any, Optional

import onnx
import tensorrt as trt

from fruitjet.core.errors import EngineError
from fruitjet.core.files import replacing
from fruitjet.engines.graph import decoding_nodes
from fruitjet.engines.tensorrt.cache import Entry
from fruitjet.engines.tensorrt.device import LOGGER, Gpu, start
from fruitjet.engines.tensorrt.rewrites import without_library_calls

_MAX_WORKSPACE = 1 << 30
_LIBRARY_TACTICS = sum(
    1 << int(source) for source in (trt.TacticSource.CUBLAS, trt.TacticSource.CUBLAS_LT, trt.TacticSource.CUDNN)
)


class UnbuildableError(EngineError):
    """This TensorRT cannot build this graph at this precision for this GPU."""


def build_plan(model: onnx.ModelProto, entry: Entry, gpu: Gpu) -> bytes:
    precision = entry.key.precision
    builder = start(trt.Builder)
    is_fast = {"int8": builder.platform_has_fast_int8, "fp16": builder.platform_has_fast_fp16, "fp32": True}
    if not is_fast[precision]:
        raise UnbuildableError(f"{gpu.name} has no fast {precision.upper()}.")
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    parser = trt.OnnxParser(network, LOGGER)  # it owns the weights, so it must outlive the build
    if not parser.parse(without_library_calls(model).SerializeToString()):
        reasons = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise UnbuildableError(f"TensorRT {trt.__version__} cannot read the model ({reasons}).")
    if precision != "fp32":
        _keep_decoding_in_fp32(network, model.graph)

    # An engine that may use cuDNN or cuBLAS loads them at every start, so they are the last resort.
    defaults = builder.create_builder_config().get_tactic_sources()
    for tactics in sorted({defaults & ~_LIBRARY_TACTICS, defaults}):
        config = _configure(builder.create_builder_config(), precision, tactics, gpu)
        plan = _build_with_timings(builder, network, config, entry.timing_path(tactics))
        if plan is not None:
            return plan
    raise LOGGER.failure("TensorRT could not build the engine", UnbuildableError)


def _configure(config: Any, precision: str, tactics: int, gpu: Gpu) -> Any:
    workspace = min(gpu.memory // 8, _MAX_WORKSPACE)  # a Jetson's GPU shares its memory with everything else
    if hasattr(config, "set_memory_pool_limit"):
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace)
    else:
        config.max_workspace_size = workspace
    config.set_tactic_sources(tactics)
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default, it rounds FP32 layers as coarsely as FP16
    if precision != "fp32":
        config.set_flag(trt.BuilderFlag.FP16)
        # Under OBEY, one layer with no FP32 kernel would fail the build, and so put the whole model in FP32.
        config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    if precision == "int8":
        config.set_flag(trt.BuilderFlag.INT8)
    return config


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


def _build_with_timings(builder: Any, network: Any, config: Any, path: Path) -> Optional[bytes]:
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
