"""How the scene slides, rotates and changes scale between two pictures."""

import math
from functools import lru_cache
from typing import NamedTuple, Optional, Tuple

import cv2
import numpy as np

from fruitjet.core.pixels import Pixels
from fruitjet.runtime.tracking.motion import STANDING, STILL, Motion, far_corner, median

WIDTH, HEIGHT = 80, 48  # of a thumbnail
PIXEL = 1 / WIDTH
GREY = 128  # a thumbnail's value where the picture has no detail

_GAIN = 16  # a thumbnail's change for each level of luma
_NOISE = 20  # what sensor noise and compression change in a thumbnail of plain ground
_FINEST, _LINES = 0.23, 0.01  # the highest and lowest frequencies that are correlated, in cycles per pixel
_FAINT_PEAK, _CLEAR_PEAK = 5.0, 6.4  # of a correlation, in its standard deviations; unrelated pictures give about 4
_UNCHANGED = 0.6  # the share of the picture that shows a camera to be still, whatever moves in the rest
_MIN_MOTION = 0.002  # a smaller motion is held back until it has added up
_SCATTER = 6  # a small motion is noise unless it is this many times the median error of its patches

_PATCH = (8, 8)  # pixels
_MIN_TEXTURE = 2e-3  # of a patch, as OpenCV's smallest eigenvalue
_MIN_PATCHES = 6
_OUTLIER = 0.01  # a patch that moves further than this across the travel counts for less than half
_TURN_PRIOR = np.diag([0, 0.004, 0.004])  # keeps a few patches that lie close together from showing a large turn

_WINDOW = cv2.createHanningWindow((WIDTH, HEIGHT), cv2.CV_32F) ** 0.5
_WINDOWED_GREY = _WINDOW * GREY
_MIDDLE = complex(WIDTH - 1, HEIGHT - 1) / 2
_ITERATIONS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 4, 0.08)


