"""Chooses the frames that are worth labelling, and saves them as a data set."""

import math
import re
import time
from collections import deque
from functools import partial
from pathlib import Path
from typing import Deque, Dict, List, Sequence, Set

import cv2
import numpy as np

from fruitjet.core.detections import UNTRACKED
from fruitjet.runtime.frames import Frame, Result
from fruitjet.runtime.outputs.base import QueuedOutput
from fruitjet.runtime.outputs.dataset import GrowingDataset
from fruitjet.runtime.sources import Source
from fruitjet.runtime.tracking import distinct

_SURE_SCORE = 0.5
_REMEMBERED_FRAMES = 10  # an object that comes back within these was missed, not gone
_LOOK_AGAIN_S = 0.5  # after a near-duplicate
_THUMBNAIL_SIDE, _SAMPLES_PER_CELL = 24, 6
_CHANGED_LEVELS, _CHANGED_SHARE = 14, 0.02  # a new scene differs by this much, in this share of the thumbnail
_REMEMBERED_PHOTOS, _REREAD_PHOTOS = 5000, 100
_QUEUED_PICTURES = 2


class PreLabeller(QueuedOutput):
    """Adds every photo to the data set, under its own name."""

    name = "collect"
    needs_every_class = True

    def __init__(self, dataset: GrowingDataset) -> None:
        super().__init__(f"Collecting in {dataset.folder} is interrupted.", _QUEUED_PICTURES, is_live=False)
        self._dataset = dataset

    def add(self, source_index: int, result: Result) -> None:
        self._submit_photo(self._save, result)

    def _save(self, result: Result) -> None:
        self._dataset.add(Path(result.frame.source).with_suffix(""), result)


class Collector(QueuedOutput):
    """Adds a frame when the model is unsure or changes its mind, unless one like it has been added already."""

    name = "collect"
    needs_every_class = True

    def __init__(self, dataset: GrowingDataset, sources: Sequence[Source], every_s: float, is_live: bool) -> None:
        super().__init__(f"Collecting in {dataset.folder} is interrupted.", _QUEUED_PICTURES, is_live)
        self._dataset, self._every_s = dataset, every_s
        self._doubts = [_Doubt() for _ in sources]
        self._due = [-math.inf] * len(sources)  # for each source, when a frame may next be considered
        self._thumbnails: Deque[np.ndarray] = deque(maxlen=_REMEMBERED_PHOTOS)
        self._submit(self._remember_earlier_run)

    def add(self, source_index: int, result: Result) -> None:
        now = result.frame.captured if self._is_live else result.frame.seconds
        if now < self._due[source_index]:
            self._doubts[source_index].forget()  # following tracks would cost time, and no frame can be saved yet
        elif self._doubts[source_index].notice(result):
            self._submit(partial(self._consider, source_index, now, result))

    def _consider(self, source_index: int, now: float, result: Result) -> None:
        if now < self._due[source_index]:
            return
        self._due[source_index] = now + min(_LOOK_AGAIN_S, self._every_s)
        side = _THUMBNAIL_SIDE * _SAMPLES_PER_CELL
        thumbnail = _thumbnail(result.frame.pixels.luma((side, side)))
        if not self._is_familiar(thumbnail):
            self._due[source_index] = now + self._every_s  # first, so that a full folder is tried no more often
            self._dataset.add(frame_name(result.frame), result)
            self._thumbnails.append(thumbnail)
            self.problem = None

    def _is_familiar(self, thumbnail: np.ndarray) -> bool:
        if not self._thumbnails:
            return False
        changed = np.abs(np.array(self._thumbnails) - thumbnail) > _CHANGED_LEVELS
        return bool(changed.mean(axis=(1, 2)).min() < _CHANGED_SHARE)

    def _remember_earlier_run(self) -> None:
        newest = sorted(self._dataset.photos(), key=lambda photo: photo.stat().st_mtime)[-_REREAD_PHOTOS:]
        for photo in newest:
            grey = cv2.imdecode(np.frombuffer(photo.read_bytes() or b"\0", np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_4)
            if grey is not None:
                self._thumbnails.append(_thumbnail(grey))


class _Doubt:
    """Follows one source's tracks from frame to frame."""

    def __init__(self) -> None:
        self._recent: Deque[Dict[int, str]] = deque(maxlen=_REMEMBERED_FRAMES)  # the class of each track id

    def forget(self) -> None:
        self._recent.clear()

    def notice(self, result: Result) -> bool:
        """Whether a box has a low score or two classes, or an object changed class or came back after a miss."""
        found = distinct(result.detections)
        track_ids: List[int] = [] if found.track_ids is None else found.track_ids.tolist()
        classes = {track: result.names[class_id] for track, class_id in zip(track_ids, found.class_ids.tolist())}
        classes.pop(UNTRACKED, None)
        previous = self._recent[-1] if self._recent else {}
        missed: Set[int] = set().union(*self._recent) - previous.keys()
        self._recent.append(classes)
        has_changed = any(track in missed or previous.get(track, name) != name for track, name in classes.items())
        return has_changed or len(found) < len(result.detections) or bool((found.scores < _SURE_SCORE).any())


def frame_name(frame: Frame) -> Path:
    """Its time in UTC, its source and its number, in characters that every disk takes."""
    source = re.sub(r"[^\w-]+", "-", frame.source).strip("-")[-40:]
    return Path(f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(frame.captured_at))}-{source}-{frame.number}")


def _thumbnail(grey: np.ndarray) -> np.ndarray:
    """Scaled to one mean level, so that a change of exposure is not a new scene."""
    cells = cv2.resize(grey, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    return np.minimum(cells * (110 / max(cells.mean(), 30)), 255).astype(np.int16)
