"""Remembers the objects that are out of view, and knows them again by the look of their place."""

from typing import List, NamedTuple, Optional

import numpy as np

from fruitjet.runtime.tracking.camera import Thumbnail, recognise
from fruitjet.runtime.tracking.motion import MAX_ZOOM, STILL, Motion, outside
from fruitjet.runtime.tracking.tracks import joined, move

CAPACITY = 1000  # places; the oldest makes way

_IN_SIGHT = 0.3  # from further away, too little of a place is in the frame to recognise it
_RETURN = 0.01  # how far the camera must come back past a place
_STRIDE = 0.04  # how far it moves between two checks for that

# Where each place now lies, relative to the frame.
_OFFSET = np.dtype(
    [
        ("turn", complex),  # this and the next: the Motion since the place's picture was taken
        ("shift", complex),
        ("nearest", complex),  # the centre of the place's track that was nearest to the frame
        ("margin", float),  # how near to the frame that must come before the place is looked for
        ("failures", np.int64),  # how often it was looked for in vain
    ]
)


class Place(NamedTuple):
    picture: Thumbnail
    tracks: np.ndarray  # as they lay when the picture was taken


class Places:
    """Tracks are put away in batches, each with the picture of that moment, and return when it is seen again."""

    def __init__(self) -> None:
        self._places: List[Place] = []
        self._offsets = np.zeros(0, _OFFSET)
        self._pending = STILL  # the motion that the offsets do not include yet
        self._is_looking = False  # whether a place may be due although the camera has not moved

    def newest(self) -> Optional[Place]:
        return self._places[-1] if self._places else None

    def add(self, place: Place) -> None:
        """A place that has tracks inside the frame is looked for at once."""
        self._catch_up()
        centres = place.tracks["centre"]
        beyond = outside(centres, place.picture.corner)
        row = beyond.argmin()
        offset = (1, 0, centres[row], beyond[row] - _RETURN if beyond[row] > 0 else np.inf, 0)
        self._offsets = joined(self._offsets, np.array([offset], _OFFSET))
        self._places.append(place)
        self._is_looking |= bool(beyond[row] <= 0)
        if len(self._places) > CAPACITY:
            self._drop(np.arange(len(self._places)) == 0)

    def forget_distant(self) -> None:
        """A camera that travels along its line of sight would scale the old places until their numbers overflow."""
        self._catch_up()
        zoom = np.abs(self._offsets["turn"])
        self._drop((zoom > MAX_ZOOM) | (zoom < 1 / MAX_ZOOM))

    def move(self, motion: Motion) -> None:
        self._pending = self._pending.then(motion) if self._places else STILL

    def recall(self, picture: Thumbnail, rate: float) -> Optional[np.ndarray]:
        """The tracks of a place that the camera has come back to. `rate` is their parallax against the picture's."""
        may_be_due = self._places and (self._is_looking or self._pending.reach() > _STRIDE)
        row = self._due(picture.corner) if may_be_due else None
        if row is None:
            return None
        place, offset = self._places[row], self._offsets[row]
        motion = Motion(complex(offset["turn"]), complex(offset["shift"]))
        if abs(motion.shift) < _IN_SIGHT and not place.picture.is_plain():  # otherwise the picture cannot check it
            # The summed turn may have drifted, so every second look assumes that there is none.
            seen = recognise(place.picture, picture, 1 if offset["failures"] % 2 else motion.turn)
            if seen is None:
                offset["failures"] += 1
                return None
            summed, motion = motion, Motion(seen.turn, rate * seen.shift)
            self.move(summed.inverse().then(motion))  # the places further back have drifted as far as this one
        self._drop(np.arange(len(self._places)) == row)
        move(place.tracks, motion)
        return place.tracks

    def _due(self, corner: complex) -> Optional[int]:
        """One place is looked for in each frame: the newest of those that have failed least often."""
        self._catch_up()
        offsets = self._offsets
        beyond = outside(offsets["nearest"] * offsets["turn"] + offsets["shift"], corner)
        due = (beyond < offsets["margin"]).nonzero()[0][::-1]
        if len(due):
            due = due[(offsets["failures"][due] == 0) | (np.abs(offsets["shift"][due]) < _IN_SIGHT)]
        self._is_looking = len(due) > 0
        return int(due[offsets["failures"][due].argmin()]) if len(due) else None

    def _catch_up(self) -> None:
        (turn, shift), self._pending = self._pending, STILL
        self._offsets["turn"] *= turn
        self._offsets["shift"] = self._offsets["shift"] * turn + shift

    def _drop(self, unwanted: np.ndarray) -> None:
        for row in unwanted.nonzero()[0][::-1]:
            del self._places[row]
        if len(self._places) < len(self._offsets):
            self._offsets = self._offsets.take((~unwanted).nonzero()[0])
