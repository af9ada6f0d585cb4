"""Finds an offset that the boxes have in common, from where their tracks were expected."""

from typing import Iterator, Tuple

import cv2
import numpy as np

from fruitjet.runtime.tracking.matching import NO_MATCHES, Boxes, Expected, Matches, match
from fruitjet.runtime.tracking.motion import STILL, Motion, well_inside

_VOTERS = 40  # the tracks, and the boxes, that take part in a search
_CELL = 1 / 128  # the side of a cell in which they vote
_CANDIDATES = 4
_MISS_COST = 0.5  # the cost, in matches, of a box that should have been seen before
_SHIFT_ERROR, _TURN_ERROR = 0.5, 0.15  # of the picture's estimate, as standard deviations for each unit of it


def search(
    expected: Expected, found: Boxes, voters: np.ndarray, step: complex, reach: float
) -> Tuple[complex, Matches]:
    """The offset that explains the boxes best, and its matches. The tracks have already taken `step` in this frame.

    Evenly spaced objects fit several offsets. With the right one, the boxes that are left over have just come into
    view. Where that does not decide, the shortest shift is taken.
    """
    best, best_score = (0j, NO_MATCHES), -np.inf
    for shift in _common_shifts(expected.centre[voters[:_VOTERS]] - step, found.centre[:_VOTERS], reach):
        matches = match(expected, found, shift - step)
        was_inside = well_inside(found.centre - shift, found.size, found.corner)
        was_inside[matches.boxes] = False
        score = matches.fit - _MISS_COST * np.count_nonzero(was_inside) - abs(shift) * len(matches.boxes)
        if score > best_score:
            best, best_score = (shift - step, matches), score
    return best


def _common_shifts(starts: np.ndarray, ends: np.ndarray, reach: float) -> Iterator[complex]:
    """The shifts, of up to `reach` along each axis, that lay most of the starts on an end."""
    pairs, cells = (ends - starts[:, None]).astype(np.complex64), int(2 * reach / _CELL)
    votes = cv2.calcHist([pairs[..., None].view(np.float32)], [0, 1], None, [cells] * 2, [-reach, reach] * 2)
    votes, least = cv2.GaussianBlur(votes, (5, 5), 0), 0.0
    for _ in range(_CANDIDATES):
        _, most, _, (y, x) = cv2.minMaxLoc(votes)  # the histogram's rows are its first channel
        if most <= least:
            return
        yield (complex(x + 0.5, y + 0.5) * 2 / cells - (1 + 1j)) * reach
        least = max(least, most / 2)
        cv2.circle(votes, (y, x), 3, (0,), cv2.FILLED)


def refine(expected: Expected, matches: Matches, motion: Motion, offset: complex) -> Tuple[Motion, Matches]:
    """The correction of the camera's `motion` that best explains the matches, and the errors that it leaves.

    It is a least-squares fit, which keeps closer to the picture's estimate the fewer and the vaguer the tracks are.
    """
    rows, errors, size = matches.tracks, matches.errors, motion.reach() + abs(offset)
    if not len(rows) or size < 1e-6:
        return STILL, matches
    weights, points = 1 / expected.widest[rows], expected.centre[rows]
    total = sum(weights.tolist())
    middle, mean = complex(weights.dot(points)) / total, complex(weights.dot(errors)) / total
    arms = points - middle
    leverage = weights * arms
    change = complex(np.vdot(leverage, errors)) / (complex(np.vdot(leverage, arms)).real + (_TURN_ERROR * size) ** -2)
    shift = mean * total / (total + (_SHIFT_ERROR * size) ** -2)
    left = Matches(rows, matches.boxes, errors - (change * arms + shift), matches.fit)
    return Motion(1 + change, offset + shift - change * middle), left
