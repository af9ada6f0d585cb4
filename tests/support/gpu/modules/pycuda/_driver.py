"""PyCUDA's extension module, through whose file the CUDA driver's graph functions are found.

The file is a library whose C functions jump to the Python ones below.
"""

import ctypes
import subprocess
import tempfile
from ctypes import POINTER, c_int, c_uint64, c_void_p

from simulated import Owned, fails, record, require

from pycuda import driver

_INVALIDATED, _NOT_SUPPORTED = 901, 801
_graphs = {}


class _Graph(Owned):
    def __init__(self, work, handle):
        super().__init__()
        self.work = work
        handle[0] = id(self)
        _graphs[id(self)] = self


def _begin_capture(stream, mode):
    require(mode == 1, "a capture that is not thread-local breaks other threads' calls")
    driver._streams[stream]._captured = []


def _end_capture(stream, graph):
    stream = driver._streams[stream]
    work, stream._captured = stream._captured, None
    require(work is not None, "no capture to end")
    if fails("capture"):
        return _INVALIDATED
    _Graph(work, graph)
    return 0


def _instantiate(executable, graph, flags):
    if fails("instantiate"):
        return _NOT_SUPPORTED
    _Graph(_graphs[graph].work, executable)
    return 0


def _launch(executable, stream):
    _graphs[executable]._touch()
    record("replay")
    for work in () if fails("replay") else _graphs[executable].work:
        driver._streams[stream]._queue(work)


def _destroy(graph):
    del _graphs[graph]


def _callback(function, *types):
    def call(*arguments):
        try:
            return function(*arguments) or 0
        except Exception as error:  # ctypes would only print it
            record("misuse", rule=repr(error))
            return 1

    return ctypes.CFUNCTYPE(c_int, *types)(call)


_FUNCTIONS = {
    "cuStreamBeginCapture_v2": _callback(_begin_capture, c_void_p, c_int),
    "cuStreamEndCapture": _callback(_end_capture, c_void_p, POINTER(c_void_p)),
    "cuGraphInstantiateWithFlags": _callback(_instantiate, POINTER(c_void_p), c_void_p, c_uint64),
    "cuGraphLaunch": _callback(_launch, c_void_p, c_void_p),
    "cuGraphDestroy": _callback(_destroy, c_void_p),
    "cuGraphExecDestroy": _callback(_destroy, c_void_p),
}
_source = "".join(
    f'extern "C" int {name}(void* a, void* b, void* c) '
    f"{{ return ((int (*)(void*, void*, void*)){ctypes.cast(callback, c_void_p).value}ul)(a, b, c); }}\n"
    for name, callback in _FUNCTIONS.items()
)
with tempfile.NamedTemporaryFile(suffix=".so") as _file:
    subprocess.run(["g++", "-shared", "-nostdlib", "-xc++", "-", "-o", _file.name], input=_source.encode(), check=True)
    _library, __file__ = ctypes.CDLL(_file.name), _file.name  # once loaded, it is found by name without its file
