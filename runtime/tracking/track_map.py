"""The objects around one camera: the tracks in and near the frame, and the places that it has left behind."""

from typing import Optional

import numpy as np

from fruitjet.core.detections import UNTRACKED
from fruitjet.runtime.tracking.alignment import Aligned, Aligner
from fruitjet.runtime.tracking.camera import PIXEL, Thumbnail
from fruitjet.runtime.tracking.matching import NO_MATCHES, Boxes
from fruitjet.runtime.tracking.motion import STANDING, STILL, Motion, outside
from fruitjet.runtime.tracking.places import Place, Places
from fruitjet.runtime.tracking.rest import Rest
from fruitjet.runtime.tracking.tracks import TRACK, Moment, glide, joined, move, new_tracks, stays_put

CAPACITY = 4096  # tracks in and near the frame; the one that has been out of sight longest makes way

_MARGIN = 0.2  # a counted object further outside the frame than this is put away
_SPACING = 0.15  # how far the scene moves between two checks for such objects
_VANISHED = 0.001  # the width plus height of an object that has receded too far to be seen again
_SCENE_CUT_BOXES = 3  # this many boxes that fit poorly, in a picture unlike the last, show another scene
_RESTING_S = 0.2  # a shorter stand may be chance in a shaky drive
_DEPARTED = 0.1  # objects that have moved this far with the picture show that the camera has really left its rest
_NEW_OBJECTS = 10  # and so do this many new ones

_REVIEW_FRAMES = 4  # how often a moving camera checks which objects move by themselves

_TOO_FAST = 0.125  # a longer step shows each object too few times
_TOO_FAST_S = 0.7  # the time over which that is averaged


