"""What is known of each object, and where to expect it next.

A Kalman filter estimates the object's place and its rate: how far it slides when the scene slides by one. Near fruit
have a higher rate than far ones. The place's error is a part that is the same in every direction, plus the rate's error
times a lever, which is how far the scene has slid since the place was last known. Tracks are rows of one array, so that
all are handled at once.
"""

from typing import NamedTuple

import numpy as np

from fruitjet.core.detections import UNTRACKED
from fruitjet.runtime.tracking.matching import Boxes, Expected
from fruitjet.runtime.tracking.motion import Motion, outside

PROOF = 1.5  # the evidence that an object is there: its scores, added up from the second sighting on

# Standard deviations, for the filter.
_JITTER, _MIN_JITTER = 0.12, 0.0025  # of a box's place: in its own sizes, and in frames
_SWAY = 0.2  # of an object's place a second or more later, in its own sizes; more if it was seen to move
_SWERVE = 0.15  # of the way that a moving object was expected to go, as a share of it
_SLIP, _MAX_SLIP = 0.05, 0.2  # of the scene's estimated travel: as a share of it, and in frames
_RATE_SPREAD = 0.2  # among new objects
_RATE_CHANGE = 0.1  # over one frame's width of travel

_GAIN = 0.3  # how far one sighting corrects size and velocity
_NEW_GAIN = 0.9  # and the velocity of an object that is not yet counted
_RECENT_S = 10.0  # how long an object's own movement is remembered
_MOVING = 0.3  # own movement, in sizes, that gives an object a velocity
_PASSING = 0.1  # own movement, in frames and on top of half its size, that is more than a fruit swings
_MAX_GLIDE_S = 0.2  # an unseen object is not expected to keep its velocity for longer, unless it is passing
_PASSING_PATIENCE_S = 1.5
_CONVEYED = 2.0  # how far beyond the frame an object on a conveyor is remembered

_MAX_EVIDENCE = 0.75  # from one match, however high its score
_FRESH_LOOK_S = 0.08  # frames closer than this repeat each other's mistakes, so they weigh less
_FRESH_VIEW = 0.04  # a step this long across the frame makes a frame weigh fully, however soon it comes
_RUN_GAP_S = 0.5  # a longer gap ends a run of matches, and with it a track that is not yet counted

TRACK = np.dtype(
    [
        ("centre", complex),
        ("size", complex),
        ("lever", complex),
        ("velocity", complex),  # zero unless it moves by itself
        ("own_move", complex),  # its recent movement against the scene
        ("scene_move", float),  # and the scene's own, over the same time
        ("reviewed", float),  # when those two were last judged
        ("patience", float),  # how long it is awaited once it is counted
        ("variance", float),
        ("box_variance", float),  # of one box's place; it follows the object's size
        ("sway_variance", float),  # what its place gains in a second out of sight
        ("rate", float),
        ("rate_variance", float),
        ("seconds", float),  # this and the next: the Moment of its last correction
        ("travel", float),
        ("evidence", float),  # from its present run of matches
        ("matched", float),  # when that run was last extended, or began
        ("expires", float),  # infinite for a counted object that stays put
        ("id", np.int64),  # UNTRACKED until the object is counted
        ("label", np.int64),  # the class that leads its vote
        ("lead", float),  # and by how much
    ]
)


class Moment(NamedTuple):
    seconds: float
    travel: float  # the length of the way that the scene has gone
    step_s: float  # since the frame before
    is_review: bool = True  # whether the objects' own movement is judged in this frame


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """NumPy's own concatenation copies a structured array field by field, which is many times slower."""
    return np.frombuffer(bytearray().join([first.data, second.data]), first.dtype)


def new_tracks(centre: np.ndarray, size: np.ndarray, velocity: complex, now: Moment) -> np.ndarray:
    tracks, side = np.zeros(len(centre), TRACK), _side(size)
    tracks["centre"], tracks["size"], tracks["velocity"], tracks["id"] = centre, size, velocity, UNTRACKED
    tracks["variance"] = tracks["box_variance"] = _box_variance(side)
    tracks["sway_variance"], tracks["rate"], tracks["rate_variance"] = (_SWAY * side) ** 2, 1, _RATE_SPREAD**2
    tracks["seconds"] = tracks["matched"] = tracks["reviewed"] = now.seconds
    tracks["travel"], tracks["expires"], tracks["patience"] = now.travel, now.seconds + _RUN_GAP_S, np.inf
    return tracks


def stays_put(tracks: np.ndarray) -> np.ndarray:
    """Such an object is awaited for ever: it may be behind a leaf, or the camera may turn back."""
    return tracks["expires"] == np.inf


def move(tracks: np.ndarray, motion: Motion) -> None:
    """Carries the tracks along with the scene. The inverse motion undoes it exactly."""
    turn, shift = motion
    centre, lever, size = tracks["centre"], tracks["lever"], tracks["size"]
    np.add(centre * turn, tracks["rate"] * shift, out=centre)
    np.add(lever * turn, shift, out=lever)
    size *= complex(abs(turn))


def push(tracks: np.ndarray, moves: np.ndarray) -> None:
    """Moves the tracks against the scene."""
    centre, own_move = tracks["centre"], tracks["own_move"]
    centre += moves
    own_move += moves


