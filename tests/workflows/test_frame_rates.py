"""A comparison on a clock that the detectors themselves move, so that no test depends on real time."""

from concurrent.futures import Future
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest

from fruitjet.workflows import frame_rates

IMAGES = [np.zeros((8, 8, 3), np.uint8)] * 2


class Machine:
    def __init__(self):
        self.cpu = self.wall = 0.0
        self.turns = []

    def process_time(self):
        return self.cpu

    def perf_counter(self):
        return self.wall

    def detector(self, backend, working, waiting):
        times = cycle(working)

        def submit(frame):
            seconds = next(times)
            self.cpu += seconds
            self.wall += seconds + waiting
            self.turns.append(working)
            done = Future()
            done.set_result(None)
            return done

        return SimpleNamespace(submit=submit, engine=SimpleNamespace(info=SimpleNamespace(on_gpu=backend != "cpu")))


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr(frame_rates, "time", Machine())
    return frame_rates.time


def test_waits_for_a_core_and_odd_slow_frames_do_not_count(machine):
    slow, fast = [0.02, 0.02, 0.02, 0.02, 3.0], [0.01]
    detectors = [machine.detector("cpu", slow, waiting=0.5), machine.detector("cpu", fast, waiting=0.1)]
    assert frame_rates.compare_frame_rates(detectors, IMAGES) == pytest.approx([50, 100])
    assert machine.turns[:4] == [slow, fast, slow, fast]


def test_waits_for_a_gpu_count(machine):
    assert frame_rates.compare_frame_rates(
        [machine.detector("tensorrt", [0.001], waiting=0.009)], IMAGES
    ) == pytest.approx([100])
