"""What the host costs for each 720p camera frame, beside an earlier revision: python -m benchmarks.host

A real GStreamer source stands for nvvidconv: it gives this revision NV12, and the earlier one the BGRx that it asked
nvvidconv for. Its own thread is left out of the CPU time. The real GPU worker runs over a timed stand-in, whose outputs
hold 50 objects, and every result is tracked. This runs on Python 3.6 too.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Dict, Optional

import click
import cv2
import numpy as np

from benchmarks.host_run import FRAMES, HEIGHT, MARK_STEP, WIDTH, pan
from fruitjet.runtime import Detector
from fruitjet.runtime.simulation import Scene
from tests.support.gpu import stand_in

ROOT = Path(__file__).resolve().parents[1]
ROWS = {
    "cpu_ms": "CPU time a frame under `serve`, in all our processes (ms)",
    "tracker_ms": "The tracker's part of that (ms)",
    "written_mb": "Written by the CPU for a detected frame, nvvidconv's copy included (MB)",
    "detect_share": "Rate of `detect` around a 1.5 ms engine, with tracking (%)",
    "serve_share": "Rate of `serve` around it, from a faster camera (%)",
    "beyond_ms": "`Detector.detect` beyond the engine's own time (ms)",
}


def write_frames(folder: Path) -> None:
    """A pan there and back. Each frame's first pixels hold its number."""
    picture = cv2.resize(Scene(0).image(1), (WIDTH, HEIGHT))
    for number in range(FRAMES):
        image = np.roll(picture, -pan(number), axis=1)
        luma, u, v = np.split(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420).ravel(), np.array([4, 5]) * image.size // 12)
        luma[0] = image[0, 0] = MARK_STEP * number
        np.concatenate([luma, np.column_stack([u, v]).ravel()]).tofile(str(folder / f"{number}.NV12"))
        cv2.cvtColor(image, cv2.COLOR_BGR2BGRA).tofile(str(folder / f"{number}.BGRx"))


def check_out(revision: str, folder: Path) -> Path:
    tree = folder / "fruitjet"
    tree.mkdir(parents=True)
    subprocess.run(["tar", "-x", "-C", tree], input=subprocess.check_output(["git", "archive", revision]), check=True)
    return tree


def link_this_tree(folder: Path) -> Path:
    folder.mkdir()
    (folder / "fruitjet").symlink_to(ROOT)
    return folder / "fruitjet"


def measure(tree: Path, frames: Path, seconds: float) -> Dict[str, float]:
    command = [sys.executable, str(ROOT / "benchmarks/host_run.py"), str(frames), str(seconds)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENCV")}  # ours set them
    environment["PYTHONPATH"] = f"{tree.parent}{os.pathsep}{tree}"
    return json.loads(subprocess.check_output(command, env=environment).decode())


def print_read_back(model: str, work: Path) -> None:
    """Counts the bytes that the real runner asks the PyCUDA stand-in to copy."""
    os.environ["XDG_CACHE_HOME"] = str(work)
    image = cv2.resize(Scene(0).image(1), (WIDTH, HEIGHT))
    options = {"backend": "tensorrt", "precision": "fp32", "frames": [(HEIGHT, WIDTH)]}
    with stand_in(work) as gpu, Detector(model, **options) as detector:
        for name, run in (("All outputs", partial(detector.engine.run, finish=len)), ("Candidates", detector.detect)):
            gpu.forget()
            run(image)
            print(f"{name}: {sum(event['size'] for event in gpu.events('download')) / 1e3:.0f} kB read back")


@click.command()
@click.option("--against", default="19a68fb", help="The git revision to compare with.")
@click.option("--seconds", default=2.0, help="For each measurement.")
@click.option("--rounds", default=3, help="The two revisions take turns, and the median is shown.")
@click.option(
    "--read-back", "model", type=click.Path(exists=True), help="Also count what this model's engine reads back."
)
def main(against: str, seconds: float, rounds: int, model: Optional[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        write_frames(work)
        trees = check_out(against, work / "earlier"), link_this_tree(work / "now")
        runs = [[measure(tree, work, seconds) for tree in trees] for _ in range(rounds)]
        print(f"| Python {sys.version.split()[0]} | {against} | Now | Ratio |\n|---|--:|--:|--:|")
        for key, title in ROWS.items():
            earlier, now = (statistics.median(pair[side][key] for pair in runs) for side in (0, 1))
            print(f"| {title} | {earlier:.2f} | {now:.2f} | {now / earlier:.2f} |")
        if model:
            print_read_back(model, work)


if __name__ == "__main__":
    main()
