"""The pipeline against a bare engine that works off the CPU, as a GPU does: python -m benchmarks.pipeline MODEL

The engine is a stand-in that replays MODEL's real outputs. This runs on Python 3.6 too.
"""

import tempfile
import time
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Callable, Tuple

import click
import numpy as np

from benchmarks.clips import write_clip
from fruitjet.engines.base import Engine
from fruitjet.runtime import Detector, Frame
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.live.pipeline import Pipeline
from fruitjet.runtime.sources import Source, open_source
from fruitjet.workflows.detection import DetectionRun
from tests.support.timed_gpu import SHAPE, timed_engine

ENGINES_MS = (30, 4)
CLIP_FRAMES = 200


def recorded_outputs(detector: Detector, clip: Source) -> Callable[[np.ndarray], Tuple[np.ndarray, np.ndarray]]:
    def fingerprint(image: np.ndarray) -> bytes:
        return image[::97, ::97].tobytes()

    outputs = {
        fingerprint(frame.image): detector.engine.run(frame.image, lambda dense: (dense.boxes, dense.scores))
        for frame in clip.frames()
    }
    return lambda image: outputs[fingerprint(image)]


def bare_rate(engine: Engine, frame: Frame, frames: int) -> float:
    started = time.perf_counter()
    pending = [engine.submit_candidates(frame.pixels, 1.0, lambda candidates: None) for _ in range(frames)]
    pending[-1].result()
    return frames / (time.perf_counter() - started)


def detect_rate(detector: Detector, clip: Source, frames: int) -> float:
    """Every frame is decoded, tracked and turned into JSON's fields."""
    looped = chain.from_iterable(clip.frames() for _ in range(frames))
    started = time.perf_counter()
    for result in DetectionRun(clip, islice(looped, frames), detector).results():
        result.to_json()
    return frames / (time.perf_counter() - started)


def serve_rate(detector: Detector, clip: Source, frame: Frame, seconds: float) -> float:
    with FieldLog(None, "board", [clip]) as log, closing(Pipeline([clip], log.sources)) as pipeline:
        pipeline.start()
        pipeline.use(detector, detector.detect_frame(frame).times)
        time.sleep(0.5)
        before, started = pipeline.channels[0].frames, time.perf_counter()
        time.sleep(seconds)
        return (pipeline.channels[0].frames - before) / (time.perf_counter() - started)


@click.command()
@click.argument("model", type=click.Path(exists=True))
@click.option("--seconds", default=6.0)
def main(model: str, seconds: float) -> None:
    print("| Engine | Bare FPS | detect | serve |\n|---|---|---|---|")
    for milliseconds in ENGINES_MS:
        with tempfile.TemporaryDirectory() as work, Detector(model, backend="cpu", shape=SHAPE) as detector:
            camera_fps = max(60, round(1200 / milliseconds))  # faster than the engine, or the camera would set the rate
            clip = open_source(str(write_clip(Path(work, "clip.mp4"), CLIP_FRAMES, camera_fps)))
            outputs_for, first = recorded_outputs(detector, clip), next(clip.frames())
            frames = round(1e3 * seconds / milliseconds)
            detector.close()
            with timed_engine(Path(work), milliseconds, outputs_for) as detector.engine:
                bare = bare_rate(detector.engine, first, frames)
                rates = detect_rate(detector, clip, frames), serve_rate(detector, clip, first, seconds)
            shares = " | ".join(f"{rate:.1f} ({rate / bare:.1%})" for rate in rates)
            print(f"| {milliseconds} ms | {bare:.1f} | {shares} |")


if __name__ == "__main__":
    main()
