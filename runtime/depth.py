"""Finds each fruit's position and diameter from its box and an aligned depth image.

Around each box, the depth image is cut into surfaces wherever it jumps. A surface that runs on outside the box, or is
flat, is a leaf or the background. The farthest of the others is the fruit, which is taken to be roughly a sphere.
"""

import math
from typing import Iterator, List, NamedTuple, Optional, Sequence, Tuple

import cv2
import numpy as np

from fruitjet.core.detections import Detections
from fruitjet.core.errors import SourceError

_SAMPLES_ACROSS = 40  # a larger box is thinned to about this, so that every fruit costs the same
_MIN_BOX = 6  # pixels
_SURROUNDINGS, _INSIDE, _CORE = 1.6, 1.1, 0.85  # distances from a box's centre, in half its sides
_STEEPEST = 2.0  # depth over width, past which one surface has ended
_MOST_OUTSIDE = 0.15  # of a fruit's surface
_LEAST_SEEN = 0.08  # of the core
_FLAT = 0.3  # of a sphere's bulge
_ELONGATED = 1.2  # a box's long side over its short one
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Intrinsics(NamedTuple):
    """A pinhole camera, in pixels, as in OpenCV's camera matrix."""

    fx: float
    fy: float
    cx: float
    cy: float


class Location(NamedTuple):
    """A fruit's centre and size, in metres. From the camera, x points right, y down and z forwards."""

    x: float
    y: float
    z: float
    diameter: float


def locate(
    detections: Detections, depth: np.ndarray, intrinsics: Sequence[float], metres_per_unit: Optional[float] = None
) -> List[Optional[Location]]:
    """One location for each detection, or None where too little of the fruit has a depth.

    `depth` has the size of the picture, and holds the distance along z. Zero, NaN and infinity are holes. By default,
    integers are millimetres and floating-point numbers are metres. `intrinsics` is fx, fy, cx and cy.
    """
    camera = Intrinsics(*map(float, intrinsics))
    if depth.ndim != 2 or not (camera.fx > 0 and camera.fy > 0):
        raise SourceError(f"Give one channel of depth and focal lengths above 0, not {depth.shape} and {camera}.")
    if (detections.boxes[:, 2:] > np.add(depth.shape[::-1], 1)).any():
        raise SourceError(f"A box lies outside the depth image of {depth.shape}. Align it to the picture first.")
    unit = metres_per_unit or (1.0 if depth.dtype.kind == "f" else 1e-3)
    return [_locate_one(box, depth, camera, unit) for box in detections.boxes.tolist()]


def _locate_one(box: List[float], depth: np.ndarray, camera: Intrinsics, unit: float) -> Optional[Location]:
    left, top, right, bottom = box
    if min(right - left, bottom - top) < _MIN_BOX:
        return None
    patch = _Patch(box, depth, camera, unit)
    surface = patch.fruit_surface()
    if surface is None:
        return None
    direction, sines = _cone(box, camera)
    distance = float(np.median(patch.distances[surface]))
    # A leaf or the picture's edge may have cut the box short. What is visible can still show the whole sphere.
    is_at_edge = min(left, top, depth.shape[1] - right, depth.shape[0] - bottom) < 1
    if is_at_edge or max(sines) > _ELONGATED * min(sines):
        fitted = _fit_sphere(patch.points(surface))
        if 0.85 < fitted.diameter / (2 * distance * max(sines)) < 1.25:
            return fitted
    x, y, z = (direction * distance).tolist()
    return None if is_at_edge else Location(x, y, z, distance * sum(sines))


def _cone(box: Sequence[float], camera: Intrinsics) -> Tuple[np.ndarray, List[float]]:
    """The direction of the sphere that fills a box, and its radius over its distance by the width and by the height."""
    left, top, right, bottom = (side - 0.5 for side in box)  # intrinsics count from the first pixel's centre
    across = [math.atan((side - camera.cx) / camera.fx) for side in (left, right)]
    down = [math.atan((side - camera.cy) / camera.fy) for side in (top, bottom)]
    ray = np.array([math.tan(sum(across) / 2), math.tan(sum(down) / 2), 1])
    direction = ray / np.linalg.norm(ray)
    pairs = zip((across, down), direction)
    return direction, [math.sin((last - first) / 2) * math.hypot(side, direction[2]) for (first, last), side in pairs]


