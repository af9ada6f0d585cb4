"""Batches of augmented pictures. Each depends only on seed, epoch and position, so a resumed run sees the same."""

import math
import mmap
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from fruitjet.core.errors import FruitjetError
from fruitjet.core.images import read_image
from fruitjet.core.letterbox import Letterbox, Shape
from fruitjet.engines.lanes import usable_cores
from fruitjet.evaluation.datasets import Dataset, Sample
from fruitjet.networks.checkpoints.safetensors_file import DEFAULT_SIZE
from fruitjet.training.augmentation import AUGMENTATIONS, Labelled, make_picture
from fruitjet.training.losses import NO_OBJECT, Targets
from fruitjet.training.options import TrainOptions

_CACHE_BYTES = 2 * 2**30
_MAX_WORKERS = 8
_MOSAIC_SHARE = 0.9  # of the epochs. The last ones see single photos, as a camera gives them


class Batch(NamedTuple):
    images: Tensor  # float32 [batch, 3, side, side]: RGB, 0 to 1
    targets: Targets


def loader_workers(device: torch.device) -> int:
    """A GPU leaves the cores to the loaders. On a CPU the network needs nearly all of them."""
    cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(_MAX_WORKERS, cores // 4 if device.type == "cpu" else max(1, cores - 1))


class Batches:
    """`Batches(load_splits(data, names).train, options, stride).epoch(0)` gives batches outside the loop too."""

    def __init__(self, dataset: Dataset, options: TrainOptions, stride: int) -> None:
        self._options = options
        self._photos = _ScaledPhotos(dataset.samples, options.size or DEFAULT_SIZE)
        # As many pixels as a typical photo has: padding each to a full square would cost up to 78% more time.
        area = np.median([math.prod(shape) for shape in self._photos.shapes])
        self.side = max(2, round(math.sqrt(area) / stride)) * stride

    def __len__(self) -> int:
        return math.ceil(len(self._photos.shapes) / self._options.batch)

    def epoch(self, epoch: int, device: torch.device | str = "cpu", part: slice = slice(None)) -> Iterator[Batch]:
        return self.epochs(range(epoch, epoch + 1), torch.device(device), part)

    def epochs(self, epochs: range, device: torch.device, part: slice, workers: int = 0) -> Iterator[Batch]:
        """`part` is this process's share of each batch. An epoch's last batch is filled up from its first.

        `workers` are processes, which do not hold the training loop's GIL. They draw ahead, across the epochs' ends.
        """
        positions = np.arange(len(self) * self._options.batch).reshape(len(self), -1)[:, part]
        loader: DataLoader = DataLoader(
            self,  # type: ignore[arg-type]
            batch_size=None,
            sampler=((epoch, row) for epoch in epochs for row in positions),
            num_workers=workers,
            pin_memory=device.type == "cuda",
            worker_init_fn=lambda _: cv2.setNumThreads(0),  # OpenCV's threads do not survive a fork
            multiprocessing_context="fork" if workers else None,  # which shares the cache
            generator=torch.Generator(),  # else it draws from the generator that dropout uses
        )
        for drawn in loader:
            if isinstance(drawn, FruitjetError):
                raise drawn
            images = drawn.images.to(device, non_blocking=True).permute(0, 3, 1, 2)
            yield Batch(images.float().div_(255), drawn.targets)  # in place: fresh memory costs more than dividing

    def __getitem__(self, place: tuple[int, np.ndarray]) -> Batch | FruitjetError:
        """A batch with 8-bit pictures. An error is returned, because the loader would put a traceback in its text."""
        epoch, positions = place
        order = np.random.default_rng([self._options.seed, epoch]).permutation(len(self._photos.shapes))
        try:
            return _collate([self._picture(epoch, order, position) for position in positions])
        except FruitjetError as error:
            return error

    def _picture(self, epoch: int, order: np.ndarray, position: int) -> Labelled:
        rng = np.random.default_rng([self._options.seed, epoch, position + 1])
        amounts = AUGMENTATIONS[self._options.augment]
        mosaic = amounts.mosaic and epoch < _MOSAIC_SHARE * self._options.epochs
        chosen = [order[position % len(order)], *rng.choice(order, 3 if mosaic else 0)]
        return make_picture([self._photos.read(index) for index in chosen], self.side, amounts, rng)


class _ScaledPhotos:
    """Photos at the training size. As many as fit are decoded only once, into memory that the workers share."""

    def __init__(self, samples: Sequence[Sample], size: int) -> None:
        self._samples = samples
        self.shapes = [Letterbox.fit(sample.shape, Shape(size, size)).scaled for sample in samples]
        self._ends = np.cumsum([3 * math.prod(shape) for shape in self.shapes])
        self._cache = np.frombuffer(mmap.mmap(-1, min(int(self._ends[-1]), _CACHE_BYTES)), np.uint8)
        self._is_cached = np.frombuffer(mmap.mmap(-1, len(samples)), bool)

    def read(self, index: int) -> Labelled:
        sample, scale = self._samples[index], np.divide(self.shapes[index], self._samples[index].shape)
        labels = sample.labels[~sample.labels.crowd]
        return Labelled(self._image(index), labels.boxes * np.tile(scale[::-1], 2), labels.class_ids)

    def _image(self, index: int) -> np.ndarray:
        shape, end = self.shapes[index], self._ends[index]
        if end > len(self._cache):
            return self._decode(index)
        image = self._cache[end - 3 * math.prod(shape) : end].reshape(*shape, 3)
        if not self._is_cached[index]:
            image[:] = self._decode(index)
            self._is_cached[index] = True
        return image

    def _decode(self, index: int) -> np.ndarray:
        """Scales linearly, as the letterbox does when the model runs."""
        return cv2.resize(read_image(self._samples[index].image), self.shapes[index][::-1])


def _collate(pictures: Sequence[Labelled]) -> Batch:
    pixels = np.empty((len(pictures), *pictures[0].image.shape), np.uint8)
    for picture, place in zip(pictures, pixels, strict=True):
        cv2.cvtColor(picture.image, cv2.COLOR_BGR2RGB, place)
    boxes = pad_sequence([torch.from_numpy(picture.boxes).float() for picture in pictures], True)
    class_ids = pad_sequence([torch.from_numpy(picture.class_ids) for picture in pictures], True, NO_OBJECT)
    return Batch(torch.from_numpy(pixels), Targets(boxes, class_ids))
