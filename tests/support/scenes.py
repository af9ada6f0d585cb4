"""Scenes other than one row, as views with known fruit: conveyors, a passer-by, two rows, and recorded tracks."""

from pathlib import Path
from typing import Iterator, List, Sequence, Tuple

import cv2
import numpy as np

from tests.support.row import HEIGHT, WIDTH, Row, View, exact_view, one_way, sure_detections

_FRAME = np.array([WIDTH, HEIGHT])


def texture(seed: int, grain: int = 8, contrast: int = 100) -> np.ndarray:
    """Blurred noise, a little larger than a frame."""
    noise = np.random.RandomState(seed).randint(contrast, size=(720 // grain, 1440 // grain), dtype=np.uint8) + 60
    return cv2.cvtColor(cv2.resize(noise, None, fx=grain, fy=grain), cv2.COLOR_GRAY2BGR)


def slid(scenery: np.ndarray, shift: Sequence[float]) -> np.ndarray:
    """A frame of scenery that repeats without end."""
    x, y = np.mod(shift, scenery.shape[1::-1]) - scenery.shape[1::-1]  # OpenCV is slow to wrap many times over
    move = np.array([[1, 0, x], [0, 1, y]], float)
    return cv2.warpAffine(scenery, move, (WIDTH, HEIGHT), borderMode=cv2.BORDER_WRAP)


def painted(image: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Draws the fruit, and gives their boxes."""
    for centre, radius in zip(centres.astype(int).tolist(), radii.astype(int).tolist()):
        cv2.circle(image, tuple(centre), radius, (20, 20, 140), cv2.FILLED)
    return np.hstack([centres - radii[:, None], centres + radii[:, None]])


def belt(
    seed: int, step: float, degrees: float, *, lanes=3, pitch=90, scatter=0, surface="still", pause=0
) -> Iterator[View]:
    """Twenty fruit in each lane pass a fixed camera at `step` pixels a frame. Halfway, they stop for `pause` frames.

    The surface under them is "still", "plain", "moving", or "half": moving in the middle of the frame only.
    """
    random, heading = np.random.RandomState(seed), np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    along, across = np.mgrid[0:20, 0:lanes].reshape(2, -1) + random.uniform(-scatter, scatter, (2, 20 * lanes))
    start = np.abs(heading) @ _FRAME / 2 + 60
    places = np.outer(-start - pitch * along, heading) + np.outer(
        90 * (across - (lanes - 1) / 2), heading[::-1] * (-1, 1)
    )
    radii = random.uniform(15, 25, len(places)) if scatter else np.full(len(places), 25)
    ground = texture(seed, contrast=1 if surface == "plain" else 40)
    on_belt = np.abs((np.mgrid[:WIDTH, :HEIGHT].T - _FRAME / 2) @ (heading[::-1] * (-1, 1))) < 100
    on_belt = (on_belt & (surface == "half") | (surface == "moving")).astype(np.uint8)
    travel = np.arange(0, 2 * start + 20 * pitch, step)
    for number, moved in enumerate(np.sort(np.r_[travel, [travel[len(travel) // 2]] * pause])):
        image = cv2.copyTo(slid(ground, moved * heading), on_belt, slid(ground, (0, 0)))
        yield exact_view(image, painted(image, _FRAME / 2 + places + moved * heading, radii), number / 30)


def passer_by(seed: int, step: int = 25, width: int = 700, fps: float = 15) -> Iterator[View]:
    """Eight fruit hang before a fixed camera, and a patterned coat crosses close to it five times."""
    random, scene, coat = np.random.RandomState(seed), texture(seed)[:HEIGHT, :WIDTH].copy(), texture(seed + 1, 16, 190)
    centres = np.c_[np.linspace(60, WIDTH - 60, 8), random.uniform(40, HEIGHT - 40, 8)]
    boxes = painted(scene, centres, random.uniform(12, 20, 8))
    crossing, columns = list(range(-width, WIDTH + step, step)), np.arange(WIDTH)
    lefts = [left for way in (1, 1, -1, 1, -1) for left in [WIDTH] * 10 + crossing[::way]] + [WIDTH] * 10
    for number, left in enumerate(lefts):
        covered = (left <= columns) & (columns < left + width)
        image = scene.copy()
        image[:, covered] = slid(coat, (left, 6 * np.sin(number / 2)))[:, covered]
        jittered = boxes + random.normal(0, 0.7, boxes.shape)
        yield exact_view(image, jittered, number / fps, ~covered[centres[:, 0].astype(int)])


def up_and_back(first: Row, second: Row, fps: float) -> Iterator[View]:
    """Up one row, and back along a second, which may be the same one. The turn is made among the fruit."""
    turn = first.length - 1.5 * WIDTH
    yield from first.exact_views(one_way(0, turn, fps))
    for back in second.exact_views(one_way(turn, 0, fps, seconds=60)):
        yield back if second is first else back._replace(fruit=back.fruit + first.total)


def labelled_frames(path: Path) -> List[Tuple[np.ndarray, np.ndarray]]:
    """The identities and boxes of each frame in a MOT file."""
    labels = np.loadtxt(path, delimiter=",")
    labels[:, 4:6] += labels[:, 2:4]
    frames = (labels[labels[:, 0] == number] for number in np.arange(labels[:, 0].min(), labels[:, 0].max() + 1))
    return [(rows[:, 1].astype(int), rows[:, 2:6]) for rows in frames]


def recorded_tracks(path: Path, fps: float, every: int = 1) -> Iterator[View]:
    """Labelled boxes that come without frames, on a texture that slides by their median movement.

    That hands the tracker the camera's translation, which is optimistic. A negative `every` plays them backwards.
    """
    scenery, shift, step, before = texture(0), np.zeros(2), np.zeros(2), {}
    for number, (fruit, boxes) in enumerate(labelled_frames(path)[::every]):
        centres = dict(zip(fruit, (boxes[:, :2] + boxes[:, 2:]) / 2))
        moves = [centres[each] - before[each] for each in centres.keys() & before.keys()]
        step = np.median(moves, axis=0) if moves else step
        shift, before = shift + step, centres
        yield View(slid(scenery, shift), sure_detections(boxes), number * abs(every) / fps, fruit)


def video_frames(path: Path) -> Tuple[List[np.ndarray], float]:
    """Every frame, and the frame rate."""
    capture, images = cv2.VideoCapture(str(path)), []
    while capture.grab():
        images.append(capture.retrieve()[1])
    return images, capture.get(cv2.CAP_PROP_FPS)
