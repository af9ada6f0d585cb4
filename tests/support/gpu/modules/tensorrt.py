"""A stand-in for TensorRT that has only the members of the generation in the settings.

Its public names, parameters and enum values are checked against NVIDIA's real bindings.
"""

import atexit
import enum
import os
import pickle
import signal
import time
import weakref

import numpy as np
import simulated as _machine
from pycuda import driver as _driver

__version__ = _machine.setting("version")
_VERSION = tuple(int(part) for part in __version__.split(".")[:2])
_IS_STRONGLY_TYPED = _VERSION >= (11, 0)
_require = _machine.require

_FLAGS = {"FP16": 0, "INT8": 1, "TF32": 7, "PREFER_PRECISION_CONSTRAINTS": 11}
if _VERSION < (8, 2):
    _FLAGS = {"FP16": 0, "INT8": 1, "TF32": 7}
elif _VERSION >= (10, 0):
    _FLAGS = dict(_FLAGS, TF32=6, PREFER_PRECISION_CONSTRAINTS=10) if _VERSION < (11, 0) else {"TF32": 6}


class _Enum(enum.Enum):
    """Like pybind11's, and unlike IntEnum, it cannot be shifted without int()."""

    def __int__(self):
        return self.value


BuilderFlag = _Enum("BuilderFlag", _FLAGS)
DataType = _Enum("DataType", {"FLOAT": 0, "INT32": 3})
if _IS_STRONGLY_TYPED:
    NetworkDefinitionCreationFlag = _Enum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 0})
else:
    NetworkDefinitionCreationFlag = _Enum("NetworkDefinitionCreationFlag", {"EXPLICIT_BATCH": 0})
    TacticSource = _Enum("TacticSource", {"CUBLAS": 0, "CUBLAS_LT": 1, "CUDNN": 2})
if _VERSION >= (8, 4):
    MemoryPoolType = _Enum("MemoryPoolType", {"WORKSPACE": 0})
float32 = DataType.FLOAT


class ILogger:
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = _Enum("Severity", "FATAL ERROR WARNING INFO VERBOSE", start=0)

    def __init__(self):
        self._initialised = True


def _failure(logger, message):
    logger.log(ILogger.INFO, "[MemUsageChange] Init CUDA: CPU +229, GPU +0")
    logger.log(ILogger.ERROR, message)


def init_libnvinfer_plugins(logger, namespace):
    return True


def _platform():
    return [_machine.setting(name) for name in ("version", "name", "driver")]


class _Factory(_machine.Owned):
    def __init__(self, logger):
        _require(logger._initialised, "a logger must call ILogger.__init__")
        if _machine.fails(type(self).__name__):
            _failure(logger, "CUDA initialization failure with error: 35")
            raise TypeError("pybind11::init(): factory function returned nullptr")
        super().__init__()
        self._logger = logger


class ITensor:
    def __init__(self, name, is_float):
        self.name = name
        self.dtype = float32 if is_float else DataType.INT32


class ILayer:
    __slots__ = ("_inputs", "_outputs", "_typed", "precision")

    def __init__(self, inputs, outputs):
        self._inputs, self._outputs, self._typed = inputs, outputs, set()

    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))

    def get_input(self, index):
        return self._inputs[index]

    def get_output(self, index):
        return self._outputs[index]

    def set_output_type(self, index, dtype):
        _require(self._outputs[index].dtype == dtype, "cannot use precision Float for an Int32 tensor")
        self._typed.add(index)

    def _is_fp32(self):
        return getattr(self, "precision", None) == float32 and len(self._typed) == self.num_outputs


if _IS_STRONGLY_TYPED:
    del ILayer.precision, ILayer.set_output_type


class INetworkDefinition:
    def __init__(self):
        self._layers = []
        self._makers = {}  # the layers that make each ONNX tensor

    num_layers = property(lambda self: len(self._layers))

    def get_layer(self, index):
        return self._layers[index]

    def _add(self, inputs, outputs):
        self._layers.append(ILayer(inputs, outputs))
        return self._layers[-1]

    def _unnamed(self, is_float):
        return ITensor(f"(Unnamed Layer* {self.num_layers})_output", is_float)

    def _import(self, model, floats):
        """Like the real parser, it makes a layer of each constant, and two layers of some nodes."""
        tensors = {tensor.name: ITensor(tensor.name, True) for tensor in model.graph.input}
        tensors[""] = None
        for node in model.graph.node:
            names = node.input[:1] if node.op_type == "Conv" and node.input[1] not in tensors else node.input
            for constant in (name for name in names if name not in tensors):
                tensors[constant] = self._unnamed(constant in floats)
                self._makers[constant] = [self._add([], [tensors[constant]])]
            inputs, layers = [tensors[name] for name in names], []
            if node.op_type in ("Softmax", "Conv"):
                layers.append(self._add(inputs, [self._unnamed(True)]))
                inputs = layers[0]._outputs
            tensors.update((name, ITensor(name, name in floats)) for name in node.output)
            layers.append(self._add(inputs, [tensors[name] for name in node.output]))
            weights = node.input[len(names) :]  # a convolution keeps them at its own precision
            self._makers.update((name, layers) for name in (*node.output, *weights))
        self._model, self._floats = model, floats


