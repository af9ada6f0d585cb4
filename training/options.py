"""The settings of one training run."""

from dataclasses import dataclass, field

from fruitjet.core.errors import FruitjetError
from fruitjet.training.augmentation import AUGMENTATIONS

LEARNING_RATES = {"adamw": 0.002, "sgd": 0.01}
_LIMITS = {
    "epochs": (1, 100_000),
    "size": (64, 4096),
    "batch": (2, 4096),  # a BatchNorm that follows a global pool cannot train on one photo
    "learning_rate": (1e-8, 1),
    "validations": (1, 100_000),
    "seed": (0, 2**32),
}


@dataclass(frozen=True)
class TrainOptions:
    epochs: int = 100
    size: int | None = None  # the photos' long side; None takes the checkpoint's, else 640
    batch: int = 16  # photos in one step, over all processes
    optimizer: str = "adamw"  # or "sgd"
    learning_rate: float | None = None  # at its peak; None takes the optimiser's in LEARNING_RATES
    augment: str = "standard"  # one of AUGMENTATIONS
    validations: int = 10  # how many epochs are scored. The best of them is kept, so 1 keeps the last
    seed: int = 0
    origin: str = field(default="", repr=False)  # for the card, in place of a summary. No weight depends on it
    # In photo pixels: 0 uses whole photos, and None takes the checkpoint's tile, or else lets the labels decide.
    tile: int | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name, (least, most) in _LIMITS.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                raise FruitjetError(f"--{name.replace('_', '-')} must be from {least} to {most}, not {value}.")
        for name, known in (("optimizer", LEARNING_RATES), ("augment", AUGMENTATIONS)):
            if getattr(self, name) not in known:
                raise FruitjetError(f"--{name} must be one of {', '.join(known)}, not {getattr(self, name)}.")

    def is_scored(self, epoch: int) -> bool:
        """Epochs count from 0. The last is always scored."""
        return (epoch + 1) * self.validations // self.epochs > epoch * self.validations // self.epochs
