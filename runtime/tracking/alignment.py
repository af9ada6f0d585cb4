"""Matches boxes with tracks, even where the picture does not show how the objects moved.

The picture may follow nearer or further leaves than the fruit's, a passer-by, or the floor under a conveyor, so the
boxes correct it. The correction is applied to the camera while it moves, and to the objects while it stands.
"""

import math
from typing import NamedTuple, Optional, Tuple

import numpy as np

from fruitjet.runtime.tracking.matching import Boxes, Expected, Matches, match
from fruitjet.runtime.tracking.motion import STANDING, STILL, Motion, median, well_inside
from fruitjet.runtime.tracking.offsets import refine, search
from fruitjet.runtime.tracking.tracks import Moment, convey, expect, move, push

_QUORUM = 4  # fewer boxes than this may agree by chance
_POOR = 0.4  # a fit below this for each box suggests that the objects are not where they were thought to be
_POOR_STANDING = 0.7  # a camera that stands adds no error of its own
_BETTER = 1.3  # how much better another offset must fit
_STEADY = 0.1  # a step that differs from the last by less than this share is steady
_ABRUPT = 0.02  # a larger change to a steady step is checked even if it fits: evenly spaced objects fit in many ways
_MAX_STEP = 0.125  # of an object that moves by itself
_MAX_JUMP = 0.5  # of the whole scene, when frames were dropped
_COASTING = 0.8  # of the last shift, taken when the picture tells nothing
_RATE_GAIN, _MIN_RATE, _MAX_RATE = 0.2, 0.5, 2.5

_GATE = 24.0  # for an object that was seen in the last frame; a leaf can cut its box in half from one frame to the next
_NEWCOMER_GATE = 5.0  # for one that has been seen once, before a longer step is looked for
_MIN_HIDDEN_GATE, _MAX_HIDDEN_GATE = 4.0, 14.0
_FLICKER, _FLICKER_GATE = 0.1, 7.0  # a usual share of matches that end a gap, and the hidden tracks' gate at that share
_FLICKER_MATCHES = 200  # over which the share is averaged


class Aligned(NamedTuple):
    matches: Matches  # with the errors that are left
    variance: np.ndarray  # with which each track was expected
    correction: Motion  # of the camera's motion; the tracks have been moved by it
    is_poor: bool


