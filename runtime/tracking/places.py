"""Remembers the objects that are out of view, and knows them again by the look of their place."""

from typing import List, NamedTuple, Optional

import numpy as np

from fruitjet.runtime.tracking.camera import Thumbnail, recognise
from fruitjet.runtime.tracking.motion import STILL, Motion, outside
from fruitjet.runtime.tracking.tracks import joined, move

CAPACITY = 1000  # places; the oldest makes way

_IN_SIGHT = 0.3  # from further away, too little of a place is in the frame to recognise it
_RETURN = 0.01  # how far the camera must come back past a place
_STRIDE = 0.04  # how far it moves between two checks for that
_MAX_ZOOM = 30  # a place that has been zoomed further than this is beyond reckoning

_WAY_BACK = np.dtype(
    [
        ("turn", complex),  # this and the next: the Motion since the place's picture was taken
        ("shift", complex),
        ("nearest", complex),  # the centre of the place's track that was nearest to the frame
        ("margin", float),  # how near to the frame that must come before the place is looked for
        ("refusals", np.int64),  # how often it was looked for in vain
    ]
)


class Place(NamedTuple):
    picture: Thumbnail
    tracks: np.ndarray  # as they lay when the picture was taken


class Places:
    """Tracks are put away in batches, each with the picture of that moment, and return when it is seen again."""

    def __init__(self) -> None:
        self._places: List[Place] = []
        self._ways = np.zeros(0, _WAY_BACK)
        self._pending = STILL  # the motion that the ways do not include yet
        self._is_looking = False  # whether a place may be due although the camera has not moved

    def newest(self) -> Optional[Place]:
        return self._places[-1] if self._places else None

    def add(self, place: Place) -> None:
        """A place that has tracks inside the frame is looked for at once."""
        self._catch_up()
        centres = place.tracks["centre"]
        beyond = outside(centres, place.picture.corner)
        row = beyond.argmin()
        way = (1, 0, centres[row], beyond[row] - _RETURN if beyond[row] > 0 else np.inf, 0)
        self._ways = joined(self._ways, np.array([way], _WAY_BACK))
        self._places.append(place)
        self._is_looking |= bool(beyond[row] <= 0)
        unwanted = np.abs(np.log(np.abs(self._ways["turn"]))) > np.log(_MAX_ZOOM)
        unwanted[:-CAPACITY] = True
        self._drop(unwanted)

    def move(self, motion: Motion) -> None:
        self._pending = self._pending.then(motion) if self._places else STILL

    def recall(self, picture: Thumbnail, rate: float) -> Optional[np.ndarray]:
        """The tracks of a place that the camera has come back to. `rate` is their parallax against the picture's."""
        may_be_due = self._places and (self._is_looking or self._pending.reach() > _STRIDE)
        row = self._due(picture.corner) if may_be_due else None
        if row is None:
            return None
        place, way = self._places[row], self._ways[row]
        motion = Motion(complex(way["turn"]), complex(way["shift"]))
        if abs(motion.shift) < _IN_SIGHT and not place.picture.is_plain():  # what cannot be checked is believed
            # The reckoned turn may have drifted, so every second look assumes that there is none.
            seen = recognise(place.picture, picture, 1 if way["refusals"] % 2 else motion.turn)
            if seen is None:
                way["refusals"] += 1
                return None
            reckoned, motion = motion, Motion(seen.turn, rate * seen.shift)
            self.move(reckoned.inverse().then(motion))  # the places further back have drifted as far as this one
        self._drop(np.arange(len(self._places)) == row)
        move(place.tracks, motion)
        return place.tracks

    def _due(self, corner: complex) -> Optional[int]:
        """One place is looked for in each frame: the newest of those that have been refused least."""
        self._catch_up()
        ways = self._ways
        due = (outside(ways["nearest"] * ways["turn"] + ways["shift"], corner) < ways["margin"]).nonzero()[0][::-1]
        if len(due):
            due = due[(ways["refusals"][due] == 0) | (np.abs(ways["shift"][due]) < _IN_SIGHT)]
        self._is_looking = len(due) > 0
        return int(due[ways["refusals"][due].argmin()]) if len(due) else None

    def _catch_up(self) -> None:
        (turn, shift), self._pending = self._pending, STILL
        self._ways["turn"] *= turn
        self._ways["shift"] = self._ways["shift"] * turn + shift

    def _drop(self, unwanted: np.ndarray) -> None:
        for row in unwanted.nonzero()[0][::-1]:
            del self._places[row]
        self._ways = self._ways.take((~unwanted).nonzero()[0])
