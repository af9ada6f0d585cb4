"""Compares the frame rates of detectors, in a way that stays fair while other programs use the machine."""

import time
from typing import Callable, List, Sequence

import numpy as np

from fruitjet.runtime import Detector, Frame

_ROUNDS = 9


def compare_frame_rates(detectors: Sequence[Detector], images: Sequence[np.ndarray]) -> List[float]:
    """Each one's frames per second, from picture to boxes, one frame at a time. On a CPU, that is for each core.

    They take turns on every picture, so all meet the same load and heat, and a picture counts with its median time.
    """
    seconds = np.empty((_ROUNDS, len(images), len(detectors)))
    for round_, picture, index in np.ndindex(seconds.shape):
        clock = _clock(detectors[index])
        started = clock()
        detectors[index].submit(Frame(images[picture])).result()
        seconds[round_, picture, index] = clock() - started
    return (1 / np.median(seconds, axis=0).mean(axis=0)).tolist()


def _clock(detector: Detector) -> Callable[[], float]:
    """CPU time leaves out waits for a free core, which hit the slower model harder. A GPU needs the wall clock."""
    return time.perf_counter if detector.engine.info.on_gpu else time.process_time