class TrackMap:
    def __init__(self, remembered: Optional[Place]) -> None:
        self.tracks = np.zeros(0, TRACK)
        self.now = Moment(0.0, 0.0, 0.0)
        self.step = 0j  # of the objects across the frame
        self.too_fast = False
        self._aligner = Aligner()
        self._places = Places()
        self._rest: Optional[Rest] = None
        self._picture: Optional[Thumbnail] = None
        self._since_place = STILL
        self._stood_s = 0.0  # for how long the camera has stood
        self._frames = 0
        self._fast_share = 0.0  # of the latest frames
        if remembered:
            self._places.add(remembered)

    def advance(self, picture: Thumbnail, seen: Optional[Motion], found: Boxes, step_s: float) -> Aligned:
        """Moves on to the next frame, whose picture showed the motion `seen`, and matches its boxes."""
        motion, rest = self._aligner.expected_motion(seen), self._rest
        away = rest.since.then(motion) if rest else STILL
        if rest and away.reach() > PIXEL and rest.is_visible(picture, found, away.shift):
            seen, motion = STILL, rest.since.inverse()
        self._predict(picture, motion, step_s)
        aligned = self._aligner.align(self.tracks, found, seen, self.now)
        self._add_motion(aligned.correction)
        is_lost = seen is None and aligned.is_poor and len(found.centre) >= _SCENE_CUT_BOXES
        if is_lost and self._picture:
            self._leave(self._picture, motion.then(aligned.correction))
            aligned = aligned._replace(matches=NO_MATCHES)
        self.step = self._aligner.step if len(aligned.matches.tracks) else (seen or STILL).shift
        self._note_speed(is_lost or abs(self.step) > _TOO_FAST)
        self._stood_s = self._stood_s + step_s if seen and seen.reach() < STANDING else 0.0
        self._picture = picture
        return aligned

    def renew(self, picture: Thumbnail, followed: np.ndarray, unmatched: Boxes, next_id: int) -> None:
        """Starts a track for each box that had none, and drops or puts away the tracks that are no longer needed."""
        if self._stood_s > _RESTING_S or self._rest:
            self._watch_rest(picture, followed["id"][followed["id"] != UNTRACKED], next_id)
        if self._since_place.reach() > _SPACING and not self._rest:
            self._put_away(picture, self._are_left_behind(picture.corner))
            self._forget_distant()
            self._since_place = STILL
        alive = (self.tracks["expires"] > self.now.seconds).nonzero()[0]
        if len(alive) > CAPACITY:
            alive = alive[(-self.tracks["matched"][alive]).argsort()[:CAPACITY]]
        if len(alive) < len(self.tracks):
            self.tracks = self.tracks.take(alive)
        if len(unmatched.centre):
            born = new_tracks(unmatched.centre, unmatched.size, self._aligner.flow, self.now)
            self.tracks = joined(self.tracks, born)

    def snapshot(self) -> Optional[Place]:
        """The counted objects that stay put, with a picture to know them by."""
        tracks = self.tracks.take(stays_put(self.tracks).nonzero()[0])
        if not len(tracks) or self._picture is None:
            return self._places.newest()
        if self._rest is None:
            return Place(self._picture, tracks)
        move(tracks, self._rest.since.inverse())
        return Place(self._rest.picture(), tracks)

    def _predict(self, picture: Thumbnail, motion: Motion, step_s: float) -> None:
        # While the camera travels past objects that stay put, a review in every frame would be wasted time.
        self._frames += 1
        is_review = self._frames % _REVIEW_FRAMES == 0 or self._stood_s > 0 or bool(self._aligner.flow)
        self.now = Moment(self.now.seconds + step_s, self.now.travel + motion.reach(), step_s, is_review)
        if motion is not STILL:
            move(self.tracks, motion)
        self._add_motion(motion)
        glide(self.tracks, self.now)
        recalled = self._places.recall(picture, self._aligner.rate)
        if recalled is not None:
            recalled["travel"] += self.now.travel
            self.tracks = joined(self.tracks, recalled)

    def _add_motion(self, motion: Motion) -> None:
        self._places.move(motion)
        self._since_place = self._since_place.then(motion)
        if self._rest:
            self._rest.since = self._rest.since.then(motion)

    def _note_speed(self, is_fast: bool) -> None:
        self._fast_share += (is_fast - self._fast_share) * self.now.step_s / _TOO_FAST_S
        self.too_fast = self._fast_share > (0.25 if self.too_fast else 0.5)

    def _leave(self, last_picture: Thumbnail, motion: Motion) -> None:
        """The old scene's objects must not take the new one's boxes, but they are kept in case it returns."""
        move(self.tracks, motion.inverse())
        self._put_away(last_picture, stays_put(self.tracks))
        self.tracks, self._rest = self.tracks[:0], None

    def _forget_distant(self) -> None:
        """Objects that recede along the line of sight never leave the frame, and would slow every later match."""
        size = self.tracks["size"]
        self.tracks["expires"][size.real + size.imag < _VANISHED] = 0
        self._places.forget_distant()

    def _are_left_behind(self, corner: complex) -> np.ndarray:
        (turn, shift), centres = self._since_place, self.tracks["centre"]
        beyond = outside(centres, corner)
        return stays_put(self.tracks) & (beyond > _MARGIN) & (outside(centres * turn + shift, corner) > beyond)

    def _put_away(self, picture: Thumbnail, chosen: np.ndarray) -> None:
        rows = chosen.nonzero()[0]
        if len(rows):
            tracks = self.tracks.take(rows)
            tracks["travel"] -= self.now.travel  # the picture will measure the return, so that travel adds no error
            self._places.add(Place(picture, tracks))
            self.tracks["expires"][rows] = 0

    def _watch_rest(self, picture: Thumbnail, ids_in_view: np.ndarray, next_id: int) -> None:
        """Stores the view while the camera stands before counted objects, and drops it once the camera has left."""
        if self._rest and self._rest.is_far():
            self._rest = None
        rest = self._rest
        if not len(ids_in_view):
            return
        if rest and rest.since.reach() > PIXEL:
            came_along = ids_in_view.min() < rest.next_id
            if rest.since.reach() > _DEPARTED and (came_along or next_id > rest.next_id + _NEW_OBJECTS):
                self._rest = None
            elif self._stood_s > _RESTING_S and came_along:
                self._rest = Rest(picture, next_id)
        elif self._stood_s > _RESTING_S:
            self._rest = rest or Rest(picture, next_id)
            self._rest.stay(picture, next_id, self.now.step_s)
