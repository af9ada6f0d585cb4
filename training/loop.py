"""The one training loop: for every network, with or without a teacher, on a CPU or on any number of GPUs."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from fruitjet.core.errors import FruitjetError
from fruitjet.core.progress import Progress, no_progress
from fruitjet.evaluation.metrics import Scores
from fruitjet.networks.checkpoint import Checkpoint
from fruitjet.networks.checkpoints.safetensors_file import save_checkpoint
from fruitjet.networks.network import Network
from fruitjet.training.curves import curves_path, draw_curves
from fruitjet.training.data import Batch, Batches
from fruitjet.training.distillation import Distillation, Teacher
from fruitjet.training.losses import Loss, detection_loss
from fruitjet.training.optimization import (
    fastest_precision,
    learning_rate,
    make_optimizer,
    pace_statistics,
    update_average,
)
from fruitjet.training.options import TrainOptions
from fruitjet.training.preparation import Tapped, network_for
from fruitjet.training.splits import Splits, load_splits
from fruitjet.training.state import Epoch, RunState, read_snapshot, snapshot_path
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
    run = _Run(checkpoint, splits, options, distillation, before_step)
    leads = run.accelerator.is_main_process
    snapshot = run.snapshot_path(output)
    if leads:
        for note in dict.fromkeys(splits.train.notes + splits.val.notes):
            log.warning(note)
    run.resume(snapshot)

    history = run.state.history
    while len(history) < options.epochs:
        try:
            run.train_epoch(progress if leads else no_progress)
        except KeyboardInterrupt:
            if leads and snapshot.exists():
                log.info("Stopped. The same command goes on from %s", snapshot)
            raise
        if leads:
            run.state.save(snapshot)
            if history[-1].accuracy:
                log.info("Epoch %d: mAP50 %.3f, mAP50-95 %.3f", len(history), *history[-1].accuracy.values())
                draw_curves(history, curves_path(output))

    summary = f"{'distilled' if distillation else 'trained'} on {data.resolve().name} for {options.epochs} epochs"
    trained = run.result(options.origin or ", ".join(filter(None, (checkpoint.origin, summary))))
    if leads:
        save_checkpoint(trained.checkpoint, output)
        snapshot.unlink()
    run.accelerator.wait_for_everyone()
    return trained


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
        self._options = replace(options, size=self._size)
        self._splits, self._distillation, self._before_step = splits, distillation, before_step
        self._batches = Batches(splits.train, self._options, start.stride)

        torch.manual_seed(options.seed)
        names, device = splits.train.names, self.accelerator.device
        network = network_for(start, names).train().requires_grad_(True)
        self._teacher = Teacher(distillation, network.head, names, device) if distillation else None
        self._tapped, optimizer = self.accelerator.prepare(Tapped(network), make_optimizer(network, options))
        self.state = RunState(network, optimizer)

    def snapshot_path(self, output: Path) -> Path:
        settings: list[object] = [self._options, self._splits.train.names, self._before_step]
        networks: list[torch.nn.Module] = [self.state.network]
        if lesson := self._distillation:
            settings += [lesson.method, lesson.temperature, lesson.weight]
            networks.append(lesson.teacher.network)
        return snapshot_path(output, settings, networks, self._splits)

    def resume(self, path: Path) -> None:
        """The first process reads for all, since other machines may not see its disk."""
        found = read_snapshot(path) if self.accelerator.is_main_process and path.exists() else None
        if found:
            log.info("Resuming after epoch %d, from %s", len(found.history), path)
        if snapshot := broadcast_object_list([found])[0]:
            self.state.restore(snapshot)

    def train_epoch(self, progress: Progress) -> None:
        epoch, per_epoch = len(self.state.history), len(self._batches)
        steps = self._options.epochs * per_epoch
        own_part = slice(self.accelerator.process_index, None, self.accelerator.num_processes)
        torch.manual_seed(self._options.seed + epoch)  # for layers that drop at random
        losses: Counter[str] = Counter()
        for step, batch in enumerate(self._batches.epoch(epoch, self.accelerator.device, own_part), epoch * per_epoch):
            pace_statistics(self.state.network, step)
            loss = self._loss(batch)
            self._descend(loss, learning_rate(self._options, step, steps))
            update_average(self.state.average, self.state.network, step)
            losses.update({name: term.item() / per_epoch for name, term in loss.terms.items()})
            progress("Training", step + 1, steps)
        if not all(tensor.isfinite().all() for tensor in self.state.average.state_dict().values()):
            raise FruitjetError(f"Training diverged in epoch {epoch + 1}. Use a lower --learning-rate.")
        scores = self._validate(self.state.average) if self._options.is_scored(epoch) else None
        accuracy = {"map50": scores.map50, "map50_95": scores.map50_95} if scores else {}
        self.state.finish_epoch(Epoch(dict(losses), accuracy))

    def result(self, origin: str) -> Trained:
        val, best = self._splits.val, self.state.best
        scores = self._validate(best)
        chosen_from = sum(bool(epoch.accuracy) for epoch in self.state.history)
        accuracy = {"split": val.split, "photos": len(val.samples), **scores.overall.to_json(), "best_of": chosen_from}
        best.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        names = self._splits.train.names
        checkpoint = Checkpoint(best, self._stride, len(names), names, self._size, origin, accuracy)
        return Trained(checkpoint, scores, tuple(self.state.history))

    def _loss(self, batch: Batch) -> Loss:
        outputs = self._tapped(batch.images)
        loss = detection_loss(self.state.network.head, outputs.raw, batch.targets)
        if self._teacher is None:
            return loss
        with self.accelerator.autocast():
            answer = self._teacher.answer(batch.images)
        return self._teacher.add_lesson(loss, outputs, answer)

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
        return validate(network, self._splits.val, self._size, self._stride)
