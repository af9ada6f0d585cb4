"""The one training loop: for every network, with or without a teacher, on a CPU or on any number of GPUs."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from fruitjet.core.errors import FruitjetError
from fruitjet.core.progress import Progress, no_progress
from fruitjet.evaluation.metrics import Scores
from fruitjet.evaluation.tile_choice import choose_tile
from fruitjet.networks.checkpoint import Checkpoint
from fruitjet.networks.checkpoints.safetensors_file import save_checkpoint
from fruitjet.networks.network import Network
from fruitjet.training.curves import curves_path, draw_curves
from fruitjet.training.data import Batch, Batches, loader_workers
from fruitjet.training.distillation import Distillation, Teacher
from fruitjet.training.losses import Loss, detection_loss
from fruitjet.training.optimization import (
    fastest_precision,
    learned_values,
    learning_rate,
    make_optimizer,
    pace_statistics,
    update_average,
)
from fruitjet.training.options import TrainOptions
from fruitjet.training.preparation import Tapped, network_for, restore_batch_norm
from fruitjet.training.splits import Splits, load_splits
from fruitjet.training.state import Epoch, RunState, read_snapshot, snapshot_path
from fruitjet.training.tiles import cut_into_tiles
from fruitjet.training.validation import validate

__all__ = ["TrainOptions", "Trained", "train"]

_MAX_GRADIENT_NORM = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    checkpoint: Checkpoint  # the averaged weights of the best scored epoch
    accuracy: Scores  # theirs, on the validation photos
    history: tuple[Epoch, ...]


@contextmanager
def _explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise FruitjetError("The GPU ran out of memory. Use a smaller --batch or --size.") from error


@_explaining_lack_of_memory()
def train(
    checkpoint: Checkpoint,
    data: Path,
    output: Path,
    options: TrainOptions,
    *,
    distillation: Distillation | None = None,
    before_step: Callable[[Network], None] | None = None,
    progress: Progress = no_progress,
) -> Trained:
    """Trains a copy of the checkpoint, and writes `output` once it is done. The same call after a kill resumes.

    `before_step` gets that copy at every step, when its gradients are unscaled and not yet clipped. Its `repr`
    counts among the settings that a resumed run must share.
    """
    progress("Reading labels", 0, 0)
    splits = load_splits(data, checkpoint.names)
    size = checkpoint.input_size(options.size)
    tile, tile_note = choose_tile(splits.train, size, options.tile, checkpoint.tile)
    with cut_into_tiles(splits.train, tile, size, progress) as photos:
        options = replace(options, size=size, tile=tile)
        run = _Run(checkpoint, splits._replace(train=photos), options, distillation, before_step)
        leads = run.accelerator.is_main_process
        for note in dict.fromkeys((*splits.train.notes, *splits.val.notes, tile_note)):
            if note and leads:
                log.warning(note)
        snapshot = run.snapshot_path(output)
        run.resume(snapshot)
        _train_remaining_epochs(run, output, snapshot, progress if leads else no_progress)

    summary = f"{'distilled' if distillation else 'trained'} on {data.resolve().name} for {options.epochs} epochs"
    trained = run.result(options.origin or ", ".join(filter(None, (checkpoint.origin, summary))))
    if leads:
        save_checkpoint(trained.checkpoint, output)
        snapshot.unlink()
    run.accelerator.wait_for_everyone()
    return trained


def _train_remaining_epochs(run: "_Run", output: Path, snapshot: Path, progress: Progress) -> None:
    leads, history = run.accelerator.is_main_process, run.state.history
    try:
        for epoch in run.epochs(progress):
            if leads:
                run.state.save(snapshot)
            if leads and epoch.accuracy:
                log.info("Epoch %d: mAP50 %.3f, mAP50-95 %.3f", len(history), *epoch.accuracy.values())
                draw_curves(history, curves_path(output))
    except KeyboardInterrupt:
        if leads and snapshot.exists():
            log.info("Stopped. The same command resumes from %s", snapshot)
        raise


class _Run:
    def __init__(
        self,
        start: Checkpoint,
        splits: Splits,
        options: TrainOptions,
        distillation: Distillation | None,
        before_step: Callable[[Network], None] | None,
    ) -> None:
        self.accelerator = Accelerator(cpu=not torch.cuda.is_available(), mixed_precision=fastest_precision())
        if options.batch < 2 * self.accelerator.num_processes:
            raise FruitjetError(f"Each process needs two photos. Use --batch {2 * self.accelerator.num_processes}.")
        self._stride = start.stride
        self._size = start.input_size(options.size)
        self._options = options
        self._splits, self._distillation, self._before_step = splits, distillation, before_step
        self._batches = Batches(splits.train, self._options, start.stride)

        torch.manual_seed(options.seed)
        names, device = splits.train.names, self.accelerator.device
        network = network_for(start, names)
        restore_batch_norm(network, splits.train, self._size, start.stride)
        network.train().requires_grad_(True)
        self._teacher = Teacher(distillation, network.head, names, device) if distillation else None
        self._tapped, optimizer = self.accelerator.prepare(Tapped(network), make_optimizer(network, options))
        self.state = RunState(network, optimizer)

    def snapshot_path(self, output: Path) -> Path:
        settings: list[object] = [self._options, self._splits.train.names, self._before_step]
        networks: list[torch.nn.Module] = [self.state.network]
        if distillation := self._distillation:
            settings += [distillation.method, distillation.temperature, distillation.weight]
            networks.append(distillation.teacher.network)
        return snapshot_path(output, settings, networks, self._splits)

    def resume(self, path: Path) -> None:
        """The first process reads for all, since other machines may not see its disk."""
        found = read_snapshot(path) if self.accelerator.is_main_process and path.exists() else None
        if found:
            log.info("Resuming after epoch %d, from %s", len(found.history), path)
        if snapshot := broadcast_object_list([found])[0]:
            self.state.restore(snapshot)

    def epochs(self, progress: Progress) -> Iterator[Epoch]:
        """Trains the epochs that remain, and gives each as it ends."""
        accelerator, remaining = self.accelerator, range(len(self.state.history), self._options.epochs)
        own_part = slice(accelerator.process_index, None, accelerator.num_processes)
        batches = self._batches.epochs(remaining, accelerator.device, own_part, loader_workers(accelerator.device))
        for number in remaining:
            losses = self._train_epoch(number, islice(batches, len(self._batches)), progress)
            if not torch.nn.utils.get_total_norm(learned_values(self.state.average), math.inf).isfinite():
                raise FruitjetError(f"Training diverged in epoch {number + 1}. Use a lower --learning-rate.")
            scores = self._validate(self.state.average) if self._options.is_scored(number) else None
            epoch = Epoch(losses, {"map50": scores.map50, "map50_95": scores.map50_95} if scores else {})
            self.state.finish_epoch(epoch)
            yield epoch

    def _train_epoch(self, number: int, batches: Iterator[Batch], progress: Progress) -> dict[str, float]:
        """Gives the mean losses. They are read only at the end, because each read makes the host wait for a GPU."""
        steps = self._options.epochs * len(self._batches)
        torch.manual_seed(self._options.seed + number)  # for layers that drop at random
        losses = []
        for step, batch in enumerate(batches, number * len(self._batches)):
            pace_statistics(self.state.network, step)
            loss = self._loss(batch)
            self._descend(loss, learning_rate(self._options, step, steps))
            update_average(self.state.average, self.state.network, step)
            losses.append(torch.stack(list(loss.terms.values())).detach())
            progress("Training", step + 1, steps)
        return dict(zip(loss.terms, torch.stack(losses).mean(0).tolist(), strict=True))

    def result(self, origin: str) -> Trained:
        val, best = self._splits.val, self.state.best
        scores = self._validate(best)
        chosen_from = sum(bool(epoch.accuracy) for epoch in self.state.history)
        accuracy = {"split": val.split, "photos": len(val.samples), **scores.overall.to_json(), "best_of": chosen_from}
        best.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        names = self._splits.train.names
        checkpoint = Checkpoint(best, self._stride, len(names), names, self._size, origin, accuracy, self._options.tile)
        return Trained(checkpoint, scores, tuple(self.state.history))

    def _loss(self, batch: Batch) -> Loss:
        outputs = self._tapped(batch.images)
        loss = detection_loss(self.state.network.head, outputs.raw, batch.targets)
        if self._teacher is None:
            return loss
        with self.accelerator.autocast():
            answer = self._teacher.answer(batch.images)
        return self._teacher.add_terms(loss, outputs, answer)

    def _descend(self, loss: Loss, rate: float) -> None:
        network, optimizer = self.state.network, self.state.optimizer
        self.accelerator.backward(loss.total * self.accelerator.num_processes)  # their gradients are averaged
        self.accelerator.unscale_gradients(optimizer)
        if self._before_step:
            self._before_step(network)
        torch.nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()

    def _validate(self, network: Network) -> Scores:
        return validate(network, self._splits.val, self._size, self._stride, self._options.tile)
