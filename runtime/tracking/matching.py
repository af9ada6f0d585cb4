"""Which box belongs to which track."""

from typing import Dict, NamedTuple, Tuple

import numpy as np

from fruitjet.core.pixels import Shape
from fruitjet.runtime.tracking.motion import far_corner

_EDGE = 0.005  # a box this near the frame's edge is taken to be cut off by it
_RESIZE = 0.3  # how much a box's size varies between sightings, as a share of it
_UNCOUNTED_COST = 3.0  # so that a passing false alarm cannot take a counted fruit's place


class Boxes(NamedTuple):
    """Complex arrays, with the horizontal value as the real part."""

    centre: np.ndarray
    size: np.ndarray
    cut: np.ndarray  # -1 where the frame cuts off a box's left or top, 1 for its right or bottom, 0 for neither or both
    corner: complex  # of the frame

    @classmethod
    def of(cls, corners: np.ndarray, frame: Shape) -> "Boxes":
        """From left, top, right and bottom in pixels."""
        if frame.height > frame.width:
            corners = corners.take([1, 0, 3, 2], axis=1)
        corner = far_corner(*frame)
        points = corners.astype(float).view(complex) * (1 / max(frame)) - corner
        low, high, inner = points[:, 0], points[:, 1], corner - complex(_EDGE, _EDGE)
        cut = ((high - inner).view(float) > 0).astype(float) - ((low + inner).view(float) < 0)
        return cls((low + high) * 0.5, high - low, cut.view(complex), corner)

    def rows(self, rows: np.ndarray) -> "Boxes":
        return Boxes(self.centre[rows], self.size[rows], self.cut[rows], self.corner)


class Expected(NamedTuple):
    """Where each track's box should be."""

    centre: np.ndarray
    size: np.ndarray  # whole, even where it leaves the frame
    variance: np.ndarray  # of a sighting's place, in every direction
    parallax: np.ndarray  # a further standard deviation, in the direction that the object's unknown depth moves it
    widest: np.ndarray  # the variance in that direction
    gate: np.ndarray  # the worst misfit that is still a match, in squared standard deviations
    counted: np.ndarray

    def rows(self, rows: np.ndarray) -> "Expected":
        return Expected(*(column[rows] for column in self))


class Matches(NamedTuple):
    tracks: np.ndarray  # rows of what was expected
    boxes: np.ndarray  # the row of the box that each got
    errors: np.ndarray  # how far that box lies from where it was expected
    fit: float  # the number of matches, less for each that is loose


NO_MATCHES = Matches(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, complex), 0.0)


def match(expected: Expected, found: Boxes, offset: complex = 0) -> Matches:
    """Pairs tracks with boxes, likeliest pair first, as if every track were `offset` further on."""
    centre = expected.centre + offset if offset else expected.centre
    tracks, boxes = _neighbours(centre, np.sqrt(expected.gate * expected.widest), found.centre)
    errors, resized = _differences(centre[tracks], expected.size[tracks], found.rows(boxes))
    variance, widest = expected.variance[tracks], expected.widest[tracks]
    by_depth = (errors * expected.parallax[tracks].conj()).real
    misfit = ((errors * errors.conj()).real - by_depth * by_depth / widest) / variance + (resized * resized.conj()).real
    # The logarithm makes a track that could be anywhere yield to one that is sure of its place.
    cost = misfit + np.log(variance * widest) - _UNCOUNTED_COST * expected.counted[tracks]
    allowed = (misfit < expected.gate[tracks]).nonzero()[0]
    order = allowed[cost[allowed].argsort()]
    chosen = order[_first_come(tracks[order], boxes[order])]
    return Matches(tracks[chosen], boxes[chosen], errors[chosen], sum(np.exp(misfit[chosen] * -0.25).tolist()))


def _neighbours(centres: np.ndarray, reach: np.ndarray, found: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """The few pairs that are near enough to be worth a closer look. Sorting spares a look at every pair."""
    order, x = found.real.argsort(), centres.real
    across, down = found.real[order], found.imag[order]
    end = across.searchsorted(x + reach)
    counts = end - across.searchsorted(x - reach)
    tracks = np.arange(len(centres)).repeat(counts)
    places = np.arange(len(tracks)) + (end - counts.cumsum())[tracks]
    near = (np.abs(down[places] - centres.imag[tracks]) < reach[tracks]).nonzero()[0]
    return tracks[near], order[places[near]]


def _differences(centre: np.ndarray, size: np.ndarray, found: Boxes) -> Tuple[np.ndarray, np.ndarray]:
    """The difference in place, by the sides that the frame does not cut off, and in size, in standard deviations."""
    expected, seen, cut = size.view(float), found.size.view(float), found.cut.view(float)
    growth = seen - expected
    beyond_the_frame = growth * cut
    resized = (growth - beyond_the_frame * cut) / (_RESIZE * (np.maximum(seen, expected) + _EDGE))
    return found.centre - centre - (beyond_the_frame * 0.5).view(complex), resized.view(complex)


def _first_come(tracks: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The places of the pairs whose track and box no earlier pair has taken."""
    place_by_track: Dict[int, int] = {}
    taken = set()
    for place, track, box in zip(range(len(tracks)), tracks.tolist(), boxes.tolist()):
        if box not in taken and track not in place_by_track:
            place_by_track[track] = place
            taken.add(box)
    return np.fromiter(place_by_track.values(), np.int64, len(taken))
