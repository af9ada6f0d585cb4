"""The view of a camera that stood before counted objects.

Something large that passes close to such a camera looks like a pan. Once it uncovers the old view, that motion is taken
back.
"""

import cv2
import numpy as np

from fruitjet.runtime.tracking.camera import GREY, HEIGHT, WIDTH, Thumbnail
from fruitjet.runtime.tracking.matching import Boxes
from fruitjet.runtime.tracking.motion import STILL

_FADING_S = 30.0
_ALIKE = 0.55  # the likeness of two pictures of one thing, part of which may be covered
_WITNESSES = 8  # the best boxes, which are compared one by one


class Rest:
    def __init__(self, picture: Thumbnail, next_id: int) -> None:
        self.since = STILL  # the scene's reckoned motion
        self.next_id = next_id  # objects with lower ids were counted before the camera left
        self._corner = picture.corner
        self._detail = picture.detail.astype(np.float32)

    def picture(self) -> Thumbnail:
        return Thumbnail(self._detail.astype(np.uint8), self._corner)

    def stay(self, picture: Thumbnail, next_id: int, step_s: float) -> None:
        """The view follows the daylight, but not someone who stops in it for a moment."""
        cv2.accumulateWeighted(picture.detail, self._detail, step_s / _FADING_S)
        self.next_id = next_id

    def is_in(self, picture: Thumbnail, found: Boxes, shift: complex) -> bool:
        """Whether the whole picture, or else half of the boxes, look as they did. `shift` is the reckoned one."""
        before, after = self._detail - GREY, picture.detail.astype(np.float32) - GREY
        scale = np.array([WIDTH / found.corner.real, HEIGHT / found.corner.imag]) / 2
        across, down = (scale * (shift.real, shift.imag)).round().astype(int).tolist()
        unmoved, moved = _likeness(before, after), _likeness(np.roll(before, (down, across), (0, 1)), after)
        if max(unmoved, 2 * moved) > _ALIKE:
            return unmoved >= moved
        centre, half = found.centre[:_WITNESSES] + found.corner, found.size[:_WITNESSES] / 2
        corners = np.stack([centre - half, centre + half], axis=1).view(float) * np.tile(scale, 2) + (-2, -2, 3, 3)
        parts = [np.s_[top:bottom, left:right] for left, top, right, bottom in corners.astype(int).clip(0).tolist()]
        return 2 * sum(_likeness(before[part], after[part]) > _ALIKE for part in parts) >= max(len(parts), 1)


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """1 for equal pictures, and 0 for unrelated or plain ones."""
    return float(2 * np.vdot(first, second) / (np.vdot(first, first) + np.vdot(second, second) + 2 * first.size + 1))
