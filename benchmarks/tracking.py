"""The tracker's CPU time on 720p, beside an earlier revision's: python -m benchmarks.tracking

The two take turns on every frame, in one process. This runs on Python 3.6 too.
"""

import importlib
import sys
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Iterator, List
from unittest import mock

import click
import cv2
import numpy as np

from benchmarks.host import check_out
from fruitjet.runtime.tracking import Tracker
from tests.support import scenes
from tests.support.row import NAMES, Row, View, exact_view

SEED = 1000


def tracker_of(tree: Path) -> type:
    """Imports another checkout's package, and then puts this one's back."""
    others = {name: module for name, module in sys.modules.items() if name.split(".")[0] != "fruitjet"}
    with mock.patch.dict(sys.modules, others, clear=True), mock.patch("sys.path", [str(tree.parent), *sys.path]):
        return importlib.import_module("fruitjet.runtime.tracking").Tracker


def crowd(count: int, step: int, frames: int) -> Iterator[View]:
    """About `count` small fruit in view, which pass at `step` pixels a frame."""
    random, scenery, side = np.random.RandomState(SEED), scenes.texture(SEED), (640 * 360 / count) ** 0.5
    corners = np.mgrid[0 : 640 + step * frames : side, 0 : 360 - side / 2 : side].reshape(2, -1).T
    corners += random.uniform(0, side / 3, corners.shape)
    for number in range(frames):
        boxes = np.hstack([corners, corners + side / 2]) - (step * number, 0, step * number, 0)
        boxes += random.normal(0, side / 40, boxes.shape)
        yield exact_view(scenes.slid(scenery, (-step * number, 0)), boxes, number / 30)


def milliseconds(kinds: List[type], views: List[View], rounds: int) -> np.ndarray:
    """Each kind of tracker's mean over the frames, of its best time for each."""
    times = np.zeros((rounds, len(views), len(kinds)))
    for each_round in times:
        trackers = [kind(NAMES) for kind in kinds]
        for number, view in enumerate(views):
            for column, tracker in enumerate(trackers):
                image = cv2.resize(view.image, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
                detections = replace(view.detections, boxes=2 * view.detections.boxes)
                started = time.process_time()
                tracker.update(detections, image, view.seconds)
                each_round[number, column] = time.process_time() - started
    return 1e3 * times.min(axis=0).mean(axis=0)


@click.command(help=__doc__)
@click.option("--against", default="19a68fb", show_default=True, help="The git revision to compare with.")
@click.option("--frames", type=click.IntRange(1), default=120, show_default=True, help="Of each scene.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
def main(against: str, frames: int, rounds: int) -> None:
    cv2.setNumThreads(1)  # CPU time would count the spinning of idle workers
    row = Row(SEED, widths=40, fruit_per_width=58)
    chosen = {f"A row at {fps} FPS": islice(row.views(fps), 4 * fps, 4 * fps + frames) for fps in (30, 10)}
    chosen["A fixed camera"] = crowd(50, 0, frames)
    chosen["A conveyor"] = scenes.belt(SEED, 12, 0, lanes=4, pitch=50)
    chosen.update({f"A crowd of {count}": crowd(count, 4, frames // 3) for count in (100, 300, 1000)})
    print(f"| Python {sys.version.split()[0]} | Boxes | {against} | Now | Ratio |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        kinds = [tracker_of(check_out(against, Path(folder))), Tracker]
        for title, scene in chosen.items():
            views = list(islice(scene, frames))
            earlier, now = milliseconds(kinds, views, rounds)
            boxes = np.mean([len(view.detections) for view in views])
            print(f"| {title} | {boxes:.0f} | {earlier:.2f} ms | {now:.2f} ms | {now / earlier:.2f} |")


if __name__ == "__main__":
    main()
