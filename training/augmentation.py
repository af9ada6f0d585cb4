"""Makes a varied training picture from photos.

The picture is a square, cut into one patch or four. Each patch is warped straight from its own photo, so no larger
canvas is drawn and thrown away, and few pixels are padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np

from fruitjet.core.letterbox import PADDING

_LEAST_SHARE = 0.2  # of a box that must stay in its picture for the label to stay
_LEAST_PIXELS = 2


class Labelled(NamedTuple):
    image: np.ndarray  # 8-bit BGR
    boxes: np.ndarray  # [n, 4]: left, top, right, bottom
    class_ids: np.ndarray  # [n]


@dataclass(frozen=True)
class Augmentation:
    """Each amount is the largest change in either direction."""

    mosaic: bool = False
    mirror: bool = False
    upside_down: bool = False
    zoom: float = 0
    turn: float = 0  # degrees
    warp: float = 0  # shear and stretch
    hue: float = 0  # a share of the colour wheel. Kept small, since colour tells ripeness
    saturation: float = 0
    brightness: float = 0
    contrast: float = 0
    noise: float = 0  # standard deviation, in grey levels


_STANDARD = Augmentation(mosaic=True, mirror=True, zoom=0.5, hue=0.015, saturation=0.5, brightness=0.4, contrast=0.2)
AUGMENTATIONS = {
    "none": Augmentation(),
    "standard": _STANDARD,
    "papers": replace(_STANDARD, upside_down=True, turn=30, warp=0.1, noise=10),
}


def make_picture(photos: Sequence[Labelled], side: int, amounts: Augmentation, rng: np.random.Generator) -> Labelled:
    """From one photo, or as a mosaic of four."""
    cuts = rng.integers(side // 8, side - side // 8, (2, 1 if len(photos) > 1 else 0))
    columns, rows = (pairwise([0, *cut, side]) for cut in cuts)
    picture = np.empty((side, side, 3), np.uint8)
    boxes, class_ids = [], []
    for photo, ((left, right), (top, bottom)) in zip(photos, product(columns, rows), strict=True):
        patch = _cut_patch(photo, np.array([right - left, bottom - top]), amounts, rng)
        picture[top:bottom, left:right] = _recolour(patch.image, amounts, rng)
        boxes.append(patch.boxes + np.array([left, top] * 2))
        class_ids.append(patch.class_ids)
    return Labelled(picture, np.concatenate(boxes), np.concatenate(class_ids))


def _cut_patch(photo: Labelled, size: np.ndarray, amounts: Augmentation, rng: np.random.Generator) -> Labelled:
    """`size` is width and height. The patch lies within the photo, or the photo within the patch."""
    linear = _linear_map(amounts, rng)
    photo_size = np.array(photo.image.shape[1::-1])
    slack = np.abs(np.hypot(*linear.T) * photo_size - size)
    shift = np.round(size / 2 - linear @ photo_size / 2 + slack * rng.uniform(-0.5, 0.5, 2))
    # OpenCV counts from a pixel's centre, and boxes from its corner.
    matrix = np.column_stack([linear, shift + linear.sum(axis=1) / 2 - 0.5])
    image = cv2.warpAffine(photo.image, matrix, size.tolist(), borderValue=(PADDING,) * 3)

    # Fruit is round: the box around its turned ellipse fits it, where the box around its turned corners is too large.
    centres = (photo.boxes[:, :2] + photo.boxes[:, 2:]) / 2 @ linear.T + shift
    radii = np.sqrt(((photo.boxes[:, 2:] - photo.boxes[:, :2]) / 2) ** 2 @ linear.T**2)
    boxes, kept = clip_boxes(np.hstack([centres - radii, centres + radii]), size)
    return Labelled(image, boxes[kept], photo.class_ids[kept])


def clip_boxes(boxes: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The boxes within a picture of this width and height, and which of them show enough to learn from."""
    clipped = np.clip(boxes, 0, np.tile(size, 2))
    sides = clipped[:, 2:] - clipped[:, :2]
    whole_area = np.minimum(boxes[:, 2:] - boxes[:, :2], size).prod(axis=1)  # one that fills the picture is no scrap
    return clipped, (sides.prod(axis=1) >= _LEAST_SHARE * whole_area) & (sides.min(axis=1) >= _LEAST_PIXELS)


def _linear_map(amounts: Augmentation, rng: np.random.Generator) -> np.ndarray:
    flips = np.where((rng.random(2) < 0.5) & [amounts.mirror, amounts.upside_down], -1, 1)
    angle = np.radians(amounts.turn * rng.uniform(-1, 1))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    warp = np.eye(2) + amounts.warp * rng.uniform(-1, 1, (2, 2))
    return (1 + amounts.zoom * rng.uniform(-1, 1)) * turn @ warp * flips


def _recolour(image: np.ndarray, amounts: Augmentation, rng: np.random.Generator) -> np.ndarray:
    limits = np.array([amounts.hue, amounts.saturation, amounts.brightness, amounts.contrast])
    if limits.any():
        hue, saturation, brightness, contrast = limits * rng.uniform(-1, 1, 4)
        levels = np.arange(256)
        values = ((levels - 128) * (1 + contrast) + 128) * (1 + brightness)
        table = np.dstack([(levels + round(180 * hue)) % 180, levels * (1 + saturation), values])
        changed = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table.clip(0, 255).round().astype(np.uint8))
        image = cv2.cvtColor(changed, cv2.COLOR_HSV2BGR)
    if amounts.noise:
        grain = rng.standard_normal(image.shape, np.float32) * rng.uniform(0, amounts.noise)
        image = (image + grain).clip(0, 255).round().astype(np.uint8)
    return image
