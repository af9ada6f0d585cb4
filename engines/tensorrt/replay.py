"""Records work on a CUDA stream as a CUDA graph, so that one call queues all of it again.

PyCUDA has no graph API, so this calls the CUDA driver that PyCUDA has loaded.
"""

import ctypes
from ctypes import byref, c_uint64, c_void_p
from typing import Any, Callable

from fruitjet.core.errors import EngineError

_THREAD_LOCAL = 1  # the capture mode that lets other threads go on using CUDA


class Replay:
    """Needs a current context. Raises EngineError if the work cannot be captured; the stream is then still usable."""

    def __init__(self, enqueue: Callable[[], None], stream: Any) -> None:
        from pycuda import _driver

        self._driver = ctypes.CDLL(_driver.__file__)  # the driver's functions are found through it
        self._stream, self._executable = c_void_p(stream.handle), c_void_p()
        graph = c_void_p()
        self._call("cuStreamBeginCapture_v2", self._stream, _THREAD_LOCAL)
        try:
            try:
                enqueue()
            finally:
                self._call("cuStreamEndCapture", self._stream, byref(graph))
            self._call("cuGraphInstantiateWithFlags", byref(self._executable), graph, c_uint64(0))
        finally:
            if graph:
                self._driver.cuGraphDestroy(graph)

    def launch(self) -> None:
        self._call("cuGraphLaunch", self._executable, self._stream)

    def close(self) -> None:
        self._driver.cuGraphExecDestroy(self._executable)

    def _call(self, name: str, *arguments: Any) -> None:
        status = getattr(self._driver, name)(*arguments)
        if status:
            raise EngineError(f"CUDA's {name} failed with error {status}.")
