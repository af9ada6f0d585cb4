"""The figures of a stage, taken from its exported model file on this machine's engine."""

import json
from itertools import repeat
from pathlib import Path
from typing import Any

from fruitjet.core.files import write_text
from fruitjet.core.images import read_image
from fruitjet.core.letterbox import shape_of
from fruitjet.engines.base import EngineInfo
from fruitjet.evaluation.accuracy import evaluate
from fruitjet.evaluation.bench.timing import time_serial
from fruitjet.export.checkpoint_torch import export_checkpoint
from fruitjet.runtime import Detector, Frame
from fruitjet.workflows.recipes.stages_torch import Experiment, Stage


def stage_figures(experiment: Experiment, stage: Stage, size: int) -> dict[str, Any]:
    """All but the frame rate. They are kept beside the model file."""
    model = model_file(experiment, stage)
    kept = model.with_suffix(".json")
    if not (model.exists() and kept.exists()):
        card = export_checkpoint(stage.file(), model, size=size, progress=experiment.progress)
        photos = experiment.splits.val
        with Detector(model, frames=[sample.shape for sample in photos.samples]) as detector:
            accuracy = evaluate(detector, photos, experiment.progress).overall.to_json()
        cost = {"parameters": card.parameters, "gflops": card.gflops, "megabytes": model.stat().st_size / 1e6}
        write_text(kept, json.dumps(accuracy | cost))
    return json.loads(kept.read_text())


def model_file(experiment: Experiment, stage: Stage) -> Path:
    return experiment.folder / "stages" / f"{stage.name}-{stage.key}.onnx"


def frame_rate(experiment: Experiment, stage: Stage) -> tuple[float, EngineInfo]:
    """As `bench` times single frames, letterbox and NMS included, on the first validation photo."""
    photo = read_image(experiment.splits.val.samples[0].image)
    with Detector(model_file(experiment, stage), frames=[shape_of(photo)]) as detector:
        return time_serial(detector, repeat(Frame(photo)), experiment.progress).fps, detector.engine.info
