"""Device memory is host memory. Queued work runs only when something waits for it, and reads its inputs only then."""

import ctypes
import enum
import tempfile
import time
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from simulated import Owned, context_stack, fails, record, require, setting

_POISON = 0xFF  # NaN, as a float
_GUARD = 4096
_allocations = weakref.WeakValueDictionary()
_streams = weakref.WeakValueDictionary()
_initialised = []


class Error(Exception):
    pass


class LogicError(Error):
    pass


class MemoryError(Error):  # noqa: A001
    pass


event_flags = enum.IntEnum("event_flags", {"DEFAULT": 0, "BLOCKING_SYNC": 1})


def init():
    if fails("init"):
        raise Error("cuInit failed: no CUDA-capable device is detected")
    _initialised.append(True)


class Device:
    def __init__(self, number):
        require(_initialised and number == 0, "no such device, or no init")

    def name(self):
        return setting("name")

    def compute_capability(self):
        return tuple(setting("capability"))

    def total_memory(self):
        return setting("memory")

    def retain_primary_context(self):
        record("context")
        context = Context()
        weakref.finalize(context, _detach).atexit = False
        return context


def _detach():
    """As PyCUDA's destructor does. A context can outlive the stand-in's folder."""
    with suppress(FileNotFoundError):
        record("detach")


class Context:
    def push(self):
        context_stack().append(self)

    @staticmethod
    def pop():
        require(context_stack(), "no context to pop")
        context_stack().pop()


class DeviceAllocation(Owned):
    _is_shared = True

    def __init__(self, size):
        super().__init__()
        self._guarded = np.full(size + _GUARD, _POISON, np.uint8)
        self._bytes = self._guarded[:size]
        _allocations[int(self)] = self

    def __int__(self):
        return self._bytes.ctypes.data


def _memory(address, size=0):
    require(int(address) in _allocations, "not the address of live device memory")
    allocation = _allocations[int(address)]
    allocation._touch()
    require(size <= allocation._bytes.size, "past the end of device memory")
    require((allocation._guarded[-_GUARD:] == _POISON).all(), "something wrote past the end of device memory")
    return allocation._bytes[: size or None]


def mem_alloc(size):
    require(type(size) is int and size > 0, "a size must be a positive Python int")
    if fails("mem_alloc"):
        raise MemoryError("cuMemAlloc failed: out of memory")
    record("allocate", size=size)
    return DeviceAllocation(size)


class _Pinned(np.ndarray):
    def __array_ufunc__(self, *arguments, **keywords):
        require(False, "arithmetic on pinned memory, which a Nano does not cache")

    def __array_finalize__(self, source):
        self._allocation = getattr(source, "_allocation", None)


def pagelocked_empty(shape, dtype):
    array = np.empty(shape, dtype).view(_Pinned)
    array._allocation = Owned()
    record("allocate", size=array.nbytes)
    return array


def _bytes_of(array):
    require(array.flags.c_contiguous, "a copy needs contiguous memory")
    return np.asarray(array).reshape(-1).view(np.uint8)


def memcpy_htod(dest, src):
    _memory(dest, src.nbytes)[:] = _bytes_of(src)


def to_device(bf_obj):
    memory = mem_alloc(bf_obj.nbytes)
    memcpy_htod(memory, bf_obj)
    return memory


def memset_d32_async(dest, data, size, stream):
    address = int(dest)
    _on(stream, lambda: _memory(address, 4 * size).view(np.uint32).fill(data))


def _on(stream, work):
    work() if stream is None else stream._queue(work)


def memcpy_dtoh(dest, src):
    _bytes_of(dest)[:] = _memory(src, dest.nbytes)


def memcpy_htod_async(dest, src, stream):
    require(isinstance(src, _Pinned), "a copy from pageable memory is not asynchronous")
    record("upload", size=src.nbytes)
    address = int(dest)
    stream._queue(lambda: memcpy_htod(address, src))


def memcpy_dtoh_async(dest, src, stream):
    require(isinstance(dest, _Pinned), "a copy to pageable memory is not asynchronous")
    is_output = dest.dtype == np.float32 and dest.nbytes == _memory(src).size
    require(is_output or dest.dtype == np.int32, "an output buffer's size or type is wrong")
    record("download", size=dest.nbytes)
    _bytes_of(dest).fill(_POISON)  # undefined until the copy is known to be done
    address = int(src)
    stream._queue(lambda: memcpy_dtoh(dest, address))


