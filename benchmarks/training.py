"""Training speed beside Ultralytics', on the CPU: python -m benchmarks.training

Both train the reference on pictures of the same size, in batches of 16, with mosaics and with the photos cached in
memory. Ultralytics gets every core, which is more than its default.
"""

import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

import click
import torch

from benchmarks.clips import DATA, REFERENCE
from benchmarks.peer import keep_peer_offline, own_copy
from fruitjet.engines.lanes import usable_cores
from fruitjet.training.data import Batches
from fruitjet.training.loop import TrainOptions, train
from fruitjet.training.preparation import starting_point
from fruitjet.training.splits import load_splits

BATCH = 16
_WARM_UP_BATCHES, _TIMED_BATCHES = 25, 75


def pictures_per_second(batches: Iterator[object]) -> float:
    for _ in islice(batches, _WARM_UP_BATCHES):
        pass
    started = time.perf_counter()
    return BATCH * sum(1 for _ in islice(batches, _TIMED_BATCHES)) / (time.perf_counter() - started)


def their_batches(data: Path, side: int, workers: int) -> Iterator[object]:
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset
    from ultralytics.data.utils import check_det_dataset

    description = check_det_dataset(str(data))
    dataset = build_yolo_dataset(
        get_cfg(overrides={"imgsz": side, "cache": "ram"}), description["train"], BATCH, description
    )
    loader = build_dataloader(dataset, BATCH, workers)
    while True:
        for batch in loader:
            yield batch["img"].float() / 255  # as their trainer does


class _FinishedError(Exception):
    pass


class StepClock:
    """Ends a training after some steps. The first two are left out, because they set things up."""

    def __init__(self, steps: int) -> None:
        self._steps, self._ends = steps, []

    def tick(self) -> None:
        self._ends.append(time.perf_counter())
        if len(self._ends) == self._steps + 2:
            raise _FinishedError

    def seconds(self) -> float:
        return statistics.median(end - start for start, end in pairwise(self._ends[1:]))


def our_step(data: Path, size: int, work: Path, steps: int) -> float:
    clock = StepClock(steps)
    try:
        train(
            starting_point(str(REFERENCE), data),
            data,
            work / "ours.safetensors",
            TrainOptions(size=size, batch=BATCH),
            progress=lambda stage, done, total: stage == "Training" and clock.tick(),
        )
    except _FinishedError:
        return clock.seconds()
    raise AssertionError("The training ended early.")


def their_step(data: Path, side: int, work: Path, steps: int) -> float:
    from ultralytics import YOLO

    clock, model = StepClock(steps), YOLO(shutil.copy(REFERENCE, work))
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(usable_cores()))
    model.add_callback("on_train_batch_end", lambda _: clock.tick())
    try:
        model.train(data=data, imgsz=side, batch=BATCH, cache="ram", device="cpu", plots=False, project=work)
    except _FinishedError:
        return clock.seconds()
    raise AssertionError("The training ended early.")


@click.command()
@click.option("--size", default=640)
@click.option("--steps", default=8, help="How many training steps to time.")
def main(size: int, steps: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        keep_peer_offline(work / "home")
        data = own_copy(DATA, work)
        batches = Batches(load_splits(data).train, TrainOptions(size=size, batch=BATCH), 32)
        print(f"Pictures of {batches.side}x{batches.side}, {len(batches)} steps in an epoch")
        for workers in (0, usable_cores()):
            ours = pictures_per_second(batches.epochs(range(10), torch.device("cpu"), slice(None), workers))
            theirs = pictures_per_second(their_batches(data, batches.side, workers))
            print(f"Loader, {workers} workers: fruitjet {ours:.0f} pictures/s, Ultralytics {theirs:.0f}")
        torch.set_num_threads(usable_cores())
        ours, theirs = our_step(data, size, work, steps), their_step(data, batches.side, work, steps)
        print(f"An epoch: fruitjet {ours * len(batches):.1f} s, Ultralytics {theirs * len(batches):.1f} s")


if __name__ == "__main__":
    main()
