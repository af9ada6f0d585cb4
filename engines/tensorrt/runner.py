"""A loaded plan with its stream and buffers."""

import time
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any, Callable, Deque, Dict, NamedTuple, Optional, Tuple, Union

import numpy as np
import pycuda.driver as cuda

from fruitjet.core.card import INPUT, OUTPUTS
from fruitjet.core.errors import EngineError
from fruitjet.core.letterbox import Letterbox
from fruitjet.core.pixels import Image, Pixels, Shape
from fruitjet.engines.base import Candidates, Dense
from fruitjet.engines.tensorrt.kernel import CANDIDATE_WORDS, Kernels, candidate_count, unpack_candidates
from fruitjet.engines.tensorrt.library import LOGGER, start, trt
from fruitjet.engines.tensorrt.replay import Replay

BUFFER_SETS = 2  # the GPU works for one while the host reads and refills the other
_UPLOAD_BYTES = 1920 * 1200 * 3  # a larger frame is shrunk first, which moves less memory than uploading it
_USUAL_CANDIDATES = 2048  # are read back with every frame, in 57 kB; more take a second copy
_NON_BLOCKING = 1  # such a stream ignores the default stream, on which another engine may be checking its kernels

_Shapes = Dict[str, Tuple[int, ...]]


class UnloadableError(EngineError):
    """The plan was made by another TensorRT or for another GPU."""


class _BufferSet:
    """One frame's pinned memory, which a Nano's CPU does not cache: it is written once and read once."""

    def __init__(self, upload_bytes: int, shapes: _Shapes) -> None:
        self.upload = cuda.pagelocked_empty(upload_bytes, np.uint8)
        self.outputs = {name: cuda.pagelocked_empty(shapes[name], np.float32) for name in OUTPUTS}
        self.candidates = cuda.pagelocked_empty((1 + shapes["boxes"][1], CANDIDATE_WORDS), np.int32)
        self.usual_candidates = self.candidates[: 1 + _USUAL_CANDIDATES]
        self.device_candidates = cuda.mem_alloc(self.candidates.nbytes)  # these must outlast the next frame's work
        self.started = cuda.Event()
        self.finished = cuda.Event(cuda.event_flags.BLOCKING_SYNC)  # waiting sleeps, rather than spin on a core


class _Launched(NamedTuple):
    buffers: _BufferSet
    letterbox: Letterbox
    conf: Optional[float]
    preprocess_ms: float


