"""NVIDIA's library, which is TensorRT or TensorRT-RTX, and its log."""

import logging
import re
from collections import deque
from typing import Any, Deque, Type

from fruitjet.core.errors import EngineError
from fruitjet.engines.tensorrt.installation import import_tensorrt

trt = import_tensorrt()
LIBRARY = f"{'TensorRT-RTX' if 'rtx' in trt.__name__ else 'TensorRT'} {trt.__version__}"

MEMORY_ADVICE = "Close other programs or the desktop, add swap, or choose a smaller --size."
_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|insufficient memory|memory is insufficient|bad_alloc", re.IGNORECASE)
_GPU_ERROR = re.compile(r"(Cuda Runtime|Cuda Driver|Cudnn|Cublas|Cask) \(|CUDA (error|initialization)", re.IGNORECASE)

log = logging.getLogger(__name__)


class OutOfMemoryError(EngineError):
    """The same work may well succeed another time."""


class _Logger(trt.ILogger):  # type: ignore[name-defined]
    """TensorRT gives the reason for a failure only to its logger, and its own logger prints on standard output."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self._errors: Deque[str] = deque(maxlen=3)
        self._short_of_memory = self._gpu_failed = False

    def log(self, severity: Any, message: str) -> None:
        if severity in (trt.ILogger.INFO, trt.ILogger.VERBOSE):
            return
        log.debug("TensorRT: %s", message)
        self._short_of_memory |= bool(_OUT_OF_MEMORY.search(message))
        self._gpu_failed |= bool(_GPU_ERROR.search(message))
        if severity != trt.ILogger.WARNING:
            self._errors.append(" ".join(message.split()))

    def failure(self, what: str, kind: Type[EngineError] = EngineError) -> EngineError:
        """An error that says `what` failed, with the reasons logged since the last one.

        It is of `kind`, which callers take as permanent, only if TensorRT reported no lack of memory and no GPU error.
        """
        reasons = "; ".join(self._errors) or "no reason given"
        if self._short_of_memory:
            error: EngineError = OutOfMemoryError(f"{what} for lack of memory ({reasons}). {MEMORY_ADVICE}")
        else:
            error = (EngineError if self._gpu_failed else kind)(f"{what} ({reasons}).")
        self._errors.clear()
        self._short_of_memory = self._gpu_failed = False
        return error


LOGGER = _Logger()  # TensorRT keeps the first logger that it is given, for the life of the process


def start(factory: Any) -> Any:
    """A trt.Builder or trt.Runtime."""
    try:
        return factory(LOGGER)
    except TypeError as error:  # how the bindings report a null object
        raise LOGGER.failure("TensorRT could not start") from error