class Stream(Owned):
    _is_shared = True

    def __init__(self, flags=0):
        super().__init__()
        self._work = deque()
        self._captured = None  # a list while a CUDA graph is being captured
        self._broken = False
        self.handle = id(self)
        _streams[self.handle] = self

    def synchronize(self):
        self._run_while(lambda: self._work)

    def _queue(self, work):
        self._touch()
        (self._work if self._captured is None else self._captured).append(work)

    def _run_while(self, condition):
        self._touch()
        require(self._captured is None, "a stream cannot be waited for during a capture")
        self._broken |= fails("synchronize")
        if self._broken:
            self._work.clear()
            raise LogicError("cuEventSynchronize failed: an illegal memory access was encountered")
        while condition():
            self._work.popleft()()

    def __del__(self):
        super().__del__()
        require(not self._work, "a stream was freed with work in flight")


class Event(Owned):
    _is_shared = True

    def __init__(self, flags=0):
        super().__init__()
        self._stream = None
        self._reached = []

    def record(self, stream):
        self._touch()
        reached = self._reached = []
        self._stream = stream
        stream._queue(lambda: reached.append(time.perf_counter()))
        return self

    def synchronize(self):
        self._touch()
        require(self._stream, "an event that was never recorded does not wait")
        self._stream._run_while(lambda: not self._reached)
        return self

    def time_since(self, start):
        self._touch()
        require(self._reached and start._reached, "the time of an event that is not complete")
        return (self._reached[0] - start._reached[0]) * 1e3


def module_from_buffer(buffer):
    require(isinstance(buffer, bytes), "a module must be bytes")
    with tempfile.NamedTemporaryFile() as file:
        file.write(buffer)
        file.flush()
        try:
            library = ctypes.CDLL(file.name)
        except OSError:
            raise LogicError("cuModuleLoadDataEx failed: device kernel image is invalid") from None
    require(divmod(library.architecture(), 10) == tuple(setting("capability")), "a kernel for another GPU")
    return Module(library)


class Module(Owned):
    def __init__(self, library):
        super().__init__()
        self._library = library

    def get_function(self, name):
        return Function(name, getattr(self._library, f"launch_{name}"), weakref.ref(self))


def _letterbox_bytes(frame_height, frame_width, height, width, *rest):
    step = rest[5]
    chroma = 2 * ((frame_height + 1) // 2) * ((frame_width + 1) // 2) if step == 1 else 0
    return frame_height * frame_width * step + chroma, height * width * 3 * 4


# Each kernel's parameters, and how many bytes it may use at each of its addresses.
_KERNELS = {
    "letterbox": ("PP" + "i" * 10 + "f" * 6, _letterbox_bytes),
    "keep_candidates": ("PPPiif", lambda rows, classes, conf: (rows * 16, rows * classes * 4, (rows + 1) * 28)),
}
_TYPES = {"P": (int, ctypes.c_void_p), "i": (int, ctypes.c_int), "f": (float, ctypes.c_float)}


class Function:
    def __init__(self, name, launch, module):
        self._name, self._launch, self._module = name, launch, module

    def prepare(self, arg_types):
        require(arg_types == _KERNELS[self._name][0], "not the kernel's parameters")
        self._letters = arg_types
        return self

    def prepared_async_call(self, grid, block, stream, *args):
        require(self._module() is not None, "a function outlived its module")
        self._module()._touch()
        require(len(block) == 3 and np.prod(block) <= 1024, "not a block's shape")
        require(list(map(type, args)) == [_TYPES[letter][0] for letter in self._letters], "wrong arguments")
        name, launch = self._name, self._launch
        values = [_TYPES[letter][1](value) for letter, value in zip(self._letters, args)]
        sizes = _KERNELS[name][1](*args[self._letters.count("P") :])

        def work():
            list(map(_memory, args, sizes))
            if not fails(name):
                launch((ctypes.c_uint * 4)(*grid, *block[:2]), *values)
            list(map(_memory, args, sizes))

        record(name)
        _on(stream, work)