class ParserError:
    def __init__(self, description):
        self._description = description

    def desc(self):
        return self._description


class OnnxParser:
    def __init__(self, network, logger):
        self._network, self._errors = network, []
        network._parser = weakref.ref(self)

    num_errors = property(lambda self: len(self._errors))

    def parse(self, model):
        import onnx
        import simulated_graph

        model = onnx.load_from_string(model)
        self._errors = simulated_graph.parse_errors(model, 19 if _IS_STRONGLY_TYPED else 13) + [
            "Assertion failed"
        ] * _machine.fails("parse")
        self._network._import(model, simulated_graph.float_tensors(model))
        return not self._errors

    def get_error(self, index):
        return ParserError(self._errors[index])


class ITimingCache:
    def __init__(self, builds):
        self._builds = builds

    def serialize(self):
        return memoryview(b"timings" + b"+" * self._builds)


class IBuilderConfig:
    __slots__ = ("_flags", "_tactics", "_timings", "_workspace")

    def __init__(self):
        self._flags, self._timings, self._workspace = {BuilderFlag.TF32}, None, None
        self._tactics = {8: 0b101 if _VERSION < (8, 4) else 0b11111, 10: 0b11000, 11: 0b11}[_VERSION[0]]

    def set_flag(self, flag):
        self._flags.add(BuilderFlag(flag))

    def clear_flag(self, flag):
        self._flags.discard(BuilderFlag(flag))

    def get_tactic_sources(self):
        return self._tactics

    def set_tactic_sources(self, tactic_sources):
        _require(type(tactic_sources) is int and tactic_sources >= 0, "tactic sources are an unsigned mask")
        self._tactics = tactic_sources
        return True

    def create_timing_cache(self, serialized_timing_cache):
        stored = bytes(serialized_timing_cache)
        return ITimingCache(stored.count(b"+")) if stored.rstrip(b"+") in (b"", b"timings") else None

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = weakref.ref(cache)
        return True

    if _VERSION < (10, 0):
        max_workspace_size = property(None, lambda self, size: setattr(self, "_workspace", size))
    if _VERSION >= (8, 4):

        def set_memory_pool_limit(self, pool, pool_size):
            self._workspace = {MemoryPoolType.WORKSPACE: pool_size}[pool]


class Builder(_Factory):
    if not _IS_STRONGLY_TYPED:
        platform_has_fast_fp16 = property(lambda self: "fp16" in _machine.setting("fast"))
        platform_has_fast_int8 = property(lambda self: "int8" in _machine.setting("fast"))

    def create_network(self, flags=0):
        _require(flags == 1 or (flags == 0 and _VERSION >= (10, 0)), "ONNX needs an explicit batch and weak types")
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        import simulated_graph

        self._touch()
        _require(network._parser() is not None, "the parser, which owns the weights, was freed before the build")
        flags, model, timings = {flag.name for flag in config._flags}, network._model, config._timings()
        precision = "int8" if "INT8" in flags else "fp16" if "FP16" in flags else "fp32"
        quantized = any(node.op_type == "QuantizeLinear" for node in model.graph.node)
        if _IS_STRONGLY_TYPED:
            precision = "int8" if quantized else "fp16" if simulated_graph.has_fp16(model) else "fp32"
        _require(quantized == (precision == "int8"), "Q/DQ nodes and the INT8 flag go together")
        _require(precision in ("fp32", *_machine.setting("fast")), "a precision that this GPU lacks")
        obeyed = network._makers if "PREFER_PRECISION_CONSTRAINTS" in flags else {}
        in_fp32 = {name for name, layers in obeyed.items() if all(layer._is_fp32() for layer in layers)}
        facts = {"flags": sorted(flags), "tactics": config._tactics, "workspace": config._workspace}
        _machine.record("build", precision=precision, in_fp32=sorted(in_fp32), timed_before=timings._builds, **facts)
        unimplemented = simulated_graph.lacking_libraries(model, config._tactics) if _VERSION < (8, 4) else []
        if unimplemented:
            return _failure(self._logger, f"Could not find any implementation for node {unimplemented[0]}.")
        if not self._survives(_machine.setting("build", {}).get(precision), config):
            return None
        timings._builds += 1
        if "FP16" in flags:
            model = simulated_graph.with_fp16_rounding(model, network._floats - in_fp32)
        shape = simulated_graph.shape_of(model.graph.input[0])
        return memoryview(pickle.dumps((_platform(), precision, shape, model.SerializeToString())))

    def _survives(self, fault, config):
        if fault == "refused" or (fault == "needs cudnn" and not config._tactics & 0b100):
            return _failure(self._logger, "Error Code 10: Could not find any implementation for node MaxPool_1.")
        if fault == "gpu error":
            self._logger.log(ILogger.WARNING, "Skipping tactic 3: Cuda Runtime (unspecified launch failure)")
            return _failure(self._logger, "Error Code 10: Could not find any implementation for node Conv_0.")
        if fault == "no memory":
            return _failure(self._logger, "Error Code 2: OutOfMemory (no further information)")
        while fault == "hangs" and _machine.setting("build"):
            time.sleep(0.05)
        if fault == "killed writing":
            os.fsync = lambda descriptor: os.fstat(descriptor).st_size > 100 and os._exit(137)
        if fault == "crashes at exit":
            atexit.register(os.kill, os.getpid(), signal.SIGUSR1)
        if fault in ("killed", "crashes"):
            os.kill(os.getpid(), signal.SIGKILL if fault == "killed" else signal.SIGUSR1)
        return True