class Aligner:
    """Remembers how the objects have lately moved."""

    def __init__(self) -> None:
        self.flow = 0j  # the usual velocity of the objects in view, which a new one is expected to share
        self.step = 0j  # their last step across the frame, the camera's part included
        self.rate = 1.0  # how far they slide when the picture slides by one
        self._cruise = 0j  # their last step before they stopped, which a conveyor returns to
        self._shift = 0j  # the scene's last shift
        self._is_steady = False
        self._flicker = _FLICKER

    def expected_motion(self, seen: Optional[Motion]) -> Motion:
        """The motion at the objects' depth, from what the picture showed."""
        if seen is None:
            return Motion(1, _COASTING * self._shift)
        return seen if seen is STILL else Motion(seen.turn, self.rate * seen.shift)

    def align(self, tracks: np.ndarray, found: Boxes, seen: Optional[Motion], now: Moment) -> Aligned:
        """The tracks must have been moved by `expected_motion(seen)`."""
        motion = self.expected_motion(seen)
        stands, in_sight = motion.reach() < STANDING, tracks["matched"] > now.seconds - 1.001 * now.step_s
        gate = np.where(in_sight, _GATE, self._hidden_gate(stands))
        if stands:
            gate[tracks["evidence"] == 0] = _NEWCOMER_GATE
        expected = expect(tracks, gate, now)
        awaited = in_sight & well_inside(expected.centre, expected.size, found.corner) if stands else in_sight
        enough = (_POOR_STANDING if stands else _POOR) * min(int(np.count_nonzero(awaited)), len(found.centre))
        offset, matches = self._best_offset(tracks, expected, found, motion.shift + self.flow * now.step_s, enough)
        if offset and stands and seen:
            _accelerate(tracks, np.union1d(matches.tracks, tracks["velocity"].nonzero()[0]), offset, now)
            offset = 0j
        correction, matches = refine(expected, matches, motion, offset)
        if correction is not STILL:
            move(tracks, correction)
        if stands and len(matches.boxes) < len(found.centre):
            matches = _match_newcomers(tracks, expected, found, matches, in_sight, now)
        self._shift = motion.then(correction).shift
        if len(matches.tracks):
            self._note_objects(tracks, matches.tracks, found.corner, now)
            self._note_detector(in_sight[matches.tracks], seen)
        return Aligned(matches, expected.variance, correction, matches.fit < enough)

    def _hidden_gate(self, stands: bool) -> float:
        """A moving camera keeps uncovering new objects next to hidden ones.

        The more rarely the detector loses an object and finds it again, the closer a box must lie to be a hidden one.
        """
        if stands:
            return _MAX_HIDDEN_GATE
        return min(
            max(_FLICKER_GATE + 2 * math.log(self._flicker / _FLICKER + 1e-3), _MIN_HIDDEN_GATE), _MAX_HIDDEN_GATE
        )

    def _best_offset(
        self, tracks: np.ndarray, expected: Expected, found: Boxes, step: complex, enough: float
    ) -> Tuple[complex, Matches]:
        """How far all the objects are from where `step` took them. A fit of `enough` ends the search early."""
        best, matches = 0j, match(expected, found)
        if enough and self._is_steady and abs(self.step - step) > _ABRUPT:
            steady = match(expected, found, self.step - step)
            if steady.fit > 0.9 * matches.fit:
                best, matches = self.step - step, steady
        if matches.fit >= enough:
            return best, matches
        better = max(_BETTER * matches.fit, enough)
        for offset in (self._cruise - step, -step, -self._cruise - step):  # they went on, stopped or turned back
            tried = match(expected, found, offset)
            if tried.fit > better:
                return offset, tried
        offset, tried = search(expected, found, (-tracks["matched"]).argsort(), step, _MAX_JUMP)
        return (offset, tried) if len(tried.boxes) >= _QUORUM and tried.fit > better else (best, matches)

    def _note_objects(self, tracks: np.ndarray, matched: np.ndarray, corner: complex, now: Moment) -> None:
        velocities = tracks["velocity"][matched]
        self.flow = median(velocities) if np.count_nonzero(velocities) else 0j
        before, self.step = self.step, self._shift + self.flow * now.step_s
        self._is_steady = abs(self.step - before) < _STEADY * abs(self.step)
        if abs(self.step) > STANDING:
            self._cruise = self.step
        if self.flow and len(matched) >= _QUORUM:
            against = np.count_nonzero((velocities * self.flow.conjugate()).real < 0)
            if 4 * against < len(matched):  # otherwise the traffic goes both ways
                convey(tracks, corner, self.flow, now)

    def _note_detector(self, were_in_sight: np.ndarray, seen: Optional[Motion]) -> None:
        count = len(were_in_sight)
        found_again = count - np.count_nonzero(were_in_sight)
        self._flicker += (found_again - count * self._flicker) / (count + _FLICKER_MATCHES)
        if count >= _QUORUM and seen and abs(seen.shift) > STANDING:
            self.rate += _RATE_GAIN * (min(max((self._shift / seen.shift).real, _MIN_RATE), _MAX_RATE) - self.rate)


def _accelerate(tracks: np.ndarray, rows: np.ndarray, offset: complex, now: Moment) -> None:
    """An offset of more than a step back and forth comes from dropped frames, and says nothing about velocity."""
    moved = tracks.take(rows)
    push(moved, np.array(offset))
    if abs(offset) < 2 * _MAX_STEP:
        moved["velocity"] += offset / now.step_s
    tracks.put(rows, moved)


def _match_newcomers(
    tracks: np.ndarray, expected: Expected, found: Boxes, matches: Matches, in_sight: np.ndarray, now: Moment
) -> Matches:
    """An object that has been seen once has no velocity of its own yet, so its second box may be a long step away."""
    waiting, free = in_sight & (tracks["evidence"] == 0), np.ones(len(found.centre), bool)
    waiting[matches.tracks] = free[matches.boxes] = False
    rows, boxes = waiting.nonzero()[0], free.nonzero()[0]
    if not len(rows):
        return matches
    step = complex(tracks["own_move"][rows[0]])
    offset, more = search(expected.rows(rows), found.rows(boxes), np.arange(len(rows)), step, _MAX_STEP)
    _accelerate(tracks, rows[more.tracks], offset, now)
    return Matches(
        np.concatenate([matches.tracks, rows[more.tracks]]),
        np.concatenate([matches.boxes, boxes[more.boxes]]),
        np.concatenate([matches.errors, more.errors]),
        matches.fit + more.fit,
    )
