"""Cuts large training photos into the tiles that inference will see."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from fruitjet.core.images import read_image
from fruitjet.core.letterbox import Letterbox, Shape, shape_of
from fruitjet.core.progress import Progress, no_progress
from fruitjet.evaluation.datasets import Dataset, Sample
from fruitjet.evaluation.labels import Labels
from fruitjet.runtime.tiling import Window, windows
from fruitjet.training.augmentation import clip_boxes

_THREADS = 4  # each holds a whole photo
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 98)


@contextmanager
def cut_into_tiles(
    dataset: Dataset, tile: int | None, size: int, progress: Progress = no_progress
) -> Iterator[Dataset]:
    """Each photo's tiles, and the whole photo at `size` for its large objects. With no `tile`, the data as it is.

    The tiles are temporary files, since decoding a whole photo for each would take longer than training on it.
    """
    if not tile:
        yield dataset
        return
    with tempfile.TemporaryDirectory(prefix="fruitjet-tiles-") as folder:
        stems = (Path(folder, str(index)) for index in range(len(dataset.samples)))
        samples: list[Sample] = []
        with ThreadPoolExecutor(_THREADS) as pool:
            for done, tiles in enumerate(pool.map(partial(_cut_photo, tile, size), dataset.samples, stems), 1):
                samples += tiles
                progress("Cutting tiles", done, len(dataset.samples))
        yield replace(dataset, samples=tuple(samples))


def _cut_photo(tile: int, size: int, sample: Sample, stem: Path) -> list[Sample]:
    places = windows(sample.shape, tile)
    if len(places) == 1:
        return [sample]
    image = read_image(sample.image)
    scaled = Letterbox.fit(sample.shape, Shape(size, size)).scaled
    scaled_boxes = sample.labels.boxes * np.tile(np.divide(scaled, sample.shape)[::-1], 2)
    parts = [(place.crop(image), _labels_in(place, sample.labels)) for place in places]
    parts.append((cv2.resize(image, scaled[::-1]), replace(sample.labels, boxes=scaled_boxes)))
    return [_save(*part, stem.with_name(f"{stem.name}-{index}.jpg")) for index, part in enumerate(parts)]


def _labels_in(place: Window, labels: Labels) -> Labels:
    boxes, kept = clip_boxes(labels.boxes - place[:2] * 2, np.subtract(place[2:], place[:2]))
    return replace(labels, boxes=boxes)[kept]


def _save(image: np.ndarray, labels: Labels, path: Path) -> Sample:
    path.write_bytes(cv2.imencode(".jpg", image, _JPEG)[1].tobytes())
    return Sample(path, shape_of(image), labels)
