"""A seeded drive along a fruit row that knows where each fruit is, with what a fallible detector would report.

Lengths are pixels. A thing's `rate` is how fast it slides past: above 1 it is nearer than the row's middle.
"""

from typing import Iterable, Iterator, NamedTuple, Tuple

import cv2
import numpy as np

from fruitjet.core.detections import Detections
from fruitjet.core.nms import Thresholds, suppress
from fruitjet.runtime.simulation.camera import Shake, window

NAMES = ("ripe", "unripe")
WIDTH, HEIGHT = 640, 360
NO_FRUIT = -1

_MARGIN = 40  # drawn around the frame, for shake to reveal
CANVAS = (WIDTH + 2 * _MARGIN, HEIGHT + 2 * _MARGIN)
_COLOURS = ((40, 40, 200), (110, 200, 170))
_LAYERS = ((0.4, 2500), (0.85, 1100), (1.1, 450), (1.45, 100))  # rate and leaves; the last hangs before the fruit
_PERIOD = 2300  # after which a layer's leaves repeat
_PROBES = np.array([(x, y) for x in (-0.7, -0.25, 0.25, 0.7) for y in (-0.7, -0.25, 0.25, 0.7)])  # in radii


class Pose(NamedTuple):
    seconds: float
    along: float
    speed: float
    shake: np.ndarray  # affine, from the canvas to the frame


class View(NamedTuple):
    image: np.ndarray
    detections: Detections
    seconds: float
    fruit: np.ndarray  # which fruit each detection shows, or NO_FRUIT


def exact_view(image: np.ndarray, boxes: np.ndarray, seconds: float, showing=True) -> View:
    """Detects each of the boxes that is showing and at least half inside the frame. A fruit's number is its row."""
    clipped = boxes.clip(0, image.shape[1::-1] * 2)
    inside = (clipped[:, 2:] - clipped[:, :2]).prod(axis=1) / (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    fruit = np.flatnonzero(showing & (inside >= 0.5))
    return View(image, sure_detections(clipped[fruit]), seconds, fruit)


def sure_detections(boxes: np.ndarray) -> Detections:
    return Detections(boxes.astype(np.float32), np.full(len(boxes), 0.9, np.float32), np.zeros(len(boxes), np.int64))


def drive(seed: int, length: float, fps: float) -> Iterator[Pose]:
    """Goes `length` along at 0.3 to 0.7 frame widths a second, with two stops and a reversal of about two widths."""
    random = np.random.RandomState(seed)
    cruise = random.uniform(0.3, 0.7) * WIDTH
    stop, turn, second_stop = length * (np.array([0.25, 0.6, 0.85]) + random.uniform(-0.08, 0.08, 3))
    legs = [(stop, 2.0), (turn, 0.5), (turn - random.uniform(1.5, 2.5) * WIDTH, 0.5), (second_stop, 1.0), (length, 1.0)]
    speeds, along = [], 0.0
    for goal, pause in legs:  # planned in steps of 10 ms, so that every frame rate films the same drive
        speeds += [np.sign(goal - along) * cruise] * int(100 * abs(goal - along) / cruise) + [0] * int(100 * pause)
        along = goal
    speeds = np.convolve(speeds, np.ones(50) / 50)
    vibration = Shake(random)
    for seconds in np.arange(0, len(speeds) / 100 - 0.01, 1 / fps):
        step = round(seconds * 100)
        roughness = 0.3 + 0.7 * abs(speeds[step]) / cruise
        x, y, roll = roughness * vibration.at(seconds) * (3, 4.5, 0.3)
        shake = cv2.getRotationMatrix2D((CANVAS[0] / 2, CANVAS[1] / 2), roll, 1)
        shake[:, 2] += (x - _MARGIN, y - _MARGIN)
        yield Pose(seconds, speeds[:step].sum() / 100, speeds[step], shake)


def walk(seed: int, length: float, fps: float) -> Iterator[Pose]:
    """The same way with the camera in a hand, which rolls by up to 6 degrees, bobs, and leans nearer and further."""
    sway = Shake(np.random.RandomState(seed + 2))
    for pose in drive(seed, length, fps):
        lean, bob, roll = sway.at(pose.seconds / 5) * (0.012, 5, 1.5)
        hand = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), roll, 1.05 + lean)
        hand[1, 2] += bob
        yield pose._replace(shake=hand @ np.vstack([pose.shake, (0, 0, 1)]))