class _Patch:
    """The depth in and around one box, in metres."""

    def __init__(self, box: Sequence[float], depth: np.ndarray, camera: Intrinsics, unit: float) -> None:
        left, top, right, bottom = box
        step = max(1, round(min(right - left, bottom - top) / _SAMPLES_ACROSS))
        rows, down = _samples(top, bottom, depth.shape[0], step)
        columns, across = _samples(left, right, depth.shape[1], step)
        metres = depth[rows[:, None], columns].astype(np.float32) * np.float32(unit)
        self._depth = np.where(np.isfinite(metres) & (metres > 0), metres, np.float32(0))
        self._smooth = _smoothed(self._depth)
        self._footprint = step / min(camera.fx, camera.fy)  # a sample's width, a metre away
        self._is_outside = np.maximum(abs(down[:, None]), abs(across)) > _INSIDE
        radii = np.hypot(down[:, None], across)
        self._is_core = radii < _CORE
        self._bulge = np.sqrt(np.maximum(1 - radii**2, 0))  # of a sphere that fills the box, in its radius
        xs, ys = np.meshgrid((columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy)
        self._rays = np.dstack([xs, ys, np.ones_like(xs)])
        self._sine = sum(_cone(box, camera)[1]) / 2
        # How far away the fruit's centre is, if a sample lies on the fruit.
        self.distances = self._depth * np.linalg.norm(self._rays, axis=2) / (1 - self._sine * self._bulge)

    def points(self, chosen: np.ndarray) -> np.ndarray:
        return self._rays[chosen] * self._smooth[chosen][:, None]

    def fruit_surface(self) -> Optional[np.ndarray]:
        """A mask of the samples that lie on the fruit."""
        surfaces = [surface for surface in self._surfaces_within_box() if not self._is_flat(surface)]
        return max(surfaces, key=lambda surface: np.median(self.distances[surface]), default=None)

    def _surfaces_within_box(self) -> Iterator[np.ndarray]:
        is_measured = self._is_core & (self._depth > 0)
        least = max(_LEAST_SEEN * self._is_core.sum(), 8)
        if is_measured.sum() < least:
            return
        noise = np.median(abs(self._depth - self._smooth)[is_measured])
        jumps = cv2.morphologyEx(self._smooth, cv2.MORPH_GRADIENT, _NEIGHBOURS)
        is_even = (jumps < 2 * (_STEEPEST * self._footprint * self._smooth + noise)) & (self._smooth > 0)
        count, labels = cv2.connectedComponents(is_even.astype(np.uint8), connectivity=4)
        whole, outside, seen = (
            np.bincount(labels[mask], minlength=count) for mask in (is_even, self._is_outside, is_measured)
        )
        for label in np.flatnonzero((seen >= least) & (outside < _MOST_OUTSIDE * whole)):
            yield (labels == label) & is_measured

    def _is_flat(self, surface: np.ndarray) -> bool:
        """Whether it clearly bulges less than a fruit would. In noisy depth, nothing is clearly flat."""
        depths = self._smooth[surface]
        terms = np.column_stack([self._rays[surface], -self._bulge[surface] * self._sine * depths.mean()])
        weights = np.linalg.pinv(terms)
        fit = weights @ depths
        error = np.std(self._depth[surface] - terms @ fit) * np.linalg.norm(weights[-1])
        return bool(fit[-1] + 2 * error < _FLAT)


def _smoothed(depth: np.ndarray) -> np.ndarray:
    """Small holes are filled first, so that they do not cut a surface apart."""
    for _ in range(2):
        depth = np.where(depth > 0, depth, cv2.dilate(depth, _NEIGHBOURS))
    return cv2.medianBlur(depth, 5)


def _samples(low: float, high: float, size: int, step: int) -> Tuple[np.ndarray, np.ndarray]:
    """Pixel indexes along one side of a box and past its ends, and where each lies from -1 to 1 along that side."""
    middle, half = (low + high) / 2, (high - low) / 2
    indexes = np.arange(max(0, int(middle - _SURROUNDINGS * half)), min(size, int(middle + _SURROUNDINGS * half)), step)
    return indexes, (indexes + 0.5 - middle) / half


def _fit_sphere(points: np.ndarray) -> Location:
    middle = points.mean(axis=0)
    offsets = points - middle
    terms = np.column_stack([2 * offsets, np.ones(len(points))])
    *centre, rest = np.linalg.lstsq(terms, (offsets**2).sum(axis=1), rcond=None)[0]
    x, y, z = (middle + centre).tolist()
    return Location(x, y, z, 2 * math.sqrt(rest + np.dot(centre, centre)))
