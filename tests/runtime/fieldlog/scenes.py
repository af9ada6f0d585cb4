"""A still scene with known boxes, shown straight to a field log."""

import itertools

import cv2
import numpy as np

from fruitjet.core.detections import Detections
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.frames import Frame, Result, StageTimes
from fruitjet.runtime.sources import open_source

NAMES = ("ripe", "unripe", "peduncle")
CAMERA = "rtsp://camera.test/stream"  # never connected to
IMAGE = cv2.resize(np.random.RandomState(0).randint(0, 255, (36, 64, 3), np.uint8), (320, 180))
BOXES = np.array([[10 + 30 * column, top, 34 + 30 * column, top + 24] for top in (20, 80, 140) for column in range(10)])

_numbers = itertools.count()


def open_log(folder, *sources, gps=None):
    """Each source is an address, or an address and a name."""
    pairs = [(source, None) if isinstance(source, str) else source for source in sources or [CAMERA]]
    return FieldLog(folder, "cart", [open_source(text, name=name) for text, name in pairs], gps)


def show(log, class_ids, source=0, names=NAMES, numbers=None):
    """Twelve frames with a box of each class id, each in its own place. Gives the last frame's track ids."""
    count = len(class_ids)
    found = Detections(BOXES[:count].astype(np.float32), np.full(count, 0.9, np.float32), np.array(class_ids, int))
    for number in numbers or itertools.islice(_numbers, 12):
        frame = Frame(IMAGE, number=number, captured=number / 30)
        result = log.sources[source].counting.track(Result(frame, found, names, StageTimes(0, 0, 0)))
    return result.detections.track_ids.tolist()


def counts(log):
    """Of each row, newest first."""
    return [row.counts for row in log.rows()]


def fruit(log):
    return [one for _, page in log.fruit() for one in page]
