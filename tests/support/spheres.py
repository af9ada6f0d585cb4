"""Ray-traced depth images of spheres, with leaves, holes and noise."""

import numpy as np

from fruitjet.core.detections import Detections

FX, FY, CX, CY = INTRINSICS = (610.0, 605.0, 322.5, 236.0)
_XS, _YS = np.meshgrid((np.arange(640) - CX) / FX, (np.arange(480) - CY) / FY)


def sphere(x, y, z, diameter):
    """Its depth, which is infinite where a ray misses it."""
    squares, along = _XS**2 + _YS**2 + 1, _XS * x + _YS * y + z
    discriminant = along**2 - squares * (x * x + y * y + z * z - diameter**2 / 4)
    return np.where(discriminant >= 0, (along - np.sqrt(abs(discriminant))) / squares, np.inf)


def leaf(fruit, gap, covered, angle):
    """A tilted, curled sheet in front of a fruit, which covers that share of its width from one side."""
    x, y, z, diameter = fruit
    across, down = (_XS - x / z) * z, (_YS - y / z) * z
    along = across * np.cos(angle) + down * np.sin(angle)
    is_leaf = (along < diameter * (covered - 0.5)) & (np.hypot(across, down) < 1.5 * diameter)
    return np.where(is_leaf, z - diameter / 2 - gap + 0.2 * across + 2 * down**2, np.inf)


def box_of(mask):
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return [columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]


def detections_of(*boxes):
    return Detections(np.array(boxes, np.float32).reshape(-1, 4), np.ones(len(boxes)), np.zeros(len(boxes), int))


def as_measured(depth, random, noise=0.0015, holes=0.2):
    """Millimetres before a wall, as a depth camera gives them."""
    noisy = np.minimum(depth, 0.9) + random.normal(0, noise, depth.shape)
    return (np.round(noisy * 1000) * (random.rand(*depth.shape) > holes)).astype(np.uint16)


def random_scene(random, covered, noise=0.0015):
    """A fruit half a metre away, its box as a detector would give it, and the depth image."""
    fruit = (*random.uniform(-0.15, 0.15, 2), 0.5, random.uniform(0.025, 0.08))
    depth = sphere(*fruit)
    box = np.add(box_of(np.isfinite(depth)), random.uniform(-1.5, 1.5, 4)).clip(0, [640, 480] * 2)
    if covered:
        depth = np.minimum(depth, leaf(fruit, random.uniform(0.02, 0.1), covered, random.uniform(0, 2 * np.pi)))
    return fruit, detections_of(box), as_measured(depth, random, noise)