class Thumbnail(NamedTuple):
    """A picture's fine detail. Its contrast is capped, so that exposure and a few bright things count for little."""

    detail: np.ndarray  # uint8 [HEIGHT, WIDTH]
    corner: complex  # of the frame that it shows

    @classmethod
    def of(cls, pixels: Pixels) -> "Thumbnail":
        """A few samples for each pixel are far cheaper than the average of the whole frame."""
        is_upright = pixels.shape.height > pixels.shape.width
        sampled = pixels.luma((2 * WIDTH, 2 * HEIGHT)).T if is_upright else pixels.luma((2 * HEIGHT, 2 * WIDTH))
        grey = cv2.resize(sampled, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
        return cls(cv2.addWeighted(grey, _GAIN, cv2.blur(grey, (5, 5)), -_GAIN, GREY), far_corner(*pixels.shape))

    def is_plain(self) -> bool:
        return cv2.meanStdDev(self.detail)[1].item() < _NOISE / 2

    def turned(self, turn: complex) -> "Thumbnail":
        """Rotated and scaled about its middle."""
        aspect = (self.corner.imag / HEIGHT) / (self.corner.real / WIDTH)  # of a pixel
        linear = np.array([[turn.real, -turn.imag * aspect], [turn.imag / aspect, turn.real]], float)
        middle = np.array([_MIDDLE.real, _MIDDLE.imag])
        pose = np.column_stack([linear, middle - linear.dot(middle)])
        return Thumbnail(cv2.warpAffine(self.detail, pose, (WIDTH, HEIGHT), borderValue=(GREY,)), self.corner)

    def spectrum(self) -> np.ndarray:
        return cv2.dft(self.detail.astype(np.float32) * _WINDOW - _WINDOWED_GREY)


class CameraMotion:
    """Compares each picture with a reference that stays until the scene has moved, so stillness never drifts."""

    def __init__(self) -> None:
        self._reference: Optional[Thumbnail] = None
        self._spectrum = np.zeros_like(_WINDOW)
        self._stands = True

    def step(self, picture: Thumbnail) -> Optional[Motion]:
        """The scene's motion since the last picture, or None if the two have nothing in common."""
        if self._stands and self._reference and _is_unchanged(self._reference, picture):
            return STILL
        reference, spectrum = self._reference or picture, picture.spectrum()
        guess, peak = _correlate(self._spectrum, spectrum)
        is_found = peak > (_CLEAR_PEAK if self._stands else _FAINT_PEAK)
        step: Optional[Motion] = None
        if self._stands and (abs(guess) > 1.5 or not is_found) and _is_mostly_unchanged(reference, picture):
            step = STILL  # on plain ground, the peak belongs to whatever drives past
        elif is_found:
            step = _follow_patches(reference, picture, guess)
            if self._stands and not guess and abs(step.shift) > STANDING and _is_mostly_unchanged(reference, picture):
                step = STILL  # the peak was the plain ground's, but the only patches with detail were on a vehicle
            self._stands = abs(step.shift) < STANDING
            if step is STILL:
                return step
        self._reference, self._spectrum = picture, spectrum
        return step


def recognise(before: Thumbnail, after: Thumbnail, turn: complex = 1) -> Optional[Motion]:
    """The motion between two pictures of one place, or None if they show different places. `turn` is a first guess."""
    before = before.turned(turn)
    guess, peak = _correlate(before.spectrum(), after.spectrum())
    return Motion(turn, 0j).then(_follow_patches(before, after, guess)) if peak > _CLEAR_PEAK else None


def _correlate(before: np.ndarray, after: np.ndarray) -> Tuple[complex, float]:
    """The shift, in whole pixels, at which the pictures of two spectra agree best, and how clearly they do."""
    correlation = cv2.idft(cv2.mulSpectrums(after, before, 0, conjB=True) * _band())
    _, peak, _, (x, y) = cv2.minMaxLoc(correlation)
    shift = complex((x + WIDTH // 2) % WIDTH - WIDTH // 2, (y + HEIGHT // 2) % HEIGHT - HEIGHT // 2)
    return shift, peak * math.sqrt(correlation.size) / (cv2.norm(correlation) + 1)


@lru_cache(maxsize=None)
def _band() -> np.ndarray:
    """The weight of each number in a spectrum, as OpenCV packs it.

    The finest details are left out to tolerate parallax and roll. So are level and upright lines, such as a table's
    edge, which look the same wherever the camera is along them.
    """
    across, down = np.meshgrid(np.fft.fftfreq(WIDTH) ** 2, np.fft.fftfreq(HEIGHT) ** 2)
    weights = np.exp(-(across + down) / _FINEST**2) * across / (across + _LINES**2) * down / (down + _LINES**2)
    return cv2.mulSpectrums(np.ones_like(_WINDOW), cv2.dft(np.fft.ifft2(weights).real.astype(np.float32)), 0)


def _is_unchanged(before: Thumbnail, after: Thumbnail) -> bool:
    return cv2.norm(before.detail, after.detail, cv2.NORM_L1) < _NOISE / 2 * after.detail.size


def _is_mostly_unchanged(before: Thumbnail, after: Thumbnail) -> bool:
    """Plain ground would look the same after a move, so detail that has stayed in place counts double."""
    change, detail = (
        cv2.resize(cv2.absdiff(after.detail, other), (WIDTH // 8, HEIGHT // 6), interpolation=cv2.INTER_AREA)
        for other in (before.detail, np.full_like(after.detail, GREY))
    )
    similar, same = np.count_nonzero(change < detail // 2 + _NOISE), np.count_nonzero(change < detail // 3)
    return int(similar + same) > _UNCHANGED * change.size


def _follow_patches(before: Thumbnail, after: Thumbnail, guess: complex) -> Motion:
    """Refines `guess`, a shift in pixels, by optical flow on a grid across the part that both pictures hold."""
    starts, points = _grid(guess, after.corner)
    ends = starts + guess
    _, is_found, _ = cv2.calcOpticalFlowPyrLK(
        before.detail,
        after.detail,
        starts.view(np.float32),
        ends.view(np.float32),  # corrected in place
        winSize=_PATCH,
        maxLevel=1,
        criteria=_ITERATIONS,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        minEigThreshold=_MIN_TEXTURE,
    )
    found = is_found.nonzero()[0]
    return _fit(points[found], _in_frames(ends - starts, after.corner)[found]) if len(found) >= _MIN_PATCHES else STILL


@lru_cache(maxsize=256)
def _grid(shift: complex, corner: complex) -> Tuple[np.ndarray, np.ndarray]:
    """Where the patches lie in the earlier picture: as a column of pixels, and as points."""
    x, y = np.meshgrid(np.linspace(-32, 32, 4), np.linspace(-17, 17, 4))
    overlap = x * (1 - abs(shift.real) / WIDTH) + 1j * y * (1 - abs(shift.imag) / HEIGHT)
    from_middle = (overlap - shift / 2).reshape(-1, 1).astype(np.complex64)
    return from_middle + _MIDDLE, _in_frames(from_middle, corner)


def _in_frames(pixels: np.ndarray, corner: complex) -> np.ndarray:
    """From a column of lengths in a thumbnail, whose pixels need not be square."""
    return pixels.view(np.float32).dot((2 * corner.real / WIDTH, 2j * corner.imag / HEIGHT))


def _fit(points: np.ndarray, moves: np.ndarray) -> Motion:
    """Near things pass faster than far ones, so rotation and scale are read only from movement across the travel."""
    travel = median(moves)
    to_travel = travel.conjugate() / abs(travel) if travel else 1
    across, turned = (moves * to_travel).imag, points * to_travel
    terms = np.array([np.ones(len(points)), turned.real, turned.imag])
    weighted = terms / (1 + np.square(across * (1 / _OUTLIER)))
    solved = cv2.solve(weighted.dot(terms.T) + _TURN_PRIOR, weighted.dot(across[:, None]))[1].ravel()
    _, rotation, scale = solved.tolist()
    motion = Motion(complex(1 + scale, rotation), median(moves - complex(scale, rotation) * points))
    if abs(motion.shift) > 0.6 * PIXEL:
        return motion
    noise = _SCATTER * median(np.abs(across - solved.dot(terms))).real
    return motion if motion.reach() > min(max(noise, _MIN_MOTION), 1.5 * PIXEL) else STILL
