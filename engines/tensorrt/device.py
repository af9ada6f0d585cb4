"""The GPU and its CUDA context."""

import traceback
from contextlib import contextmanager
from typing import Any, Iterator, List, NamedTuple

import pycuda.driver as cuda

from fruitjet.core.errors import EngineError
from fruitjet.engines.tensorrt.library import MEMORY_ADVICE, OutOfMemoryError

# Never freed: PyCUDA would call cuCtxDetach, which is not allowed on a primary context, while others may be using it.
_CONTEXTS: List[Any] = []


class Gpu(NamedTuple):
    name: str
    architecture: str  # as nvcc names it
    memory: int  # bytes


def find_gpu() -> Gpu:
    """Makes no context, which would take memory that a build needs."""
    try:
        cuda.init()
        device = cuda.Device(0)
    except cuda.Error as error:
        raise EngineError(
            f"CUDA finds no usable GPU ({error}). Check the driver, and that this user is in the video group."
        ) from error
    return Gpu(device.name(), "sm_{}{}".format(*device.compute_capability()), device.total_memory())


@contextmanager
def cuda_context() -> Iterator[None]:
    """Makes TensorRT's context current. Whatever is made in the block must be freed in it, by the same thread."""
    try:
        context = cuda.Device(0).retain_primary_context()
        _CONTEXTS.append(context)
        context.push()
        try:
            yield
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # their variables would keep GPU objects alive
            raise
        finally:
            context.pop()  # PyCUDA aborts the process if a thread ends without this
    except cuda.MemoryError as error:
        raise OutOfMemoryError(f"The GPU is out of memory ({error}). {MEMORY_ADVICE}") from error
    except cuda.Error as error:
        raise EngineError(f"The GPU failed ({error}). Start again; if it recurs, check the power supply.") from error
