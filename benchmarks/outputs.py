"""Recording rate, MQTT latency, memory on large photos, and depth accuracy: python -m benchmarks.outputs [PART...]"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import click
import cv2
import numpy as np

from benchmarks.timing import median_ms
from fruitjet.runtime import Detector, Frame, Result
from fruitjet.runtime.bundled import STRAWBERRY
from fruitjet.runtime.depth import locate
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.outputs.group import Outputs, open_outputs
from fruitjet.runtime.outputs.options import OutputOptions
from fruitjet.runtime.simulation import Scene
from fruitjet.runtime.sources import open_source
from fruitjet.runtime.tracking import Tracker
from tests.support.brokers import Mosquitto, subscribed
from tests.support.cameras import wait_for
from tests.support.commands import FRUITJET
from tests.support.spheres import INTRINSICS, random_scene

_FPS = 30
# Linux counts the parent's memory in a child's peak, so the command is started by a small process.
_PRINT_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def opened(options: OutputOptions) -> Outputs:
    sources = [open_source("simulated")]
    return open_outputs(options, sources, "bench", FieldLog(None, "bench", sources), is_service=False)


def tracked_results(count: int) -> list[Result]:
    """Of the simulated row, at a third of its frame rate."""
    scene, tracker = Scene(), Tracker()
    frames = (Frame(scene.image(n / 10), "simulated:0", n, captured=n / 10) for n in range(count))
    with Detector(STRAWBERRY) as detector:
        return [tracker.track(result).result for result in detector.stream(frames)]


def recording(work: Path) -> None:
    """Half a minute at 30 FPS, fed as fast as it is written. The row is walked forwards and back."""
    results, seconds = tracked_results(50), 30
    walk, started, cpu = results + results[::-1], time.monotonic(), time.process_time()
    with opened(OutputOptions(record=work)) as outputs:
        for number in range(seconds * _FPS):
            result = walk[number // 3 % len(walk)]
            outputs.add(0, replace(result, frame=replace(result.frame, captured=started + number / _FPS)))
            outputs.members[0]._jobs.join()
    share = (time.process_time() - cpu) / seconds
    video, lines = (
        sum(path.stat().st_size for path in work.glob(kind)) * 3600 / seconds / 1e6 for kind in ("*.mp4", "*.jsonl")
    )
    boxes = np.mean([len(result.detections) for result in results])
    rate = f"{video + lines:.0f} MB an hour ({video:.0f} of video)"
    print(f"Recording, {boxes:.0f} boxes a frame: {rate}, {share:.0%} of a core")


def mqtt(work: Path) -> None:
    """From handing over a result, to a subscriber having parsed it, while a camera is detected and tracked."""
    tracker, sent = Tracker(), {}
    with Mosquitto(shutil.which("mosquitto"), work) as broker, subscribed(broker) as received:
        with opened(OutputOptions(mqtt=broker.address)) as outputs, Detector(STRAWBERRY) as detector:
            wait_for(lambda: received)
            for result in detector.stream(islice(open_source("simulated").frames(), 5 * _FPS)):
                tracked = tracker.track(result).result
                sent[result.frame.number] = time.monotonic()
                outputs.add(0, tracked)
        wait_for(lambda: received[-1][0].endswith("status"))
    delays = [1e3 * (arrived - sent[value["frame"]]) for _, value, arrived in received if "frame" in value]
    median, high = np.percentile(delays, [50, 99])
    print(f"MQTT, {len(delays)} of {len(sent)} results: median {median:.2f} ms, 99th percentile {high:.2f} ms")


def photos(work: Path) -> None:
    (work / "photos").mkdir()
    cv2.imwrite(str(work / "photos/0.jpg"), np.tile(Scene().image(0), (9, 7, 1))[:6144, :8192])
    for number in range(1, 8):
        os.link(work / "photos/0.jpg", work / f"photos/{number}.jpg")
    for options in ([], ["-o", "annotated"], ["--collect", "set"]):
        command = [sys.executable, "-c", _PRINT_PEAK, *FRUITJET, "detect", "strawberry", "photos", *options]
        started, peak = time.perf_counter(), int(subprocess.check_output(command, cwd=work))
        print(f"Eight 50-megapixel photos {options}: {peak / 1e6:.0f} MB, {time.perf_counter() - started:.1f} s")


def depth(work: Path) -> None:
    """Spheres at 0.5 m, with 1.5 mm of noise, a fifth of the depths missing, and boxes up to 1.5 px off."""
    random = np.random.RandomState(1)
    for covered in (0, 0.5, 0.75):
        scenes = [random_scene(random, covered) for _ in range(40)]
        pairs = [(*locate(found, image, INTRINSICS), fruit) for fruit, found, image in scenes]
        errors = 1e3 * np.array([np.subtract(location, fruit) for location, fruit in pairs if location])
        position, diameter = np.linalg.norm(errors[:, :3], axis=1).max(), abs(errors[:, 3]).max()
        print(
            f"Depth, {covered:.0%} behind a leaf: {len(errors)} of {len(scenes)} located, "
            f"worst error {position:.1f} mm in position and {diameter:.1f} mm in diameter"
        )
    print(f"Depth: {median_ms(lambda: locate(*scenes[0][1:], INTRINSICS)):.1f} ms a fruit")


PARTS = {part.__name__: part for part in (recording, mqtt, photos, depth)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    for name in parts or PARTS:
        with tempfile.TemporaryDirectory() as work:
            PARTS[name](Path(work))


if __name__ == "__main__":
    main()
