"""The view of a camera that stood before counted objects.

Something large that passes close to such a camera looks like a pan. Once it uncovers the old view, that motion is taken
back.
"""

import cv2
import numpy as np

from fruitjet.runtime.tracking.camera import GREY, HEIGHT, WIDTH, Thumbnail
from fruitjet.runtime.tracking.matching import Boxes
from fruitjet.runtime.tracking.motion import MAX_ZOOM, STILL

_MAX_SHIFT = 20.0  # in frames; nothing that passes the camera is so long
_FADING_S = 30.0  # the time over which the view is averaged
_ALIKE = 0.55  # the likeness of two pictures of one thing, part of which may be covered
_COMPARED_BOXES = 8  # the best boxes, which are compared one by one


class Rest:
    def __init__(self, picture: Thumbnail, next_id: int) -> None:
        self.since = STILL  # the scene's estimated motion since the camera stood
        self.next_id = next_id  # objects with lower ids were counted before the camera left
        self._corner = picture.corner
        self._detail = picture.detail.astype(np.float32)

    def picture(self) -> Thumbnail:
        return Thumbnail(self._detail.astype(np.uint8), self._corner)

    def is_far(self) -> bool:
        """Whether the scene has moved further than a passer-by could explain."""
        return abs(self.since.shift) > _MAX_SHIFT or not 1 / MAX_ZOOM < abs(self.since.turn) < MAX_ZOOM

    def stay(self, picture: Thumbnail, next_id: int, step_s: float) -> None:
        """The view follows the daylight, but not someone who stops in it for a moment."""
        cv2.accumulateWeighted(picture.detail, self._detail, step_s / _FADING_S)
        self.next_id = next_id

    def is_visible(self, picture: Thumbnail, found: Boxes, shift: complex) -> bool:
        """Whether the whole picture, or else half of the boxes, look as they did. `shift` is the estimated one."""
        before, after = self._detail - GREY, picture.detail.astype(np.float32) - GREY
        scale = np.array([WIDTH / found.corner.real, HEIGHT / found.corner.imag]) / 2
        across, down = (scale * (shift.real, shift.imag)).round().astype(int).tolist()
        unmoved, moved = _likeness(before, after), _likeness(np.roll(before, (down, across), (0, 1)), after)
        if max(unmoved, 2 * moved) > _ALIKE:
            return unmoved >= moved
        centre, half = found.centre[:_COMPARED_BOXES] + found.corner, found.size[:_COMPARED_BOXES] / 2
        corners = np.stack([centre - half, centre + half], axis=1).view(float) * np.tile(scale, 2) + (-2, -2, 3, 3)
        parts = [np.s_[top:bottom, left:right] for left, top, right, bottom in corners.astype(int).clip(0).tolist()]
        return 2 * sum(_likeness(before[part], after[part]) > _ALIKE for part in parts) >= max(len(parts), 1)


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """1 for equal pictures, and 0 for unrelated or plain ones."""
    return float(2 * np.vdot(first, second) / (np.vdot(first, first) + np.vdot(second, second) + 2 * first.size + 1))
