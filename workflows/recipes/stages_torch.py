"""A recipe's checkpoints. Each file is named after all that decides it, so reruns and sweeps find what is done."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fruitjet.core.errors import FruitjetError
from fruitjet.core.files import digest
from fruitjet.core.progress import Progress
from fruitjet.export.trainable_torch import load_trainable
from fruitjet.networks.catalogue import changed, is_spec, read_spec
from fruitjet.networks.checkpoint import Checkpoint
from fruitjet.networks.checkpoints.safetensors_file import save_checkpoint
from fruitjet.training.distillation import Distillation, Teacher
from fruitjet.training.loop import train
from fruitjet.training.preparation import network_for, starting_point
from fruitjet.training.pruning import prune
from fruitjet.training.pruning.sparsity import GroupPenalty
from fruitjet.training.splits import load_splits
from fruitjet.workflows.model_kinds import require_model
from fruitjet.workflows.recipes.papers_torch import Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    """A checkpoint that is made when it is first needed."""

    name: str
    key: str
    path: Path
    make: Callable[[Path], object] | None = None  # None for one that the user gave

    def file(self) -> Path:
        if self.make and not self.path.exists():
            self.make(self.path)
            log.info("Finished %s", self.path)
        return self.path

    def load(self) -> Checkpoint:
        return load_trainable(self.file())


class Experiment:
    """A data set, and the folder that holds what was made from it."""

    def __init__(self, data: Path, folder: Path, progress: Progress) -> None:
        progress("Reading labels", 0, 0)
        self.data, self.folder, self.progress = data, folder, progress
        self.splits = load_splits(data)
        self._data_key = [[digest(path) for path in dataset.files] for dataset in self.splits]
        (folder / "stages").mkdir(parents=True, exist_ok=True)

    def key(self, *settings: object) -> str:
        return hashlib.sha256(repr((self._data_key, settings)).encode()).hexdigest()[:12]

    def stage(self, name: str, settings: object, make: Callable[[Path], object]) -> Stage:
        key = self.key(settings)
        return Stage(name, key, self.folder / "stages" / f"{name}-{key}.safetensors", make)


class Stages:
    def __init__(self, experiment: Experiment, recipe: Recipe) -> None:
        self._experiment, self._recipe = experiment, recipe
        self._data, self._progress = experiment.data, experiment.progress
        self._network = changed(recipe.network, recipe.modules)
        self.unpruned = self._trained("improved" if is_spec(self._network) else "original", self._network)

    def by_name(self) -> dict[str, Stage]:
        """Those that this recipe has, in order. Nothing is made yet."""
        recipe = self._recipe
        stages = [self._trained("baseline", recipe.baseline)] if recipe.baseline else []
        stages.append(self.unpruned)
        if recipe.ratio > 1:
            if recipe.sparse:
                stages.append(self._sparse(self.unpruned))
            stages.append(self._pruned(stages[-1]))
        student = stages[-1]
        stages.append(self._fine_tuned(student))
        if recipe.distill:
            teacher = self._trained("teacher", recipe.teacher) if recipe.teacher else self.unpruned
            stages += [teacher, self._distilled(student, teacher, recipe.distill)]
        return {stage.name: stage for stage in stages}

    def check_teacher(self) -> None:
        """Refuses one that does not suit the student now, and not after hours of training."""
        recipe, names = self._recipe, self._experiment.splits.train.names
        if recipe.distill:
            student, teacher = (self._start(network) for network in (self._network, recipe.teacher or self._network))
            lesson = Distillation(teacher, recipe.distill, recipe.temperature)
            Teacher(lesson, network_for(student, names).head, names, torch.device("cpu"))
        elif recipe.teacher:
            raise FruitjetError("This recipe has no distillation, so a teacher would do nothing. Add --distill.")

    def _start(self, network: str) -> Checkpoint:
        scaled = self._recipe.scaled(network) if is_spec(network) else network
        return starting_point(scaled, self._data, self._recipe.training.seed)

    def _trained(self, name: str, network: str) -> Stage:
        options = self._recipe.training
        if not is_spec(network):
            path = require_model(Path(network))
            return Stage(name, self._experiment.key(digest(path), options.size), path)

        def make(path: Path) -> None:
            train(self._start(network), self._data, path, options, progress=self._progress)

        return self._experiment.stage(name, (read_spec(self._recipe.scaled(network)), options), make)

    def _sparse(self, start: Stage) -> Stage:
        options = self._recipe.but(optimizer="sgd").tuning  # Adam would rescale the penalty

        def make(path: Path) -> None:
            dense = start.load()
            train(dense, self._data, path, options, before_step=GroupPenalty(dense), progress=self._progress)

        return self._experiment.stage("sparse", ("sparse", start.key, options), make)

    def _pruned(self, start: Stage) -> Stage:
        recipe = self._recipe
        settings: dict[str, Any] = {name: getattr(recipe, name) for name in ("method", "ratio", "align", "refit")}

        def make(path: Path) -> None:
            pruned = prune(start.load(), self._data, size=recipe.size, **settings, progress=self._progress)
            save_checkpoint(pruned.checkpoint, path)

        return self._experiment.stage("pruned", (start.key, settings), make)

    def _fine_tuned(self, start: Stage) -> Stage:
        options = self._recipe.tuning

        def make(path: Path) -> None:
            train(start.load(), self._data, path, options, progress=self._progress)

        return self._experiment.stage("fine-tuned", (start.key, options), make)

    def _distilled(self, start: Stage, teacher: Stage, method: str) -> Stage:
        """From the same weights as fine-tuning, and on the same batches: only the lesson differs."""
        options, temperature = self._recipe.tuning, self._recipe.temperature

        def make(path: Path) -> None:
            lesson = Distillation(teacher.load(), method, temperature)
            train(start.load(), self._data, path, options, distillation=lesson, progress=self._progress)

        settings = (start.key, options, teacher.key, method, temperature if method == "response" else None)
        return self._experiment.stage("distilled", settings, make)
