"""What a tracker hands on to its successor after a restart: one place, and the names of its objects' classes.

It is written to an SD card every few seconds, so it is small: a line of JSON and a coarse thumbnail, compressed.
"""

import json
import logging
import zlib
from typing import List, Optional, Sequence, Tuple

import numpy as np

from fruitjet.runtime.tracking.camera import HEIGHT, WIDTH, Thumbnail
from fruitjet.runtime.tracking.places import Place
from fruitjet.runtime.tracking.tracks import Moment, new_tracks

_LEVEL = 32  # the step between the values that the thumbnail keeps
_STEPS = 10000  # for each unit of the tracks' places, sizes and leads
_LONG_AGO = Moment(seconds=-1.0, travel=0.0, step_s=0.0)

log = logging.getLogger(__name__)


def pack(place: Place, labels: Sequence[str]) -> bytes:
    (detail, corner), tracks = place
    centre, size = tracks["centre"], tracks["size"]
    measures = np.array([centre.real, centre.imag, size.real, size.imag, tracks["lead"]]) * _STEPS
    fields = {
        "corner": [corner.real, corner.imag],
        "labels": labels,
        "tracks": [tracks["id"].tolist(), tracks["label"].tolist(), *measures.astype(np.int64).tolist()],
    }
    return zlib.compress(json.dumps(fields).encode() + b"\n" + (detail // _LEVEL).tobytes(), 1)


def unpack(memory: Optional[bytes]) -> Tuple[Optional[Place], List[str]]:
    """Unreadable memory costs at worst a second count of what is in view, so it does not stop the counting."""
    if not memory:
        return None, []
    try:
        line, levels = zlib.decompress(memory).split(b"\n", 1)
        fields = json.loads(line.decode())
        detail = np.frombuffer(levels, np.uint8).reshape(HEIGHT, WIDTH) * np.uint8(_LEVEL) + np.uint8(_LEVEL // 2)
        return Place(Thumbnail(detail, complex(*fields["corner"])), _tracks(*fields["tracks"])), fields["labels"]
    except (KeyError, TypeError, ValueError, zlib.error) as error:
        log.warning("The tracker's saved memory is unreadable (%s). Objects in view may be counted again.", error)
        return None, []


def _tracks(ids: List[int], labels: List[int], *measures: List[int]) -> np.ndarray:
    x, y, width, height, lead = np.array(measures) / _STEPS
    tracks = new_tracks(x + 1j * y, width + 1j * height, 0, _LONG_AGO)
    tracks["id"], tracks["label"], tracks["lead"], tracks["expires"] = ids, labels, lead, np.inf
    return tracks
