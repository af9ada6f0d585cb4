"""Each paper's settings, at the paper's full size."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from fruitjet.core.errors import FruitjetError
from fruitjet.export.trainable_torch import load_trainable
from fruitjet.networks.catalogue import changed, is_spec, read_spec
from fruitjet.networks.checkpoints.safetensors_file import DEFAULT_SIZE
from fruitjet.networks.designs.wiring import STRIDES
from fruitjet.training.options import TrainOptions
from fruitjet.workflows.model_kinds import names_a_file, require_model


@dataclass(frozen=True)
class Recipe:
    network: str  # a spec, or the path of a trained checkpoint
    baseline: str | None
    training: TrainOptions
    width: float = 1.0  # of every network that is built, as a share of its spec's
    modules: str = ""  # changes to `network`, as in a spec
    tune_epochs: int | None = None  # of each later training. The papers give none: the default is a third
    sparse: bool = False  # whether sparse training comes before pruning
    method: str = "lamp"
    ratio: float = 1.0  # 1 leaves pruning out
    align: int = 8
    refit: bool = False
    distill: str | None = None
    teacher: str | None = None  # a spec or a checkpoint's path; None is the unpruned network
    temperature: float = 20.0

    def __post_init__(self) -> None:
        if not 1 <= self.ratio < math.inf:
            raise FruitjetError(f"The ratio must be 1 or more, not {self.ratio:g}.")
        if self.size % max(STRIDES):
            raise FruitjetError(f"The size must be a multiple of {max(STRIDES)}, and {self.size} is not.")
        if self.modules and not is_spec(self.network):
            raise FruitjetError("A checkpoint's modules cannot be changed. Name a paper in its place.")

    @property
    def size(self) -> int:
        return self.training.size or DEFAULT_SIZE

    @property
    def tuning(self) -> TrainOptions:
        return replace(self.training, epochs=self.tune_epochs or math.ceil(self.training.epochs / 3))

    def scaled(self, spec: str) -> str:
        return changed(spec, f"width={read_spec(spec).width * self.width:g}") if self.width != 1 else spec

    def but(self, **changes: Any) -> "Recipe":
        """`changes` are its own fields or those of its training. None changes nothing."""
        given = {name: value for name, value in changes.items() if value is not None}
        training = {field.name: given.pop(field.name) for field in fields(TrainOptions) if field.name in given}
        if training.get("optimizer", self.training.optimizer) != self.training.optimizer:
            training.setdefault("learning_rate", None)  # the paper's rate was for its own optimiser
        return replace(self, training=replace(self.training, **training), **given)


# The last epoch is kept: choosing the best would flatter the table, which scores on the same photos.
_COMMON = TrainOptions(size=DEFAULT_SIZE, augment="papers", validations=1)

PAPERS = {
    "melon": Recipe(
        "melon",
        "yolov8",
        replace(_COMMON, epochs=300, batch=64, optimizer="sgd"),
        ratio=3.0,
        distill="block-correlation",
    ),
    "passion-fruit": Recipe(
        "passion-fruit",
        "yolov5",
        replace(_COMMON, epochs=70, batch=8, optimizer="adamw", learning_rate=0.001),
        align=4,
        distill="response",
        teacher="yolov5:width=1.25,depth=1.33",
    ),
    "pineapple": Recipe(
        "pineapple",
        "yolov7-tiny",
        replace(_COMMON, epochs=300, batch=16, optimizer="sgd"),
        sparse=True,
        method="group",
        ratio=2.5,
        align=4,
    ),
}


def recipe_for(start: str) -> Recipe:
    """A paper's recipe by its name, or plain settings for the checkpoint at that path."""
    if start.lower() in PAPERS:
        return PAPERS[start.lower()]
    if is_spec(start) or not names_a_file(start):
        raise FruitjetError(f"{start} is neither a checkpoint nor one of the papers: {', '.join(PAPERS)}.")
    size = load_trainable(require_model(Path(start))).input_size()
    return Recipe(start, None, TrainOptions(size=size, validations=1), ratio=2.0, distill="cross-task")
