"""A frame on its way in, and its result on the way out."""

import time
from dataclasses import dataclass, field
from typing import Any, Dict, NamedTuple, Optional, Tuple

import numpy as np

from fruitjet.core.detections import Detections
from fruitjet.core.pixels import Image, Pixels, Shape


@dataclass(init=False, eq=False)
class Frame:
    """A picture from a source, given as `Pixels` or as an 8-bit BGR array. It is never changed once captured."""

    pixels: Pixels
    source: str  # safe to show: it holds no password
    number: int  # within its video or camera; 0 for a photo
    captured: float  # by time.monotonic()
    offset: Optional[float]  # seconds into a video file
    shape: Shape  # the camera's own size, in which boxes are given; `pixels` is smaller if the stream was scaled
    _image: Optional[np.ndarray] = field(init=False, repr=False)

    def __init__(
        self,
        image: Optional[Image] = None,
        source: str = "",
        number: int = 0,
        captured: Optional[float] = None,
        offset: Optional[float] = None,
        shape: Optional[Shape] = None,
        *,
        pixels: Any = None,  # how dataclasses.replace passes the picture on
    ) -> None:
        self.pixels = Pixels.of(pixels if image is None else image)
        self.source, self.number, self.offset = source, number, offset
        self.captured = time.monotonic() if captured is None else captured
        is_new_picture = image is not None and pixels is not None  # replace(frame, image=...), with the old shape
        self.shape = shape if shape and not is_new_picture else self.pixels.shape
        self._image = None

    @property
    def image(self) -> np.ndarray:
        """8-bit BGR of the frame's `shape`, converted on first use."""
        if self._image is None:
            self._image = self.pixels.bgr(self.shape)
        return self._image

    @property
    def seconds(self) -> float:
        """The time in the scene: a video's own clock, however fast it is read, or else the time of capture."""
        return self.captured if self.offset is None else self.offset

    @property
    def captured_at(self) -> float:
        """The time of capture as Unix time."""
        return time.time() - (time.monotonic() - self.captured)


class StageTimes(NamedTuple):
    preprocess_ms: float
    inference_ms: float
    postprocess_ms: float


@dataclass(frozen=True, eq=False)
class Result:
    frame: Frame
    detections: Detections
    names: Tuple[str, ...]
    times: StageTimes
    too_fast: bool = False  # once tracked: whether the camera moves too fast to count reliably

    def to_json(self) -> Dict[str, Any]:
        frame = self.frame
        fields = {
            "source": frame.source,
            "frame": frame.number,
            "captured_at": round(frame.captured_at, 3),
            "offset": None if frame.offset is None else round(frame.offset, 3),
            "width": frame.shape.width,
            "height": frame.shape.height,
            "detections": self.detections.to_json(self.names),
        }
        if self.detections.track_ids is not None:
            fields["too_fast"] = self.too_fast
        return fields
