"""A video file."""

import importlib.util
import logging
import math
import os
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Iterator

import cv2
import numpy as np

from fruitjet.core.errors import SourceError
from fruitjet.core.letterbox import shape_of
from fruitjet.core.pixels import Image, Pixels
from fruitjet.runtime.frames import Frame
from fruitjet.runtime.sources import gstreamer
from fruitjet.runtime.sources.base import Frames, Source, paced, read_ahead
from fruitjet.runtime.sources.capture_parent import grab
from fruitjet.runtime.sources.options import CaptureOptions

USUAL_FPS = 30.0  # for a file that states no believable rate
_MAX_FPS = 1000
_UNKNOWN_COUNT = 2**30  # in the header of an AVI whose writer could not seek back
_PACKETS_TRIED_PAST_A_FAILURE = 300
_LENGTH_SLACK_S = 1.0  # headers are not exact, and a power cut leaves our own videos with half a fragment
_BLANK_TAIL_BYTES = 65536  # more than any padding
_MAX_DECODER_DIFFERENCE = 12  # mean, in grey levels: decoders round and convert colour differently
_CLOCKWISE = -1 if cv2.__version__.startswith("4.6.") else 1  # the Nano's release gives a phone's angle backwards
_REMEDY = "Copy it again, or save what is left with: ffmpeg -i FILE repaired.mp4"

# FFmpeg and OpenCV would print their own complaints beside our errors.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet; read when the first video is opened
getattr(cv2.utils, "logging", cv2).setLogLevel(2)  # errors only; the function moved between releases

log = logging.getLogger(__name__)


class Video(Source):
    kind = "video"
    path: Path

    def __init__(self, path: Path, options: CaptureOptions) -> None:
        self.name, self.path = path.name, path
        self._options = options
        with self._open() as capture:
            fps, count = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
            degrees = _CLOCKWISE * capture.get(cv2.CAP_PROP_ORIENTATION_META)
            if next(_grabs(capture), None) is None:
                raise SourceError(f"No frame of {path} can be decoded. Convert it: ffmpeg -i FILE converted.mp4")
        self._upright = CaptureOptions(rotate=round(degrees / 90) % 4 * 90)
        self.fps = fps if 0 < fps < _MAX_FPS else None
        self._period = 1 / (self.fps or USUAL_FPS)
        self.frame_count = int(count) if 0 < count < _UNKNOWN_COUNT else None

    def frames(self) -> Frames:
        return read_ahead(self._decode())

    def live(self, stop: threading.Event) -> Frames:
        return paced(self._loop(stop), self.fps or USUAL_FPS, stop)

    def _loop(self, stop: threading.Event) -> Frames:
        if gstreamer.has_jetson_decoder():
            try:
                while not stop.is_set():
                    yield from self._decode_in_hardware(stop)
            except SourceError as error:
                log.warning("Decoding %s on the CPU: the hardware decoder failed. %s", self.name, error)
        while not stop.is_set():
            yield from self._decode()

    def _decode(self) -> Frames:
        number, offset, first_failure = 0, -math.inf, None
        with self._open() as capture:
            for failed_before in _grabs(capture):
                if failed_before and first_failure is None:
                    first_failure = number
                stated = capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3
                offset = max(stated, 0) if stated > offset else offset + self._period  # a raw stream states no times
                yield self._frame(capture.retrieve()[1], number, offset)
                number += 1
        has_lost_frames = first_failure is not None and number < self._count_packets()
        if has_lost_frames or not number or self._is_cut_short(offset + self._period):
            whole = first_failure if has_lost_frames else number
            raise SourceError(f"{self.path} is damaged or cut short after {whole} frames. {_REMEDY}")

    def _is_cut_short(self, decoded_s: float) -> bool:
        """A whole video can also end before its header says: it may be trimmed, or have a longer sound track."""
        count, slack = self.frame_count or 0, _LENGTH_SLACK_S + self._period
        if decoded_s + slack >= count * self._period:
            return False
        if _has_blank_tail(self.path):
            return True
        if importlib.util.find_spec("av"):
            return _missing_seconds(self.path) > slack
        if self._count_packets() < count:  # OpenCV does not show the other tracks
            message = "%s ends after %.1f s, but its header says %.1f s. It may be cut short, or have longer sound."
            log.warning(message, self.path, decoded_s, count * self._period)
        return False

    def _count_packets(self) -> int:
        """The frames that the file holds, without decoding them."""
        with self._open() as capture:
            capture.set(cv2.CAP_PROP_FORMAT, -1)
            return sum(1 for _ in _grabs(capture))

    def _decode_in_hardware(self, stop: threading.Event) -> Frames:
        """The decoder is trusted only if its first frame is the CPU's."""
        with closing(self._decode()) as reference:
            expected = next(reference).image
        with closing(grab(gstreamer.job(gstreamer.video_file(self.path)), stop)) as pictures:
            for number, picture in enumerate(pictures):
                assert picture.pixels  # only a live job leaves them out
                frame = self._frame(picture.pixels, number, number * self._period)
                frame = replace(frame, shape=shape_of(expected))  # nvvidconv's widths are multiples of 8
                if number == 0 and not _look_alike(frame.image, expected):
                    raise SourceError("Its picture differs from the CPU's.")
                yield frame

    def _frame(self, image: Image, number: int, offset: float) -> Frame:
        pixels = Pixels.of(image).transformed(self._upright.orient).transformed(self._options.orient)
        return Frame(pixels, self.name, number, offset=offset)

    @contextmanager
    def _open(self) -> Iterator[cv2.VideoCapture]:
        try:
            with self.path.open("rb") as file:
                # Given a name, FFmpeg plays a .txt as a film and reads "%d" as a pattern, and OpenCV needs UTF-8.
                capture = cv2.VideoCapture(f"/dev/fd/{file.fileno()}", cv2.CAP_FFMPEG)
        except OSError as error:
            raise SourceError(f"Cannot read {self.path}: {error.strerror}.") from error
        try:
            if not capture.isOpened():
                raise SourceError(f"{self.path} is not a photo or a video, or it is cut short. Check the file.")
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)  # `_frame` turns the picture, for both decoders
            yield capture
        finally:
            capture.release()


