"""Makes a detector faster by a measured factor: prune, time the real engine, distil, export."""

import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fruitjet.core.card import ModelCard
from fruitjet.core.errors import FruitjetError
from fruitjet.core.images import read_image
from fruitjet.core.progress import Progress, no_progress
from fruitjet.evaluation.accuracy import Accuracy, evaluate
from fruitjet.evaluation.datasets import Dataset
from fruitjet.export.checkpoint_torch import export_checkpoint
from fruitjet.networks.checkpoint import load_checkpoint
from fruitjet.networks.checkpoints.safetensors_file import save_checkpoint
from fruitjet.runtime import Detector
from fruitjet.runtime.telemetry.machine import Machine, identify
from fruitjet.training.distillation import Distillation
from fruitjet.training.loop import TrainOptions, train
from fruitjet.training.pruning import Pruned, TimePruner
from fruitjet.training.pruning.photos import own_splits
from fruitjet.workflows.frame_rates import compare_frame_rates

_TIMED_PHOTOS = 8
_MARGIN = 1.03  # so that noise cannot take the final measurement below the goal

log = logging.getLogger(__name__)


class Measured(NamedTuple):
    card: ModelCard
    fps: float
    accuracy: Accuracy  # on the validation photos, which play no part in any choice
    megabytes: float


@dataclass(frozen=True)
class Compressed:
    before: Measured
    after: Measured
    machine: Machine
    pruned: Pruned  # as it was before distillation

    @property
    def speedup(self) -> float:
        return self.after.fps / self.before.fps


def checkpoint_path(output: Path) -> Path:
    """Not NAME.safetensors, which may well be the user's own."""
    return output.with_suffix(".compressed.safetensors")


def compress(
    source: Path,
    data: Path,
    output: Path,
    speedup: float,
    options: TrainOptions,
    *,
    backend: str = "auto",
    progress: Progress = no_progress,
) -> Compressed:
    """Writes the model file `output`, and its checkpoint at `checkpoint_path(output)`."""
    if not 1 < speedup < math.inf:
        raise FruitjetError(f"The speed-up must be above 1, not {speedup:g}.")
    original = load_checkpoint(source)
    splits = own_splits(original, data)
    with tempfile.TemporaryDirectory() as folder:
        progress("Exporting the original", 0, 0)
        baseline = Path(folder, "original.onnx")
        size = export_checkpoint(source, baseline, size=options.size).size
        track = _Track(baseline, splits.train, backend)
        progress("Weighing channels", 0, 0)
        pruned = _prune_until(speedup, TimePruner(original, data, size), track, progress)

        options = replace(options, size=size, validations=1)  # choosing an epoch by its score would flatter that score
        lesson = Distillation(original)
        train(pruned.checkpoint, data, checkpoint_path(output), options, distillation=lesson, progress=progress)
        progress("Exporting", 0, 0)
        export_checkpoint(checkpoint_path(output), output, size=size)
        with track.opened(output) as detectors:
            before, after = (
                Measured(detector.card, fps, evaluate(detector, splits.val, progress), model.stat().st_size / 1e6)
                for model, detector, fps in zip(
                    (baseline, output), detectors, compare_frame_rates(detectors, track.images), strict=True
                )
            )
            return Compressed(before, after, identify(), pruned)


class _Track:
    """Runs a model beside the original: at its size, on one back end, on the same photos."""

    def __init__(self, baseline: Path, dataset: Dataset, backend: str) -> None:
        self._baseline, self._backend = baseline, backend
        samples = dataset.samples[:: math.ceil(len(dataset.samples) / _TIMED_PHOTOS)]
        self.images = [read_image(sample.image) for sample in samples]
        self._frames = list({sample.shape for sample in dataset.samples})

    @contextmanager
    def opened(self, model: Path) -> Iterator[tuple[Detector, Detector]]:
        with (
            Detector(self._baseline, backend=self._backend, frames=self._frames) as original,
            Detector(
                model, backend=original.engine.info.backend, frames=self._frames, size=original.card.size
            ) as other,
        ):
            yield original, other

    def speedup(self, pruned: Pruned) -> float:
        saved, model = self._baseline.with_name("trial.safetensors"), self._baseline.with_name("trial.onnx")
        save_checkpoint(pruned.checkpoint, saved)
        export_checkpoint(saved, model)
        with self.opened(model) as detectors:
            before, after = compare_frame_rates(detectors, self.images)
        return after / before


def _prune_until(speedup: float, pruner: TimePruner, track: _Track, progress: Progress) -> Pruned:
    goal = ratio = speedup * _MARGIN
    while True:
        progress("Pruning and timing", 0, 0)
        pruned = pruner.prune(min(ratio, pruner.highest_ratio))
        measured = track.speedup(pruned)
        log.info("At %.2f GFLOPs it runs %.2f times as fast.", pruned.gflops_after, measured)
        if measured >= goal:
            return pruned
        if ratio >= pruner.highest_ratio:
            raise FruitjetError(
                f"Pruned as far as it goes, the model runs {measured:.2f} times as fast here, which leaves no room for "
                f"{speedup:g}. Ask for a lower --speedup. A smaller input, or fruitjet quantize, can add to it."
            )
        # Part of a frame's time, such as letterbox and NMS, does not shrink: the layers must make up for it.
        ratio *= max((goal / measured) ** 1.25, 1.02)