class Runtime(_Factory):
    def deserialize_cuda_engine(self, serialized_engine):
        self._touch()
        try:
            platform, *contents = pickle.loads(serialized_engine)
        except Exception:
            _require(False, "a corrupt plan can crash TensorRT")
        if _machine.fails("deserialize"):
            return _failure(self._logger, "Cuda Runtime (out of memory)")
        if platform != _platform():
            return _failure(self._logger, "Serialization assertion failed. Version tag does not match.")
        return ICudaEngine(self, *contents)


class ICudaEngine(_machine.Owned):
    def __init__(self, runtime, precision, shape, model):
        import onnxruntime

        super().__init__()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._runtime, self._precision = runtime, precision
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        scores, boxes = self._session.run(["scores", "boxes"], {"images": np.zeros(shape, np.float32)})
        self._shapes = {"images": tuple(shape), "scores": scores.shape, "boxes": boxes.shape}  # not the file's order

    def create_execution_context(self):
        self._touch()
        if _machine.fails("create_execution_context"):
            return _failure(self._runtime._logger, "Cudnn (CUDNN_STATUS_NOT_INITIALIZED)")
        return IExecutionContext(self)

    if _VERSION < (10, 0):
        num_bindings = 3

        def get_binding_name(self, index):
            return list(self._shapes)[index]

        def get_binding_shape(self, index):
            return list(self._shapes.values())[index]

    if _VERSION >= (8, 5):
        num_io_tensors = 3

        def get_tensor_name(self, index):
            return list(self._shapes)[index]

        def get_tensor_shape(self, name):
            return self._shapes[name]


_DAMAGE = {
    None: lambda output: output,
    "zeroed": np.zeros_like,
    "nan": lambda output: np.full_like(output, np.nan),
    "random": lambda output: output + 100 * np.random.rand(),
    "shifted": lambda output: np.roll(output, 1, axis=1),
}


class IExecutionContext(_machine.Owned):
    def __init__(self, engine):
        super().__init__()
        self._engine, self._addresses = engine, {}

    if _VERSION < (10, 0):

        def execute_async_v2(self, bindings, stream_handle):
            _require(type(bindings) is list, "bindings must be a list")
            return self._enqueue(dict(zip(self._engine._shapes, bindings)), stream_handle)

    if _VERSION >= (8, 5):

        def set_tensor_address(self, name, memory):
            self._touch()
            self._addresses[name] = memory
            return name in self._engine._shapes

        def execute_async_v3(self, stream_handle):
            return self._enqueue(dict(self._addresses), stream_handle)

    def _enqueue(self, addresses, stream_handle):
        self._touch()
        shapes, session, precision = self._engine._shapes, self._engine._session, self._engine._precision
        _require(set(addresses) == set(shapes), "a tensor has no address")
        for name, address in addresses.items():
            _require(type(address) is int, "an address must be an int")
            _require(_driver._memory(address).size == np.prod(shapes[name]) * 4, f"{name} has the wrong size")
        if _machine.fails("execute"):
            return bool(_failure(self._engine._runtime._logger, "Cask (Cask convolution execution)"))
        alive = weakref.ref(self)

        def work():
            _require(alive() is not None, "an execution context was freed with work in flight")
            tensors = {name: _driver._memory(addresses[name]).view(np.float32).reshape(shapes[name]) for name in shapes}
            damage = _DAMAGE[_machine.setting("outputs", {}).get(precision)]
            for name, output in zip(("boxes", "scores"), session.run(None, {"images": tensors["images"]})):
                tensors[name][:] = damage(output)
            time.sleep(_machine.setting("gpu_ms", 0) / 1e3)

        _machine.record("enqueue")
        _driver._streams[stream_handle]._queue(work)
        return True