class Runner:
    """Frames go in by `launch` and come out of `collect`, in order. Without kernels, the CPU does their work.

    Every call needs the CUDA context. One other thread may `collect`; all else belongs to the thread that made it.
    """

    def __init__(self, plan: bytes, kernels: Optional[Kernels] = None) -> None:
        self._execution, shapes = _load(plan)
        self.shape = Shape(*shapes[INPUT][2:])
        self._kernels = kernels
        self._stream, self._overflow_stream = cuda.Stream(_NON_BLOCKING), cuda.Stream(_NON_BLOCKING)
        self._host = {name: np.empty(shape, np.float32) for name, shape in shapes.items()}
        upload_bytes = max(_UPLOAD_BYTES, self._host[INPUT].size) if kernels else self._host[INPUT].nbytes
        # The stream does one frame at a time, so both sets can share the device's memory.
        self._device = {name: cuda.mem_alloc(array.nbytes) for name, array in self._host.items()}
        self._frame = cuda.mem_alloc(upload_bytes) if kernels else None
        self._free = deque(_BufferSet(upload_bytes, shapes) for _ in range(BUFFER_SETS))
        self._busy: Deque[_Launched] = deque()
        self._enqueue = _bind(self._execution, self._device, self._stream)
        self._replay: Optional[Replay] = None
        self.replay_fault: Optional[str] = None  # why TensorRT 10 or later is not replayed from a CUDA graph
        if not hasattr(self._execution, "execute_async_v2"):
            self._capture()

    def launch(self, pixels: Pixels, conf: Optional[float] = None) -> None:
        """Gives the GPU a frame, without waiting for it. At most BUFFER_SETS frames may be uncollected."""
        started = time.perf_counter()
        buffers = self._free.popleft()
        letterbox = Letterbox.fit(pixels.shape, self.shape)
        self._fill_input(pixels, letterbox, buffers)
        self._busy.append(_Launched(buffers, letterbox, conf, (time.perf_counter() - started) * 1e3))
        self._enqueue()
        self._queue_readback(buffers, conf)
        buffers.finished.record(self._stream)

    def collect(self) -> Union[Dense, Candidates]:
        """The oldest frame's candidates if it came with `conf`, or else its raw outputs, valid until the next call."""
        buffers, letterbox, conf, preprocess_ms = self._busy[0]  # after a failure, `close` must be what frees them
        buffers.finished.synchronize()
        facts = letterbox, preprocess_ms, buffers.finished.time_since(buffers.started)
        outputs: Union[Dense, Candidates]
        if self._kernels and conf is not None:
            started = time.perf_counter()
            found = unpack_candidates(self._read_candidates(buffers))
            outputs = Candidates(found, *facts, (time.perf_counter() - started) * 1e3)
        else:
            boxes, scores = self._read_outputs(buffers)
            dense = Dense(boxes, scores, *facts)
            outputs = dense if conf is None else dense.candidates(conf)
        self._free.append(self._busy.popleft().buffers)
        return outputs

    def run(self, image: Image) -> Dense:
        self.launch(Pixels.of(image))
        dense = self.collect()
        assert isinstance(dense, Dense)
        return dense

    def close(self) -> None:
        with suppress(cuda.Error):  # a failed context fails every call, and has been reported
            self._stream.synchronize()
        if self._replay:
            self._replay.close()
        vars(self).clear()  # frees the GPU objects here and now, whoever still refers to the runner

    def _capture(self) -> None:
        self._enqueue()  # TensorRT finishes setting itself up in the first call, which cannot be captured
        self._stream.synchronize()
        try:
            self._replay = Replay(self._enqueue, self._stream)
        except (EngineError, RuntimeError) as error:  # the bindings raise the latter for TensorRT's own exceptions
            self.replay_fault = str(error)
        else:
            self._enqueue = self._replay.launch

    def _fill_input(self, pixels: Pixels, letterbox: Letterbox, buffers: _BufferSet) -> None:
        if not self._kernels:
            letterbox.fill(pixels, self._host[INPUT])
            pinned = buffers.upload
            np.copyto(pinned, self._host[INPUT].reshape(-1).view(np.uint8))
            self._upload(pinned, self._device[INPUT], buffers)
            return
        if pixels.nbytes > buffers.upload.nbytes:
            pixels = Pixels.of(pixels.bgr(letterbox.scaled))
            letterbox = letterbox._replace(frame=pixels.shape)
        self._upload(pixels.pack(buffers.upload), self._frame, buffers)
        self._kernels.letterbox(self._frame, pixels, self._device[INPUT], letterbox, self._stream)

    def _upload(self, pinned: np.ndarray, target: Any, buffers: _BufferSet) -> None:
        buffers.started.record(self._stream)
        cuda.memcpy_htod_async(target, pinned, self._stream)

    def _queue_readback(self, buffers: _BufferSet, conf: Optional[float]) -> None:
        if self._kernels and conf is not None:
            boxes, scores, kept = self._device["boxes"], self._device["scores"], buffers.device_candidates
            self._kernels.keep_candidates(boxes, scores, self._host["scores"].shape[1:], conf, kept, self._stream)
            cuda.memcpy_dtoh_async(buffers.usual_candidates, kept, self._stream)
        else:
            for name, pinned in buffers.outputs.items():
                cuda.memcpy_dtoh_async(pinned, self._device[name], self._stream)

    def _read_candidates(self, buffers: _BufferSet) -> np.ndarray:
        pinned = buffers.candidates[: 1 + candidate_count(buffers.candidates)]
        if len(pinned) > len(buffers.usual_candidates):
            cuda.memcpy_dtoh_async(pinned, buffers.device_candidates, self._overflow_stream)
            self._overflow_stream.synchronize()
        return np.array(pinned)

    def _read_outputs(self, buffers: _BufferSet) -> Tuple[np.ndarray, np.ndarray]:
        for name, pinned in buffers.outputs.items():
            np.copyto(self._host[name], pinned)
        return self._host["boxes"][0], self._host["scores"][0]


def _load(plan: bytes) -> Tuple[Any, _Shapes]:
    """An execution context, which keeps its engine and runtime alive, and the shapes of its tensors."""
    trt.init_libnvinfer_plugins(LOGGER, "")  # the ONNX parser turns a few operators into plugins
    engine = start(trt.Runtime).deserialize_cuda_engine(plan)
    if engine is None:
        raise LOGGER.failure("TensorRT could not load the engine", UnloadableError)
    execution = engine.create_execution_context()
    if execution is None:
        raise LOGGER.failure("TensorRT could not start the engine")
    return execution, _tensor_shapes(engine)


def _tensor_shapes(engine: Any) -> _Shapes:
    """By name, in the engine's own order."""
    if hasattr(engine, "num_io_tensors"):
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        return {name: tuple(engine.get_tensor_shape(name)) for name in names}
    indices = range(engine.num_bindings)
    return {engine.get_binding_name(index): tuple(engine.get_binding_shape(index)) for index in indices}


def _bind(execution: Any, device: Dict[str, Any], stream: Any) -> Callable[[], None]:
    """A call that queues one inference."""
    if hasattr(execution, "execute_async_v3"):
        for name, memory in device.items():
            if not execution.set_tensor_address(name, int(memory)):
                raise LOGGER.failure(f"TensorRT refused the memory for {name}")
        return partial(_enqueue, execution.execute_async_v3, stream.handle)
    return partial(_enqueue, execution.execute_async_v2, [int(memory) for memory in device.values()], stream.handle)


def _enqueue(execute: Callable[..., bool], *arguments: Any) -> None:
    if not execute(*arguments):
        raise LOGGER.failure("TensorRT could not run the engine")
