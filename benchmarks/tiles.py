"""Tiles beside SAHI, on 12-megapixel mosaics: python -m benchmarks.tiles [memory] [accuracy] [speed]"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.clips import DATA, REFERENCE
from benchmarks.mosaics import write_mosaics
from benchmarks.peer import keep_peer_offline, their_export
from fruitjet.cli.options import backend_option, precision_option
from fruitjet.core.detections import Detections
from fruitjet.core.images import read_image
from fruitjet.core.nms import Thresholds
from fruitjet.evaluation.accuracy import evaluate
from fruitjet.evaluation.datasets import Dataset, load_dataset
from fruitjet.evaluation.metrics import SCORING_THRESHOLDS, score
from fruitjet.runtime import Detector
from tests.support.commands import fruitjet

TILE = 640
ACCURACY_TARGET, SPEED_TARGET, MEMORY_TARGET_MB = 0.97, 3, 400
SAHI_OVERLAP, OUR_OVERLAP = 0.2, 1 / 16
PARTS = ("memory", "accuracy", "speed")

Engine = dict[str, Any]  # the values of --backend and --precision
Predict = Callable[[Path], Detections]


def sahi(model: Path, conf: float, overlap: float) -> Predict:
    import torch
    from sahi import AutoDetectionModel
    from sahi.postprocess.backends import set_postprocess_backend
    from sahi.predict import get_sliced_prediction

    set_postprocess_backend("torchvision")  # quicker than its default on the many boxes that mAP needs
    loaded = AutoDetectionModel.from_pretrained(
        "ultralytics", str(model), confidence_threshold=conf, device="cpu", image_size=TILE
    )
    loaded.perform_inference(np.zeros((TILE, TILE, 3), np.uint8))
    torch.set_num_threads(len(os.sched_getaffinity(0)))  # after the first run, whose set-up takes fewer

    def predict(photo: Path) -> Detections:
        found = get_sliced_prediction(
            str(photo), loaded, TILE, TILE, overlap, overlap, verbose=0
        ).object_prediction_list
        rows = np.array([[*each.bbox.to_xyxy(), each.score.value, each.category.id] for each in found], np.float32)
        return Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))

    return predict


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def measure_memory(model: Path, engine: Engine, photo: Path) -> None:
    """First, because a child's peak starts from its parent's size."""
    command = [
        sys.executable,
        "-c",
        "from fruitjet.cli.main import main; main()",
        "detect",
        model,
        photo,
        "--tile",
        TILE,
    ]
    command += [f"--{name}={value}" for name, value in engine.items() if value]
    process = subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException("fruitjet detect failed.")
    peak = usage.ru_maxrss * 1024 / 1e6
    print(f"Peak memory of detect: {peak:.0f} MB ({verdict(peak < MEMORY_TARGET_MB)}: {MEMORY_TARGET_MB} MB)")


def measure_accuracy(model: Path, engine: Engine, checkpoint: Path, photos: Dataset, mosaics: Dataset) -> None:
    with Detector(model, **engine) as whole, Detector(model, tile=TILE, **engine) as tiled:
        own, shrunk, ours = (evaluate(*run).map50 for run in ((whole, photos), (whole, mosaics), (tiled, mosaics)))
    print(f"mAP50 of the photos: {own:.3f}; of their mosaics, run whole: {shrunk:.3f}")
    share = f"{ours / own:.1%} of the photos' own ({verdict(ours / own >= ACCURACY_TARGET)}: {ACCURACY_TARGET:.0%})"
    print(f"mAP50 with tiles: {ours:.3f}, {share}")
    predict = sahi(checkpoint, SCORING_THRESHOLDS.conf, SAHI_OVERLAP)
    found = [predict(sample.image) for sample in mosaics.samples]
    theirs = score([sample.labels for sample in mosaics.samples], found, mosaics.names).map50
    print(f"mAP50 with SAHI: {theirs:.3f} ({verdict(ours >= theirs)}: ours is no lower)")


def measure_speed(model: Path, engine: Engine, checkpoint: Path, photo: Path, rounds: int) -> None:
    """From the file to its boxes. The runs take turns, so that a change in the machine's load falls on all."""
    with Detector(model, tile=TILE, **engine) as detector:
        detector.detect(read_image(photo))
        runs: dict[str, Predict] = {
            f"fruitjet, {detector.engine.info.backend}, {detector.engine.info.precision}": lambda path: detector.detect(
                read_image(path)
            ),
            "SAHI's defaults": sahi(checkpoint, Thresholds.conf, SAHI_OVERLAP),
            "SAHI, our overlap": sahi(checkpoint, Thresholds.conf, OUR_OVERLAP),
            "SAHI, our overlap, ONNX": sahi(
                their_export(checkpoint, "theirs.onnx", TILE, format="onnx", simplify=False),
                Thresholds.conf,
                OUR_OVERLAP,
            ),
        }
        times = [[seconds(predict, photo) for predict in runs.values()] for _ in range(rounds)]
    medians = [statistics.median(each) for each in zip(*times, strict=True)]
    for number, (name, median) in enumerate(zip(runs, medians, strict=True)):
        ratio = median / medians[0]
        print(
            f"{name}: {median:.2f} s"
            + (f", {ratio:.2f}x ours ({verdict(ratio >= SPEED_TARGET)}: {SPEED_TARGET}x)" if number else "")
        )


def seconds(predict: Predict, photo: Path) -> float:
    started = time.perf_counter()
    predict(photo)
    return time.perf_counter() - started


@click.command()
@click.argument("parts", type=click.Choice(PARTS), nargs=-1)
@click.option("--checkpoint", type=click.Path(exists=True, path_type=Path), default=REFERENCE)
@click.option("--model", type=click.Path(exists=True, path_type=Path), help="The checkpoint's export, if there is one.")
@backend_option
@precision_option
@click.option("--seed", default=0, help="Moves the photos, and so the seams.")
@click.option("--rounds", default=3)
def main(parts: tuple[str, ...], checkpoint: Path, model: Path | None, seed: int, rounds: int, **engine: Any) -> None:
    parts = parts or PARTS
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        keep_peer_offline(work / "home")
        checkpoint = Path(shutil.copy(checkpoint, work))
        if model is None:
            model = work / "model.onnx"
            fruitjet("export", checkpoint, "--size", TILE, "-o", model)
        photos = load_dataset(DATA)
        mosaics = load_dataset(write_mosaics(photos, work / "mosaics", seed))
        if "memory" in parts:
            measure_memory(model, engine, mosaics.samples[0].image)
        if "accuracy" in parts:
            measure_accuracy(model, engine, checkpoint, photos, mosaics)
        if "speed" in parts:
            measure_speed(model, engine, checkpoint, mosaics.samples[0].image, rounds)


if __name__ == "__main__":
    main()