def glide(tracks: np.ndarray, now: Moment) -> None:
    """Carries on the tracks that move by themselves."""
    velocity = tracks["velocity"]
    if np.count_nonzero(velocity):
        velocity[stays_put(tracks) & (tracks["seconds"] < now.seconds - _MAX_GLIDE_S)] = 0
        push(tracks, velocity * now.step_s)


def convey(tracks: np.ndarray, corner: complex, velocity: complex, now: Moment) -> None:
    """The objects that a conveyor has carried out of the frame go on with it, so they are known if it backs up."""
    beyond = outside(tracks["centre"], corner)
    gone = (beyond > 0) & (beyond < _CONVEYED) & (tracks["id"] != UNTRACKED) & ~stays_put(tracks)
    tracks["velocity"][gone], tracks["expires"][gone] = velocity, now.seconds + _PASSING_PATIENCE_S


def expect(tracks: np.ndarray, gate: np.ndarray, now: Moment) -> Expected:
    unseen_s = np.minimum(now.seconds - tracks["seconds"], 1.0)
    slip = np.minimum(_SLIP * (now.travel - tracks["travel"]), _MAX_SLIP)
    variance = tracks["variance"] + tracks["box_variance"] + slip * slip + tracks["sway_variance"] * unseen_s
    if np.count_nonzero(tracks["velocity"]):
        variance += np.minimum(_SWERVE * np.abs(tracks["velocity"]) * unseen_s, _side(tracks["size"])) ** 2
    parallax = tracks["lever"] * np.sqrt(tracks["rate_variance"])
    widest = variance + (parallax * parallax.conj()).real
    return Expected(tracks["centre"], tracks["size"], variance, parallax, widest, gate, tracks["id"] != UNTRACKED)


def add_evidence(tracks: np.ndarray, scores: np.ndarray, step: complex, now: Moment) -> None:
    """`step` is how far the objects have moved across the frame since the last one."""
    freshness = min(max(now.step_s / _FRESH_LOOK_S, abs(step) / _FRESH_VIEW), 1)
    earlier = tracks["evidence"] * (tracks["matched"] >= now.seconds - _RUN_GAP_S)
    tracks["evidence"], tracks["matched"] = earlier + np.minimum(scores, _MAX_EVIDENCE) * freshness, now.seconds


def correct(tracks: np.ndarray, boxes: Boxes, errors: np.ndarray, variance: np.ndarray, now: Moment) -> None:
    """Corrects each track by its box, which lay `errors` from where it was expected with the given `variance`."""
    lever, rate_variance, box_variance = tracks["lever"], tracks["rate_variance"], tracks["box_variance"]
    along, travelled = lever.conj(), now.travel - tracks["travel"]
    rate_gain = rate_variance / (variance + rate_variance * (lever * along).real)
    rate_change = rate_gain * (errors * along).real
    box_share = box_variance / variance  # the share of an error that is put down to the box
    push(tracks, errors - box_share * (errors - rate_change * lever))
    tracks["rate"] += rate_change
    tracks["rate_variance"] = rate_gain * variance + _RATE_CHANGE**2 * travelled
    tracks["variance"] = box_variance - box_variance * box_share
    lever *= box_share
    _resize(tracks, boxes)
    tracks["scene_move"] += travelled
    if now.is_review:
        _review(tracks, errors, now)
    tracks["seconds"], tracks["travel"] = now.seconds, now.travel
    tracks["expires"] = now.seconds + np.where(tracks["id"] == UNTRACKED, _RUN_GAP_S, tracks["patience"])


def _side(size: np.ndarray) -> np.ndarray:
    return (size.real + size.imag) * 0.5


def _box_variance(side: np.ndarray) -> np.ndarray:
    return np.square(_JITTER * side + _MIN_JITTER)


def _resize(tracks: np.ndarray, boxes: Boxes) -> None:
    """A box that the frame cuts off only shows that its object is at least so big, and it grows on the cut side."""
    size, centre, cut = tracks["size"], tracks["centre"], boxes.cut.view(float)
    change = (boxes.size - size).view(float)
    change = np.where(cut != 0, np.maximum(change, 0.0), _GAIN * change)
    size += change.view(complex)
    centre += (cut * change * 0.5).view(complex)


def _review(tracks: np.ndarray, errors: np.ndarray, now: Moment) -> None:
    """Judges which objects move by themselves: they have lately gone further than any depth could explain."""
    side, elapsed_s = _side(tracks["size"]), now.seconds - tracks["reviewed"]
    kept = np.exp(elapsed_s * (-1 / _RECENT_S))
    own_move, scene_move = tracks["own_move"] * kept, tracks["scene_move"] * kept
    excess = np.abs(own_move) - scene_move
    swing = np.maximum(np.minimum(excess, side), _SWAY * side)
    tracks["own_move"], tracks["scene_move"], tracks["reviewed"] = own_move, scene_move, now.seconds
    tracks["box_variance"] = _box_variance(side)
    tracks["sway_variance"] = np.maximum(swing * swing, tracks["sway_variance"] * kept)
    gain = np.where(tracks["id"] == UNTRACKED, _NEW_GAIN, _GAIN) / np.maximum(now.seconds - tracks["seconds"], 0.03)
    tracks["velocity"] = (tracks["velocity"] + gain * errors) * (excess > _MOVING * side)
    tracks["patience"] = np.where(excess > _PASSING + side * 0.5, _PASSING_PATIENCE_S, np.inf)
