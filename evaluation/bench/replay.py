"""Makes any source last as long as a measurement does."""

import itertools
import threading
from contextlib import closing
from typing import Optional

from fruitjet.runtime import Frame
from fruitjet.runtime.sources.base import Arrivals, Frames, Source
from fruitjet.runtime.sources.video import USUAL_FPS

_SIMULATED_FRAMES = 8  # few, because they count towards the peak memory


class Replay(Source):
    """Starts again at the source's end. A file is decoded afresh each time round."""

    def __init__(self, source: Source) -> None:
        self.name = f"{source.name}, drawn beforehand" if source.is_simulated else source.name
        # A video's frames overlap in the engine and are tracked, as a camera's are, and they never go stale.
        self.kind = "video" if source.is_simulated or source.is_photo else source.kind
        self.fps = source.fps
        self._source = source

    def frames(self) -> Frames:
        with closing(self._from_memory() if self._source.is_simulated else self._looped()) as frames:
            for number, frame in enumerate(frames):
                yield Frame(frame.pixels, frame.source, number, offset=self._offset(number), shape=frame.shape)

    def live(self, stop: threading.Event) -> Arrivals:
        return self._source.live(stop)

    def _offset(self, number: int) -> Optional[float]:
        """The tracker's clock, which runs on through each new start."""
        return number / (self.fps or USUAL_FPS) if self.is_video else None

    def _looped(self) -> Frames:
        has_frames = True
        while has_frames:
            has_frames = False
            with closing(self._source.frames()) as frames:
                for frame in frames:
                    has_frames = True
                    yield frame

    def _from_memory(self) -> Frames:
        """Neither the work of drawing the scene nor its 30 FPS is any part of a real pipeline."""
        with closing(self._source.frames()) as frames:
            clip = list(itertools.islice(frames, _SIMULATED_FRAMES))
        yield from itertools.cycle(clip + clip[-2:0:-1])  # to and fro, so that the tracker sees no jump
