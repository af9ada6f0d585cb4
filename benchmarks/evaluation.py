"""Scoring a data set, and detecting in a folder, beside Ultralytics: python -m benchmarks.evaluation [CHECKPOINT]

Each row is a whole command, with its imports. Both sides get every core, and an input that follows each photo's shape.
"""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.clips import DATA, REFERENCE
from benchmarks.peer import keep_peer_offline, own_copy, predict_command, their_export
from fruitjet.core.files import digest
from fruitjet.engines.lanes import usable_cores
from tests.support.commands import FRUITJET, fruitjet

_VALIDATE = """
import torch
from ultralytics import YOLO
model = YOLO({model!r}, task="detect")
model.add_callback("on_val_start", lambda _: torch.set_num_threads({threads}))
model.val(data={data!r}, imgsz=640, batch=1, rect=True, device="cpu", plots=False, project={project!r})
"""


def seconds(command: Sequence[object]) -> float:
    started = time.perf_counter()
    subprocess.run([*map(str, command)], check=True, capture_output=True)
    return time.perf_counter() - started


def compare(title: str, commands: dict[str, Sequence[object]], rounds: int) -> None:
    """Takes turns, so that a change in the machine's load falls on all."""
    times = [[seconds(command) for command in commands.values()] for _ in range(rounds)]
    print(title)
    for name, runs in zip(commands, zip(*times, strict=True), strict=True):
        print(f"  {name}: {statistics.median(runs):.2f} s", flush=True)


@click.command()
@click.argument("checkpoint", type=click.Path(exists=True, path_type=Path), default=REFERENCE)
@click.option("--rounds", default=3)
def main(checkpoint: Path, rounds: int) -> None:
    work = Path("build/benchmarks", digest(checkpoint)).resolve()
    keep_peer_offline(work / "home")
    checkpoint, data, model = Path(shutil.copy(checkpoint, work)), own_copy(DATA, work), work / "ours.onnx"
    fruitjet("export", checkpoint, "--size", 640, "-o", model)
    openvino = their_export(checkpoint, "dynamic_openvino_model", 640, format="openvino", dynamic=True)
    peers = {"Ultralytics, PyTorch": checkpoint, "Ultralytics, OpenVINO": openvino}
    ours = {"fruitjet, ONNX Runtime": ("--backend", "cpu"), "fruitjet, OpenVINO": ("--backend", "openvino")}

    settings = {"data": str(data), "project": str(work), "threads": usable_cores()}
    commands: dict[str, Sequence[object]] = {
        name: [sys.executable, "-c", _VALIDATE.format(model=str(peer), **settings)] for name, peer in peers.items()
    }
    commands |= {name: [*FRUITJET, "eval", model, data, *backend] for name, backend in ours.items()}
    compare("Scoring the validation photos", commands, rounds)

    folder = DATA / "images/train"
    commands = {name: predict_command(peer, folder, threads=usable_cores()) for name, peer in peers.items()}
    commands |= {name: [*FRUITJET, "detect", model, folder, "--json", "-", *backend] for name, backend in ours.items()}
    compare("Detecting in the training photos", commands, rounds)


if __name__ == "__main__":
    main()
