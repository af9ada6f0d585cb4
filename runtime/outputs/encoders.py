"""H.264 encoders that pass on what they have twice a second, in a form that plays without being finished."""

import importlib.util
import os
import subprocess
import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, Optional, Type

import numpy as np

from fruitjet.core.errors import FruitjetError
from fruitjet.core.pixels import Shape

_FRAGMENT_MS = 500
_KEY_FRAME_S = 2
_FINISH_S = 30
_BITS_PER_PIXEL = 0.15  # for an encoder that cannot hold a steady quality
_FRAGMENTED = {"movflags": "empty_moov+default_base_moof+frag_keyframe", "frag_duration": f"{_FRAGMENT_MS}000"}


class Container(NamedTuple):
    ffmpeg_name: str
    ffmpeg_options: dict
    gstreamer_element: str


CONTAINERS = {
    ".mp4": Container("mp4", _FRAGMENTED, f"mp4mux fragment-duration={_FRAGMENT_MS}"),
    ".mov": Container("mov", _FRAGMENTED, f"qtmux fragment-duration={_FRAGMENT_MS}"),
    ".mkv": Container("matroska", {"cluster_time_limit": str(_FRAGMENT_MS)}, "matroskamux"),
    ".avi": Container("avi", {}, "avimux"),
}


class Encoding(NamedTuple):
    container: Container
    rate: Fraction  # frames a second
    bit_rate: Optional[int]  # the most bits a second; None for whatever good quality takes
    comment: str  # one word, kept in the file's header

    @property
    def key_frame_interval(self) -> int:
        return max(1, round(_KEY_FRAME_S * self.rate))


class Encoder(ABC):
    """Takes I420 pictures in BT.601, and writes to a file descriptor that stays the caller's."""

    width_multiple: int

    @abstractmethod
    def __init__(self, descriptor: int, shape: Shape, encoding: Encoding) -> None: ...

    @abstractmethod
    def write(self, picture: np.ndarray, index: int) -> None:
        """Indexes rise, and the previous picture stays on screen through any gap."""

    @abstractmethod
    def close(self) -> None: ...


class PyAvEncoder(Encoder):
    width_multiple = 2

    def __init__(self, descriptor: int, shape: Shape, encoding: Encoding) -> None:
        import av

        self._to_frame = av.VideoFrame.from_ndarray
        container = encoding.container
        options = {**container.ffmpeg_options, "flush_packets": "1"}
        self._container = av.open(f"/dev/fd/{descriptor}", "w", container.ffmpeg_name, container_options=options)
        self._container.metadata["comment"] = encoding.comment
        self._stream = self._container.add_stream("libx264", encoding.rate, options=_x264_options(encoding))
        self._stream.height, self._stream.width = shape

    def write(self, picture: np.ndarray, index: int) -> None:
        frame = self._to_frame(picture, "yuv420p")
        frame.pts = index
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode(None))


def _x264_options(encoding: Encoding) -> dict:
    # zerolatency holds no frames back, so a kill cannot take them.
    options = {"preset": "ultrafast", "tune": "zerolatency", "g": encoding.key_frame_interval, "crf": 23}
    if encoding.bit_rate:
        options.update(preset="superfast", maxrate=encoding.bit_rate, bufsize=encoding.bit_rate, threads=1)
    return {"colorspace": "smpte170m", "color_range": "tv", **{key: str(value) for key, value in options.items()}}


class GStreamerEncoder(Encoder):
    """For the Nano, which has a hardware encoder and no PyAV. If we are killed, the child finishes the file."""

    width_multiple = 8  # GStreamer pads the rows of any other width

    def __init__(self, descriptor: int, shape: Shape, encoding: Encoding) -> None:
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the child)
        self._child = subprocess.Popen(
            ["gst-launch-1.0", "--quiet", *_pipeline(descriptor, shape, encoding).split()],
            stdin=subprocess.PIPE,
            stdout=self._messages,
            stderr=self._messages,
            pass_fds=[descriptor],
            env=_gstreamer_environment(),
            start_new_session=True,  # Ctrl-C and a dropped ssh connection must not reach it
        )
        self._previous: Optional[np.ndarray] = None
        self._count = 0

    def write(self, picture: np.ndarray, index: int) -> None:
        assert self._child.stdin
        previous = picture if self._previous is None else self._previous
        try:
            for each in [previous] * (index - self._count) + [picture]:  # raw video carries no times
                self._child.stdin.write(each.data)
            self._child.stdin.flush()
        except BrokenPipeError:
            self.close()
            raise
        self._previous, self._count = picture, index + 1

    def close(self) -> None:
        assert self._child.stdin
        if self._messages.closed:
            return
        with suppress(BrokenPipeError):
            self._child.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_FINISH_S)
        self._child.kill()  # only if its encoder hangs
        with self._messages:
            if self._child.wait():
                self._messages.seek(0)
                lines = self._messages.read().decode(errors="replace").splitlines()
                cause = next((line for line in lines if line.startswith(("ERROR", "WARNING"))), "no reason given")
                raise FruitjetError(f"GStreamer failed: {cause.rpartition(': ')[2].rstrip('.')}.")


def _pipeline(descriptor: int, shape: Shape, encoding: Encoding) -> str:
    rate, interval = encoding.rate, encoding.key_frame_interval
    bit_rate = encoding.bit_rate or max(200_000, round(_BITS_PER_PIXEL * shape.height * shape.width * rate))
    encoder = f"x264enc speed-preset=superfast tune=zerolatency bitrate={bit_rate // 1000} key-int-max={interval}"
    if _has_element("nvv4l2h264enc"):
        encoder = (
            "nvvidconv ! video/x-raw(memory:NVMM),format=NV12 ! "
            f"nvv4l2h264enc bitrate={bit_rate} iframeinterval={interval} idrinterval={interval} insert-sps-pps=true"
        )
    tags = f"taginject tags=comment={encoding.comment} ! " if encoding.comment else ""
    return (
        f"fdsrc blocksize=65536 ! rawvideoparse format=i420 width={shape.width} height={shape.height} "
        f"framerate={rate.numerator}/{rate.denominator} ! capssetter caps=video/x-raw,colorimetry=bt601 ! "
        f"{encoder} ! h264parse ! {tags}{encoding.container.gstreamer_element} ! fdsink fd={descriptor} sync=false"
    )


def _gstreamer_environment() -> dict:
    """A DISPLAY that ssh forwards stops NVIDIA's plugins from loading."""
    return {name: value for name, value in os.environ.items() if name != "DISPLAY"}


@lru_cache(maxsize=None)
def _has_element(name: str) -> bool:
    try:
        return not subprocess.call(["gst-inspect-1.0", "--exists", name], env=_gstreamer_environment())
    except FileNotFoundError:
        return False


def choose_encoder() -> Type[Encoder]:
    if importlib.util.find_spec("av"):
        return PyAvEncoder
    if _has_element("nvv4l2h264enc") or _has_element("x264enc"):
        return GStreamerEncoder
    raise FruitjetError(
        "Saving video needs PyAV or GStreamer. Install one: pip install av, or on Python 3.6 "
        "sudo apt install gstreamer1.0-tools gstreamer1.0-plugins-{good,bad,ugly}"
    )
