"""CPU time per 720p frame outside decoding and inference, beside Ultralytics: python -m benchmarks.overhead

Both run on one thread, so that elapsed time is CPU time. Each tool's own stage timers are read.
"""

import statistics
import tempfile
import time
from pathlib import Path

import click
import cv2

from benchmarks.clips import REFERENCE, write_clip
from benchmarks.peer import keep_peer_offline
from fruitjet.runtime import Detector
from fruitjet.runtime.sources import open_source
from fruitjet.runtime.tracking import Tracker
from fruitjet.workflows.models import resolve_model


@click.command()
@click.argument("checkpoint", type=click.Path(exists=True, path_type=Path), default=REFERENCE)
def main(checkpoint: Path) -> None:
    with tempfile.TemporaryDirectory() as work, Detector(resolve_model(checkpoint), size=640) as detector:
        keep_peer_offline(Path(work))
        import torch
        from ultralytics import YOLO

        predict, tracker, rows = YOLO(checkpoint), Tracker(detector.names), []
        for frame in list(open_source(str(write_clip(Path(work, "clip.mp4"), 200))).frames()):
            theirs = predict(frame.image, imgsz=640, verbose=False)[0].speed
            torch.set_num_threads(1)  # its set-up overrides an earlier choice
            cv2.setNumThreads(1)
            ours = detector.submit(frame).result()
            started = time.perf_counter()
            tracker.track(ours)
            tracking = 1e3 * (time.perf_counter() - started)
            rows.append((theirs["preprocess"], theirs["postprocess"], *ours.times[::2], tracking))
    their_pre, their_post, pre, post, tracking = map(statistics.median, zip(*rows, strict=True))
    print(f"Ultralytics: {their_pre:.2f} ms before inference, {their_post:.2f} ms after")
    print(f"fruitjet:    {pre:.2f} ms before, {post:.2f} ms after: {(pre + post) / (their_pre + their_post):.0%}")
    print(f"Tracking, which theirs leaves out: {tracking:.2f} ms")


if __name__ == "__main__":
    main()
