"""The tracker's geometry.

A point is a complex number, x + iy, measured from the middle of the frame in units of its longer side. One product then
rotates and scales a whole array of points, which spares many NumPy calls in each frame. An upright frame is transposed,
so x always runs along the longer side.
"""

from typing import NamedTuple

import numpy as np

STANDING = 0.006  # a camera whose picture moves less than this in a frame is taken to stand, though it may tremble
MAX_ZOOM = 30  # a view that has grown or shrunk more than this cannot be found again by adding up motions


class Motion(NamedTuple):
    """How the scene moves in the frame: a point goes to `turn * point + shift`."""

    turn: complex  # rotation and scale
    shift: complex

    def then(self, later: "Motion") -> "Motion":
        return Motion(later.turn * self.turn, later.turn * self.shift + later.shift)

    def inverse(self) -> "Motion":
        return Motion(1 / self.turn, -self.shift / self.turn)

    def reach(self) -> float:
        """About how far it moves the point of the frame that it moves most."""
        return abs(self.shift) + abs(self.turn - 1) / 2


STILL = Motion(1 + 0j, 0j)


def far_corner(height: int, width: int) -> complex:
    """The frame's bottom right corner."""
    return complex(0.5, 0.5 * min(height, width) / max(height, width))


def outside(points: np.ndarray, corner: complex) -> np.ndarray:
    """How far each point lies beyond the frame's edge. It is negative inside the frame."""
    return np.maximum(np.abs(points.real) - corner.real, np.abs(points.imag) - corner.imag)


def well_inside(centres: np.ndarray, sizes: np.ndarray, corner: complex) -> np.ndarray:
    """Whether enough of each box lies in the frame that a detector should find it."""
    return outside(centres, corner) < -sizes.real / 4


def median(points: np.ndarray) -> complex:
    """Along each axis. NumPy's own takes several times longer on so few points."""
    middle = len(points) // 2
    return complex(sorted(points.real.tolist())[middle], sorted(points.imag.tolist())[middle])
