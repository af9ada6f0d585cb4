"""Batches of augmented pictures. Each depends only on seed, epoch and position, so a resumed run sees the same."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fruitjet.core.images import read_image
from fruitjet.core.letterbox import Letterbox, Shape
from fruitjet.evaluation.datasets import Dataset, Sample
from fruitjet.networks.checkpoints.safetensors_file import DEFAULT_SIZE
from fruitjet.training.augmentation import AUGMENTATIONS, Labelled, make_picture
from fruitjet.training.losses import NO_OBJECT, Targets
from fruitjet.training.options import TrainOptions

_CACHE_BYTES = 2 * 2**30
_THREADS = 4
_MOSAIC_SHARE = 0.9  # of the epochs. The last ones see single photos, as a camera gives them


class Batch(NamedTuple):
    images: Tensor  # float32 [batch, 3, side, side]: RGB, 0 to 1
    targets: Targets


class Batches:
    """`Batches(load_splits(data, names).train, options, stride).epoch(0)` gives batches outside the loop too."""

    def __init__(self, dataset: Dataset, options: TrainOptions, stride: int) -> None:
        self._samples = dataset.samples
        self._options = options
        size = options.size or DEFAULT_SIZE
        # As many pixels as a typical photo has: padding each to a full square would cost up to 78% more time.
        area = np.median([math.prod(_scaled_shape(sample, size)) for sample in dataset.samples])
        self.side = max(2, round(math.sqrt(area) / stride)) * stride
        self._photo = lru_cache(_CACHE_BYTES // (3 * int(area)))(partial(_read_scaled, size=size))

    def __len__(self) -> int:
        return math.ceil(len(self._samples) / self._options.batch)

    def epoch(self, epoch: int, device: torch.device | str = "cpu", part: slice = slice(None)) -> Iterator[Batch]:
        """`part` is this process's share of each batch. The last batch is filled up from the first."""
        order = np.random.default_rng([self._options.seed, epoch]).permutation(len(self._samples))
        positions = np.arange(len(self) * self._options.batch).reshape(len(self), -1)[:, part]
        picture = partial(self._picture, epoch, order)
        with ThreadPoolExecutor(_THREADS) as pool:
            ready = pool.map(picture, positions[0])
            for following in (*positions[1:], ()):
                pictures = list(ready)
                ready = pool.map(picture, following)  # drawn while the network works
                yield _collate(pictures, device)

    def _picture(self, epoch: int, order: np.ndarray, position: int) -> Labelled:
        rng = np.random.default_rng([self._options.seed, epoch, position + 1])
        amounts = AUGMENTATIONS[self._options.augment]
        mosaic = amounts.mosaic and epoch < _MOSAIC_SHARE * self._options.epochs
        chosen = [order[position % len(order)], *rng.choice(order, 3 if mosaic else 0)]
        return make_picture([self._photo(self._samples[index]) for index in chosen], self.side, amounts, rng)


def _scaled_shape(sample: Sample, size: int) -> Shape:
    return Letterbox.fit(sample.shape, Shape(size, size)).scaled


def _read_scaled(sample: Sample, size: int) -> Labelled:
    scaled = _scaled_shape(sample, size)
    image = cv2.resize(read_image(sample.image), scaled[::-1])  # linear, as the letterbox is when the model runs
    labels = sample.labels[~sample.labels.crowd]
    return Labelled(image, labels.boxes * np.tile(np.divide(scaled, sample.shape)[::-1], 2), labels.class_ids)


def _collate(pictures: Sequence[Labelled], device: torch.device | str) -> Batch:
    pixels = torch.from_numpy(np.stack([cv2.cvtColor(picture.image, cv2.COLOR_BGR2RGB) for picture in pictures]))
    boxes = pad_sequence([torch.from_numpy(picture.boxes).float() for picture in pictures], True)
    class_ids = pad_sequence([torch.from_numpy(picture.class_ids) for picture in pictures], True, NO_OBJECT)
    return Batch(pixels.to(device).permute(0, 3, 1, 2) / 255, Targets(boxes.to(device), class_ids.to(device)))