def _grabs(capture: cv2.VideoCapture) -> Iterator[bool]:
    """Moves to each frame in turn, and says whether that took more than one try.

    OpenCV reports the end, a packet that it cannot decode and a long run of sound packets in the same way.
    """
    failures = 0
    while failures < _PACKETS_TRIED_PAST_A_FAILURE:
        if capture.grab():
            yield failures > 0
            failures = 0
        else:
            failures += 1


def _has_blank_tail(path: Path) -> bool:
    """A download or a copy that reserved the whole length and then stopped leaves zeros."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _BLANK_TAIL_BYTES))
        return not any(file.read())


def _missing_seconds(path: Path) -> float:
    """How long before the stated end the last track stops. It is 0 if that cannot be told."""
    import av

    with suppress(av.FFmpegError, UnicodeError), path.open("rb") as file, av.open(file, "r") as container:
        if container.format.name == "avi":  # FFmpeg scales an AVI's duration to what is left of the file
            video = container.streams.video[0]
            stated = float(video.frames * (video.time_base or 0))
        elif container.format.name.startswith(("mov", "matroska")):
            stated = (container.duration or 0) / av.time_base
        else:  # other formats' lengths are estimates
            return 0
        # A time code is a data track with one packet, which comes first and lasts for the whole video.
        packets = (packet for packet in container.demux() if packet.size and packet.stream.type != "data")
        ends = (((each.pts or each.dts or 0) + (each.duration or 0)) * each.time_base for each in packets)
        return stated - float(max(ends, default=0))
    return 0


def _look_alike(first: np.ndarray, second: np.ndarray) -> bool:
    return cv2.norm(first, second, cv2.NORM_L1) <= _MAX_DECODER_DIFFERENCE * first.size
