"""Large labelled photos, made by laying small ones side by side."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from fruitjet.core.images import read_image
from fruitjet.core.letterbox import PADDING, Shape
from fruitjet.evaluation.datasets import Dataset, Sample

TWELVE_MEGAPIXELS = Shape(3000, 4000)
_LARGEST_GAP = 40  # pixels between photos, at random, so that the seams of tiles fall anywhere in them

Placed = tuple[Sample, int, int]  # a photo, and where its left and top go


def write_mosaics(dataset: Dataset, folder: Path, seed: int = 0) -> Path:
    """A YOLO data set that holds each photo once, at its own resolution."""
    folder.mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(dataset.names))
    for number, placed in enumerate(_pack(dataset.samples, random.Random(seed))):
        mosaic = np.full((*TWELVE_MEGAPIXELS, 3), PADDING, np.uint8)
        rows = []
        for sample, left, top in placed:
            mosaic[top : top + sample.shape.height, left : left + sample.shape.width] = read_image(sample.image)
            corners = (sample.labels.boxes.reshape(-1, 2, 2) + np.array([left, top])) / TWELVE_MEGAPIXELS[::-1]
            for class_id, (start, end) in zip(sample.labels.class_ids, corners, strict=True):
                rows.append(" ".join(map(str, (class_id, *(start + end) / 2, *(end - start)))))
        cv2.imwrite(str(folder / f"{number}.jpg"), mosaic, [cv2.IMWRITE_JPEG_QUALITY, 98])
        (folder / f"{number}.txt").write_text("\n".join(rows))
    return folder


def _pack(samples: Sequence[Sample], chance: random.Random) -> Iterator[list[Placed]]:
    """Fills rows from the left, and mosaics from the top. Photos of one height go together, to waste little room."""
    placed: list[Placed] = []
    left = top = bottom = 0
    for sample in sorted(chance.sample(samples, len(samples)), key=lambda sample: sample.shape.height):
        height, width = sample.shape
        across, down = chance.randrange(_LARGEST_GAP), chance.randrange(_LARGEST_GAP)
        if left + across + width > TWELVE_MEGAPIXELS.width:
            left, top = 0, bottom
        if top + down + height > TWELVE_MEGAPIXELS.height:
            yield placed
            placed, left, top, bottom = [], 0, 0, 0
        placed.append((sample, left + across, top + down))
        left, bottom = left + across + width, max(bottom, top + down + height)
    yield placed
