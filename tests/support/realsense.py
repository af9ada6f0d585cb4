"""Stands in for pyrealsense2. Its camera stands before the simulated row, where each fruit is a sphere."""

from functools import lru_cache
from types import SimpleNamespace

import numpy as np

from fruitjet.runtime.simulation import Scene
from tests.support.spheres import CX, CY, FX, FY, as_measured, sphere

_TOP, _WIDTH = 60, 640  # of the part of the scene that the camera sees
_SECONDS = 2
_UNITS_PER_MILLIMETRE = 10  # as on a D405

stream = SimpleNamespace(color="color", depth="depth")
format = SimpleNamespace(bgr8="bgr8", z16="z16")  # noqa: A001


@lru_cache(maxsize=None)
def view():
    """The picture, and the class id and sphere of each fruit that is wholly in it."""
    scene = Scene()
    truth, fruit = scene.truth(_SECONDS), []
    for number, (class_id, (left, top, right, bottom)) in enumerate(zip(truth.class_ids, truth.boxes.tolist())):
        z = 0.35 + 0.03 * (number * 3 % 5)
        x, y = ((left + right) / 2 - CX) * z / FX, ((top + bottom) / 2 - _TOP - CY) * z / FY
        if left > 0 and right < _WIDTH:
            fruit.append((class_id, (x, y, z, (right - left + bottom - top) / 2 * z / FX)))
    return scene.image(_SECONDS)[_TOP:, :_WIDTH], fruit


class config:  # noqa: N801
    def __init__(self):
        self.streams = {}

    def enable_stream(self, kind, width, height, pixel_format, fps):
        self.streams[kind] = (width, height, pixel_format)


class pipeline:  # noqa: N801
    def start(self, wanted):
        assert wanted.streams == {stream.color: (640, 480, format.bgr8), stream.depth: (640, 480, format.z16)}
        picture, fruit = view()
        depth = as_measured(np.min([sphere(*ball) for _, ball in fruit], axis=0), np.random.RandomState(0))
        self._frames = _giving(
            get_color_frame=_giving(get_data=picture),
            get_depth_frame=_giving(get_data=depth * _UNITS_PER_MILLIMETRE, get_units=1e-3 / _UNITS_PER_MILLIMETRE),
        )
        lens = SimpleNamespace(fx=FX, fy=FY, ppx=CX, ppy=CY)
        profiles = {stream.color: _giving(as_video_stream_profile=_giving(get_intrinsics=lens))}
        return SimpleNamespace(get_stream=profiles.get)

    def wait_for_frames(self):
        return SimpleNamespace(aligned={stream.color: self._frames})


def align(target):
    return SimpleNamespace(process=lambda frames: frames.aligned[target])


def _giving(**results):
    """An object whose methods return those results."""
    return SimpleNamespace(**{name: lambda result=result: result for name, result in results.items()})
