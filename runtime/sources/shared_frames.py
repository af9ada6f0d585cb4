"""The shared memory in which the capture process delivers pictures. Frames use it in place, without a copy."""

import ctypes
import mmap
import os
import sys
import tempfile
import weakref
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from fruitjet.core.pixels import Colorimetry, Pixels

_SLOTS = 12  # a slot takes memory only once it has been used, and the lowest free one is always chosen
_COPIED_SLOT = 0  # used when all others are lent; its frames are copied, so a program may keep any number


class Layout(NamedTuple):
    """What the capture process says about its pictures."""

    shape: Tuple[int, int, int]  # height, width, and the bytes of a pixel in the first plane
    strides: List[int]  # of each plane, in bytes
    sizes: List[int]
    colorimetry: Optional[Tuple[float, float, bool]] = None  # NV12 only
    camera_shape: Optional[Tuple[int, int]] = None  # where the pipeline may have scaled it
    interval_s: float = 0  # between frames, as the stream states it


class SharedFrames:
    """A slot is lent to the arrays that view it, and is free again when the last of them is gone."""

    def __init__(self) -> None:
        self.files = [_memory_file() for _ in range(_SLOTS)]
        self._memory: Dict[int, mmap.mmap] = {}
        self._borrowers: Dict[int, Callable[[], Any]] = dict.fromkeys(range(1, _SLOTS), lambda: None)

    def free_slot(self) -> int:
        return next((slot for slot, borrower in self._borrowers.items() if borrower() is None), _COPIED_SLOT)

    def pixels(self, slot: int, layout: Layout) -> Pixels:
        (height, width, step), strides, sizes = layout.shape, layout.strides, layout.sizes
        data = self._borrow(slot, sum(sizes))
        if layout.colorimetry is None:
            return Pixels((np.ndarray((height, width, step), np.uint8, data, 0, (strides[0], step, 1)),))
        luma = np.ndarray((height, width), np.uint8, data, 0, (strides[0], 1))
        chroma = np.ndarray(((height + 1) // 2, (width + 1) // 2, 2), np.uint8, data, sizes[0], (strides[1], 2, 1))
        return Pixels((luma, chroma), Colorimetry(*layout.colorimetry))

    def close(self) -> None:
        """Frames that are still in use keep their memory."""
        self._memory.clear()
        for file in self.files:
            os.close(file)

    def _borrow(self, slot: int, size: int) -> np.ndarray:
        if len(self._memory.get(slot, ())) < size:
            self._memory[slot] = mmap.mmap(self.files[slot], size)
        data = np.frombuffer(self._memory[slot], np.uint8, size)  # every view of it keeps this array alive
        if slot == _COPIED_SLOT:
            return data.copy()
        self._borrowers[slot] = weakref.ref(data)
        return data


def _memory_file() -> int:
    if sys.platform != "linux":
        with tempfile.TemporaryFile() as temporary:
            return os.dup(temporary.fileno())
    # Unlike /dev/shm, this has no size limit in a container. Python has its own call only from 3.8.
    file = ctypes.CDLL(None, use_errno=True).memfd_create(b"fruitjet-frame", 1)  # closed on exec
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return file
