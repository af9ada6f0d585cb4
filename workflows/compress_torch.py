"""Makes a detector faster by a measured factor: prune, time the real engine, distil, export."""

import logging
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fruitjet.core.card import ModelCard, read_card
from fruitjet.core.errors import FruitjetError
from fruitjet.core.images import read_image
from fruitjet.core.progress import Progress, no_progress
from fruitjet.evaluation.accuracy import Accuracy, evaluate
from fruitjet.evaluation.datasets import Dataset
from fruitjet.evaluation.tile_choice import choose_tile
from fruitjet.export.checkpoint_torch import export_checkpoint
from fruitjet.export.trainable_torch import load_trainable
from fruitjet.networks.checkpoint import Checkpoint
from fruitjet.networks.surgery import with_relu
from fruitjet.runtime import Detector
from fruitjet.runtime.telemetry.machine import identify
from fruitjet.training.distillation import Distillation
from fruitjet.training.loop import TrainOptions, train
from fruitjet.training.pruning import Pruned, TimePruner
from fruitjet.training.pruning.photos import own_splits
from fruitjet.workflows.boards.measuring import Timing, frame_rates_on
from fruitjet.workflows.boards.ssh import Board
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
    timing: Timing
    pruned: Pruned | None  # as it was before distillation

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
    relu: bool = False,
    code: Path | None = None,
    backend: str | None = None,
    board: Board | None = None,
    progress: Progress = no_progress,
) -> Compressed:
    """Writes the model file `output`, and its checkpoint at `checkpoint_path(output)`.

    It times `backend`, on `board` if there is one. The default here is the CPU, whose time follows the network's work
    as a Nano's does. A large GPU spends most of a small network's time on launching kernels, which pruning leaves.
    """
    if not (1 < speedup < math.inf or (relu and speedup == 1)):
        raise FruitjetError(f"The speed-up must be above 1, not {speedup:g}. With --relu, 1 prunes nothing.")
    original = load_trainable(source, code)
    splits = own_splits(original, data)
    size = original.input_size(options.size)
    tile, tile_note = choose_tile(splits.train, size, options.tile, original.tile)
    if tile_note:
        log.warning(tile_note)
    original = replace(original, tile=tile)
    with tempfile.TemporaryDirectory() as folder:
        progress("Exporting the original", 0, 0)
        baseline = Path(folder, "original.onnx")
        export_checkpoint(original, baseline, size=size)
        timer = _Timer(baseline, splits.train, size, backend, board, progress)

        def convert(checkpoint: Checkpoint) -> Checkpoint:
            return replace(checkpoint, network=with_relu(checkpoint.trainable)) if relu else checkpoint

        pruned = (
            _prune(speedup, TimePruner(original, splits.train, size), timer, convert, progress) if speedup > 1 else None
        )
        # Choosing an epoch by its score would flatter that score.
        options = replace(options, size=size, tile=tile or 0, validations=1)
        student = convert(pruned.checkpoint if pruned else original)
        train(student, data, checkpoint_path(output), options, distillation=Distillation(original), progress=progress)
        progress("Exporting", 0, 0)
        export_checkpoint(checkpoint_path(output), output, size=size)
        timing = timer.on_target(output)
        with timer.opened(output) as detectors:
            before, after = (
                Measured(detector.card, fps, evaluate(detector, splits.val, progress), model.stat().st_size / 1e6)
                for model, detector, fps in zip((baseline, output), detectors, timing.rates, strict=True)
            )
    return Compressed(before, after, timing, pruned)


class _Timer:
    """Times a model beside the original: at one size, on one back end, on the same photos."""

    def __init__(
        self, baseline: Path, photos: Dataset, size: int, backend: str | None, board: Board | None, progress: Progress
    ) -> None:
        self._baseline, self._size, self._board, self._progress = baseline, size, board, progress
        self._board_backend = backend or "auto"
        self._backend = "cpu" if board or backend is None else backend
        count = 1 if read_card(baseline).tile else _TIMED_PHOTOS  # one photo has many tiles
        self._photos = [sample.image for sample in photos.samples[:: math.ceil(len(photos.samples) / count)]]
        self._frames = list({sample.shape for sample in photos.samples})
        # A board must build an engine for each trial, so the search comes close here first.
        self.stages = [self.here, self.on_target] if board else [self.here]

    def export(self, checkpoint: Checkpoint) -> Path:
        trial = self._baseline.with_name("trial.onnx")
        export_checkpoint(checkpoint, trial, size=self._size)
        return trial

    def here(self, model: Path) -> Timing:
        with self.opened(model) as detectors:
            rates = compare_frame_rates(detectors, [read_image(photo) for photo in self._photos])
        return Timing(rates, str(identify()), str(detectors[1].engine.info))

    def on_target(self, model: Path) -> Timing:
        if self._board is None:
            return self.here(model)
        models = [self._baseline, model]
        return frame_rates_on(self._board, models, self._photos, self._frames, self._board_backend, self._progress)

    @contextmanager
    def opened(self, model: Path) -> Iterator[tuple[Detector, Detector]]:
        with (
            Detector(self._baseline, backend=self._backend, frames=self._frames) as original,
            Detector(model, backend=original.engine.info.backend, frames=self._frames) as other,
        ):
            yield original, other


def _prune(
    speedup: float, pruner: TimePruner, timer: _Timer, convert: Callable[[Checkpoint], Checkpoint], progress: Progress
) -> Pruned:
    """Cuts deeper until each of the timer's stages measures the speed-up. Only the last stage can refuse it."""
    goal = ratio = speedup * _MARGIN
    for measure in timer.stages:
        while True:
            progress("Pruning and timing", 0, 0)
            pruned = pruner.prune(min(ratio, pruner.highest_ratio))
            timing = measure(timer.export(convert(pruned.checkpoint)))
            measured = timing.rates[1] / timing.rates[0]
            log.info("At %.2f GFLOPs it runs %.2f times as fast on %s.", pruned.gflops_after, measured, timing.machine)
            if measured >= goal or ratio >= pruner.highest_ratio:
                break
            # Part of a frame's time, such as letterbox and NMS, does not shrink: the layers must make up for it.
            ratio *= max((goal / measured) ** 1.25, 1.02)
    if measured < goal:
        raise FruitjetError(
            f"Pruned as far as it goes, the model runs {measured:.2f} times as fast, which leaves no room for "
            f"{speedup:g}. Ask for a lower --speedup. A smaller input, or fruitjet quantize, can add to it."
        )
    return pruned
