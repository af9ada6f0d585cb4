"""`fruitjet detect` beside Ultralytics, on the same weights and clip: python -m benchmarks.frame_rate [CHECKPOINT]

Each contender is a new process that prints a line for every frame, and all are timed alike, from outside.
It needs benchmarks/requirements.txt. Exports are kept in build/benchmarks.
"""

import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np

from benchmarks.chart import draw_chart
from benchmarks.clips import DATA, REFERENCE, write_clip
from benchmarks.peer import Size, keep_peer_offline, own_copy, predict_command, their_export, their_map50
from benchmarks.timing import median_ms, take_turns
from fruitjet.core.files import digest
from fruitjet.evaluation.accuracy import evaluate
from fruitjet.evaluation.datasets import load_dataset
from fruitjet.runtime import Detector
from fruitjet.workflows.models import resolve_model
from tests.support.commands import FRUITJET, fruitjet

WIDE = (384, 640)
SQUARE = (640, 640)  # for scoring, since some photos are portrait and the peer's exports have one shape
_STREAM = """
import sys
from fruitjet.runtime.sources import open_source
from fruitjet.runtime import Detector
with Detector(sys.argv[1], backend=sys.argv[3], frames=[(720, 1280)]) as detector:
    for result in detector.stream(open_source(sys.argv[2]).frames()):
        print(len(result.detections), flush=True)
"""


class Peer(NamedTuple):
    model: Path
    size: Size
    scored: Path  # the same model for a square input
    threads: int | None = 0

    def command(self, clip: Path, tracks: bool) -> Sequence[object]:
        return predict_command(self.model, clip, self.size, self.threads, tracks)

    def map50(self) -> float:
        return their_map50(self.scored, DATA)

    def latency_ms(self, image: np.ndarray) -> float:
        from ultralytics import YOLO

        return median_ms(partial(YOLO(self.model, task="detect"), image, imgsz=self.size, verbose=False))


class Ours(NamedTuple):
    model: Path
    backend: str

    def command(self, clip: Path, tracks: bool) -> Sequence[object]:
        if tracks:
            return [*FRUITJET, "detect", self.model, clip, "--backend", self.backend, "--json", "-"]
        return [sys.executable, "-c", _STREAM, self.model, clip, self.backend]

    def map50(self) -> float:
        with Detector(self.model, backend=self.backend, shape=SQUARE) as detector:
            return evaluate(detector, load_dataset(DATA)).map50

    def latency_ms(self, image: np.ndarray) -> float:
        with Detector(self.model, backend=self.backend, frames=[image.shape[:2]]) as detector:
            return median_ms(partial(detector.detect, image))


def peers(checkpoint: Path) -> dict[str, Peer]:
    export = partial(their_export, checkpoint)
    int8 = {"quantize": 8, "data": str(own_copy(DATA, checkpoint.parent))}
    formats = {
        "ONNX Runtime": (".onnx", {"format": "onnx"}),
        "OpenVINO": ("_openvino_model", {"format": "openvino"}),
        "OpenVINO INT8": ("-int8_openvino_model", {"format": "openvino", **int8}),
    }
    square = {name: export(f"square{end}", 640, **settings) for name, (end, settings) in formats.items()}
    wide = {name: export(f"wide{end}", WIDE, **settings) for name, (end, settings) in formats.items()}
    return {
        "Ultralytics, PyTorch defaults": Peer(checkpoint, 640, checkpoint),
        **{f"Ultralytics, {name}": Peer(wide[name], WIDE, square[name]) for name in formats},
    }


@click.command()
@click.argument("checkpoint", type=click.Path(exists=True, path_type=Path), default=REFERENCE)
@click.option("--also", multiple=True, help="Another model of ours to time, such as an INT8 file.")
@click.option("--chart", type=click.Path(path_type=Path), help="Score each too, and plot it against its rate here.")
@click.option("--frames", default=300)
@click.option("--rounds", default=3)
def main(checkpoint: Path, also: Sequence[str], chart: Path | None, frames: int, rounds: int) -> None:
    work = Path("build/benchmarks", digest(checkpoint)).resolve()
    keep_peer_offline(work / "home")
    checkpoint = Path(shutil.copy(checkpoint, work))  # Ultralytics exports beside it
    fruitjet("export", checkpoint, "--size", 640, "-o", work / "ours.onnx")
    models = {"fruitjet": work / "ours.onnx"} | {
        f"fruitjet, {Path(one).stem}": resolve_model(Path(one)) for one in also
    }
    backends = {"ONNX Runtime": "cpu", "OpenVINO": "openvino"}
    ours = {f"{name}, {title}": Ours(model, key) for name, model in models.items() for title, key in backends.items()}
    contenders: dict[str, Peer | Ours] = {**peers(checkpoint), **ours}
    clip = write_clip(work / "clip.mp4", frames)

    runs = {}
    for tracks in (False, True):
        print(f"\n{'With' if tracks else 'Without'} tracking")
        runs[tracks] = take_turns(
            {name: each.command(clip, tracks) for name, each in contenders.items()}, frames, rounds
        )
    image = cv2.VideoCapture(str(clip)).read()[1]
    print("\nOne 720p image through the library, median")
    for name, contender in contenders.items():
        print(f"  {name}: {contender.latency_ms(image):.1f} ms")
    if chart:
        scores = {name: contender.map50() for name, contender in contenders.items()}
        print("\nmAP50", *(f"  {name}: {map50:.3f}" for name, map50 in scores.items()), sep="\n")
        draw_chart({name: (runs[False][name].fps, map50) for name, map50 in scores.items()}, chart)


if __name__ == "__main__":
    main()
