"""The training photos that pruning looks at."""

import math
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from fruitjet.core.errors import DataError
from fruitjet.evaluation.datasets import Dataset
from fruitjet.evaluation.names import are_neutral
from fruitjet.networks.checkpoint import Checkpoint
from fruitjet.training.data import Batch, Batches
from fruitjet.training.losses import Targets
from fruitjet.training.options import TrainOptions
from fruitjet.training.splits import Splits, load_splits
from fruitjet.training.tiles import cut_into_tiles

_LABELLED = 32
_UNLABELLED = 64
_MOST_PIXELS = 64 * 512 * 512  # refitting holds the maps of all its photos at once


def own_splits(checkpoint: Checkpoint, data: Path) -> Splits:
    """The data, which must have the checkpoint's classes and no others."""
    splits = load_splits(data, checkpoint.names)
    names = splits.train.names
    if names != checkpoint.names and not (are_neutral(checkpoint.names) and len(names) == checkpoint.classes):
        raise DataError(
            f"The checkpoint's {checkpoint.classes} classes are not the {len(names)} of {data}. "
            "Give the data that it was trained on, or train it on this data first: fruitjet train"
        )
    return splits


def labelled_photos(checkpoint: Checkpoint, data: Path, size: int | None) -> list[Batch]:
    """One in each batch."""
    images, targets = _first_batch(checkpoint, own_splits(checkpoint, data).train, size, _LABELLED)
    photos = zip(images.split(1), targets.boxes.split(1), targets.class_ids.split(1), strict=True)
    return [Batch(image, Targets(boxes, class_ids)) for image, boxes, class_ids in photos]


def unlabelled_photos(checkpoint: Checkpoint, photos: Dataset, size: int | None) -> Tensor:
    images = _first_batch(checkpoint, photos, size, _UNLABELLED).images
    return images[: max(1, _MOST_PIXELS // images[0, 0].numel())]


def _first_batch(checkpoint: Checkpoint, dataset: Dataset, size: int | None, count: int) -> Batch:
    """For a model that runs on tiles, the batch is of tiles."""
    size = checkpoint.input_size(size)
    if checkpoint.tile:  # cutting every photo would take minutes
        dataset = replace(dataset, samples=dataset.samples[:: math.ceil(len(dataset.samples) / count)])
    with cut_into_tiles(dataset, checkpoint.tile, size) as photos:
        options = TrainOptions(size=size, batch=max(2, min(count, len(photos.samples))), augment="none")
        return next(Batches(photos, options, checkpoint.stride).epoch(0))