def one_way(start: float, end: float, fps: float, seconds: float = 0) -> Iterator[Pose]:
    """A smooth drive at 0.4 frame widths a second."""
    speed = np.sign(end - start) * 0.4 * WIDTH
    level = np.array([[1.0, 0, -_MARGIN], [0, 1, -_MARGIN]])
    for elapsed in np.arange(0, (end - start) / speed, 1 / fps):
        yield Pose(seconds + elapsed, start + speed * elapsed, speed, level)


def canvas_at(scenery: np.ndarray, along: float) -> np.ndarray:
    """The part of an endlessly repeated strip that a camera at `along` has before it."""
    return window(scenery, along, CANVAS[0])


def film(canvas: np.ndarray, pose: Pose) -> np.ndarray:
    """Adds shake, motion blur and wandering exposure."""
    image = cv2.warpAffine(canvas, pose.shake, (WIDTH, HEIGHT))
    image = cv2.blur(image, (1 + int(abs(pose.speed) / 100), 1))
    return cv2.convertScaleAbs(image, alpha=1 + 0.2 * np.sin(1.3 * pose.seconds))


class Row:
    """Fruit in clusters at several depths, with one bare stretch wider than the frame. The drive passes them all."""

    def __init__(self, seed: int, widths: float = 8, fruit_per_width: int = 25) -> None:
        random = np.random.RandomState(seed)
        self._seed, self.length = seed, (widths + 1.5) * WIDTH
        self._layers = [_foliage(random, leaves, rate) for rate, leaves in _LAYERS]
        gap, gap_start = 1.3 * WIDTH, random.uniform(0.25, 0.6) * widths * WIDTH
        clusters = int((widths - 1.3) * fruit_per_width / 2)
        places = random.uniform((0, -0.45 * HEIGHT), (widths * WIDTH - gap, 0.45 * HEIGHT), (clusters, 2))
        places[:, 0] += 0.75 * WIDTH + gap * (places[:, 0] > gap_start)
        cluster = np.repeat(np.arange(clusters), random.choice([1, 1, 2, 2, 4], clusters))
        self.total = len(cluster)
        self._rates = random.uniform(0.8, 1.25, clusters)[cluster] + random.uniform(-0.02, 0.02, self.total)
        self._radii = random.uniform(9, 15, self.total) * self._rates
        turn = np.arange(self.total) * 1.7
        self._places = places[cluster] + 1.2 * self._radii[:, None] * np.c_[np.cos(turn), np.sin(turn)]
        self._sway = random.uniform(0, 2 * np.pi, clusters)[cluster]
        self._clarity = random.uniform(0.5, 0.95, self.total)
        self.class_ids = (random.rand(self.total) < 0.35).astype(np.int64)

    def views(self, fps: float, way=drive) -> Iterator[View]:
        random = np.random.RandomState(self._seed + 1)
        luck = random.randn(self.total)  # changes slowly, so that misses come in runs
        kept = np.exp(-1 / (0.25 * fps))
        alarms = np.empty((0, 4))
        for pose in way(self._seed, self.length, fps):
            centres = self._centres(pose)
            canvas, cover = self._draw(centres, pose)
            luck = kept * luck + np.sqrt(1 - kept**2) * random.randn(self.total)
            alarms = _false_alarms(alarms, random, pose.speed / fps)
            detections, fruit = self._detect(centres, cover, luck, alarms, pose, random)
            yield View(film(canvas, pose), detections, pose.seconds, fruit)

    def exact_views(self, poses: Iterable[Pose]) -> Iterator[View]:
        """With a detector that boxes every fruit in the frame exactly."""
        for pose in poses:
            centres = self._centres(pose)
            radii = self._radii[:, None] * np.hypot(*pose.shake[0, :2])
            filmed = cv2.transform(centres[None], pose.shake)[0]
            image = film(self._draw(centres, pose)[0], pose)
            yield exact_view(image, np.hstack([filmed - radii, filmed + radii]), pose.seconds)

    def _centres(self, pose: Pose) -> np.ndarray:
        centres = self._places + np.divide(CANVAS, 2)
        centres[:, 0] = CANVAS[0] / 2 + (self._places[:, 0] - pose.along) * self._rates
        return centres + 2.5 * np.sin(5 * pose.seconds + self._sway)[:, None] * (1, 0.3)

    def _draw(self, centres: np.ndarray, pose: Pose) -> Tuple[np.ndarray, np.ndarray]:
        """The scene, and the mask of the leaves in front of the fruit."""
        layers = [[canvas_at(part, pose.along * rate) for part in parts] for rate, *parts in self._layers]
        canvas = layers[0][0]
        for leaves, mask in layers[1:-1]:
            cv2.copyTo(leaves, mask, canvas)
        for fruit in np.flatnonzero((centres[:, 0] > 0) & (centres[:, 0] < CANVAS[0])):
            centre = tuple(centres[fruit].round().astype(int).tolist())
            cv2.circle(canvas, centre, int(self._radii[fruit]), _COLOURS[self.class_ids[fruit]], cv2.FILLED)
        return cv2.copyTo(*layers[-1], canvas), layers[-1][1]

    def _detect(self, centres, cover, luck, alarms, pose, random) -> Tuple[Detections, np.ndarray]:
        probes = centres[:, None] + _PROBES * self._radii[:, None, None]
        x, y = np.clip(probes, 0, np.subtract(CANVAS, 1)).astype(int).T
        probes = cv2.transform(probes, pose.shake)
        showing = (cover[y, x].T == 0) & ((probes >= 0) & (probes < (WIDTH, HEIGHT))).all(axis=2)
        fruit = np.flatnonzero(showing.mean(axis=1) > 0.3)
        probes, showing, radii = probes[fruit], showing[fruit], self._radii[fruit, None]
        low = np.where(showing[..., None], probes, np.inf).min(axis=1) - 0.3 * radii  # the box fits what shows
        high = np.where(showing[..., None], probes, -np.inf).max(axis=1) + 0.3 * radii
        boxes = np.hstack([low, high]) + 0.1 * radii * random.randn(len(fruit), 4)
        scores = self._clarity[fruit] * showing.mean(axis=1) + 0.15 * luck[fruit]
        scores[random.rand(len(fruit)) < 0.08] = 0
        class_ids = self.class_ids[fruit] ^ (random.rand(len(fruit)) < 0.15)
        twice = random.rand(len(fruit)) < 0.05  # suppression is by class, so a doubtful fruit gets a box of each
        found = Detections(
            np.clip(np.r_[boxes, boxes[twice] + 0.5, alarms], 0, (WIDTH, HEIGHT) * 2).astype(np.float32),
            np.r_[scores, 0.8 * scores[twice], random.uniform(0.25, 0.5, len(alarms))].clip(0, 1).astype(np.float32),
            np.r_[class_ids, 1 - class_ids[twice], random.randint(2, size=len(alarms))],
            np.r_[fruit, fruit[twice], np.full(len(alarms), NO_FRUIT)],
        )
        has_area = (found.boxes[:, 2:] > found.boxes[:, :2]).all(axis=1)
        found = suppress(found[has_area & (found.scores > Thresholds.conf)], Thresholds.iou)
        return Detections(found.boxes, found.scores, found.class_ids), found.track_ids


def _false_alarms(boxes: np.ndarray, random: np.random.RandomState, travel: float) -> np.ndarray:
    """One starts every other frame, and has one chance in four of lasting each further frame."""
    lasting = boxes[random.rand(len(boxes)) < 0.25] - (travel, 0, travel, 0)
    corners = random.uniform(0, (WIDTH, HEIGHT), (random.poisson(0.5), 2))
    return np.r_[lasting, np.hstack([corners, corners + random.uniform(15, 35, corners.shape)])]


def _foliage(random: np.random.RandomState, leaves: int, rate: float) -> Tuple[float, np.ndarray, np.ndarray]:
    """The rate, a strip of leaves, and its mask."""
    strip = np.zeros((CANVAS[1], _PERIOD, 3), np.uint8)
    for x, y, length, angle, light in random.uniform(
        (0, 0, 14, 0, 0.4), (_PERIOD, CANVAS[1], 32, 180, 1.4), (leaves, 5)
    ):
        axes = (2 * length * rate**0.5, length * rate**0.5)
        cv2.ellipse(strip, ((x, y), axes, angle), (45 * light, 125 * light, 60 * light), cv2.FILLED)
    return rate, strip, strip[..., 1].copy()
