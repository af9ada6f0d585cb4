"""Opens a model at the input shape that suits the sources."""

from fractions import Fraction
from pathlib import Path
from typing import Any, Dict, Optional, Sequence, Set, Tuple

import numpy as np

from fruitjet.core.letterbox import PADDING
from fruitjet.runtime.detector import Detector
from fruitjet.runtime.frames import Frame, StageTimes
from fruitjet.runtime.sources import CaptureOptions, Feed
from fruitjet.runtime.tiling import inferences

_LIKELIEST_SIZE = (1280, 720)


class Opener:
    """A GPU engine has one input shape, which is chosen here from a frame of each source, or a guess at one."""

    def __init__(self, feeds: Sequence[Feed], captures: Sequence[CaptureOptions], options: Dict[str, Any]) -> None:
        """`options` are keywords of Detector."""
        frames = [feed.peek() for feed in feeds]
        self.guesses = frames.count(None)
        self._options = options
        self._sample = next(filter(None, frames), None) or _blank(captures[0])
        self._shapes = [(frame or _blank(capture)).shape for frame, capture in zip(frames, captures)]
        if any(feed.source.is_folder for feed in feeds):
            self._shapes = []

    def aspects(self) -> Set[Fraction]:
        return {Fraction(*shape) for shape in self._shapes}

    def open(self, path: Path, **options: Any) -> Detector:
        return Detector(path, frames=self._shapes, sample=self._sample.image, **{**self._options, **options})

    def warmed_up(self, path: Path, running: Optional[Detector]) -> Tuple[Detector, StageTimes]:
        """Opens and runs the model once. Returns it with the times of one inference.

        While another model is `running`, no engine is built, for lack of memory, and the back end stays the same.
        """
        limits = {"backend": running.engine.info.backend, "may_build": False} if running else {}
        detector = self.open(path, **limits)
        try:
            times = detector.submit(self._sample).result().times
        except BaseException:
            detector.close()
            raise
        return detector, StageTimes._make(each / inferences(self._sample.shape, detector.tile) for each in times)


def _blank(capture: CaptureOptions) -> Frame:
    width, height = capture.size or _LIKELIEST_SIZE
    return Frame(np.full((width, height, 3) if capture.rotate % 180 else (height, width, 3), PADDING, np.uint8))
