"""The simulated strawberry row as a camera."""

import itertools
import threading

from fruitjet.runtime.ahead import SharedGenerator
from fruitjet.runtime.frames import Frame
from fruitjet.runtime.simulation.scene import Scene
from fruitjet.runtime.sources.base import Frames, Source, paced
from fruitjet.runtime.sources.options import CaptureOptions


class SimulatedCamera(Source):
    kind = "camera"
    is_simulated = True
    fps: float = 30.0

    def __init__(self, seed: int, options: CaptureOptions) -> None:
        self.name = f"simulated:{seed}"
        self._scene = Scene(seed)
        self._options = options

    def frames(self) -> Frames:
        stop = threading.Event()
        return SharedGenerator(self.live(stop), stop)

    def live(self, stop: threading.Event) -> Frames:
        return paced(self._film(), self.fps, stop)

    def _film(self) -> Frames:
        for number in itertools.count():
            yield Frame(self._options.orient(self._scene.image(number / self.fps)), self.name, number)
