"""Results with known boxes, and videos read back."""

import cv2
import numpy as np

from fruitjet.core.detections import Detections
from fruitjet.runtime.frames import Frame, Result, StageTimes


def result_for(image, boxes=(), names=("ripe",), track_ids=None, **frame):
    """Every box scores 0.9, and belongs to the last class."""
    found = Detections(
        np.array(boxes, np.float32).reshape(-1, 4),
        np.full(len(boxes), 0.9, np.float32),
        np.full(len(boxes), len(names) - 1),
        None if track_ids is None else np.array(track_ids),
    )
    return Result(Frame(image, **frame), found, tuple(names), StageTimes(0, 0, 0))


def flat(level, height=48, width=64):
    return np.full((height, width, 3), level, np.uint8)


def noise(number, height=240, width=320):
    return np.random.RandomState(number).randint(0, 256, (height, width, 3), np.uint8)


def timed_pictures(path):
    """Each picture of a video, with the time at which it appears."""
    capture = cv2.VideoCapture(str(path))
    return [(capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3, capture.retrieve()[1]) for _ in iter(capture.grab, False)]


def read_video(path):
    """Its pictures and its rate."""
    capture = cv2.VideoCapture(str(path))
    pictures = []
    while capture.grab():
        pictures.append(capture.retrieve()[1])
    return pictures, capture.get(cv2.CAP_PROP_FPS)
