"""What all cameras share; USB and CSI cameras, and users' own pipelines."""

import logging
import os
import re
import sys
import threading
from abc import abstractmethod
from contextlib import closing
from pathlib import Path
from typing import Callable, Dict, List, Tuple, Union, cast

import cv2

from fruitjet.core.errors import SourceError
from fruitjet.core.passwords import scrub
from fruitjet.core.pixels import Shape
from fruitjet.runtime.ahead import SharedGenerator
from fruitjet.runtime.frames import Frame
from fruitjet.runtime.sources import gstreamer
from fruitjet.runtime.sources.argus import ArgusWatch
from fruitjet.runtime.sources.base import Arrivals, Frames, Offer, Source
from fruitjet.runtime.sources.capture_parent import GrabError, Job, Picture, Pictures, grab
from fruitjet.runtime.sources.options import CaptureOptions
from fruitjet.runtime.sources.picture_faults import is_plain_green

CSI_SETUP = "Seat its ribbon with the power off. On an Orin, also select it: sudo /opt/nvidia/jetson-io/jetson-io.py"

_V4L2_DEVICES = Path("/sys/class/video4linux")
_CSI_SIZE, _CSI_FPS = (1280, 720), 30.0
_FLIP_METHODS = {(None, 180): 2, ("horizontal", 0): 4, ("vertical", 0): 6}  # nvvidconv's that keep the size
_ARGUS_RELEASE_S = 5.0  # it is slow to close a session, and may refuse new ones if it is cut short
_GREEN_S = 1.0  # a decoder may start with a few green frames
_GREEN = (
    "Its picture is plain green, as a CSI camera's is without Argus. Use csi:0 for one; otherwise check its format."
)
# In an address's credentials or query, or in a property of a pipeline's element.
_PASSWORD = re.compile(
    r""":[^\s/:]*(?=@)|(?:pwd|passw(?:or)?d|(?<![a-z])(?:pw|pass))\s*=\s*(?:"[^"]*"|(?:(?![_;,/]\w+=)[^\s&])*)""",
    re.IGNORECASE,
)
# In an address or a pipeline. HTTP cameras send MJPEG, unless the address names a video format.
_ENCODED_VIDEO = re.compile(r"rtsp|rtmp|h\.?26[45]|hevc|vp[89]|av1|decodebin|nvv4l2decoder|\.(flv|m3u8|mp4|ts)\b", re.I)
# What libraries print is never shown, as it holds addresses. It is only searched for these.
_DIAGNOSES = {
    r"Unauthorized|Forbidden|authorization failed": "It refuses the user name or password.",
    r"(error|failed:) 404| \(404\)": "It has no stream at this path. Check the address in the camera's manual.",
    r"(error|failed:) 5\d\d| \(5\d\d\)": (
        "It answers with a server error. Close other programs that are viewing it, or restart the camera."
    ),
    r"Connection refused|Failed to connect": "It takes no connection. Check that it is on, and its address and port.",
    r"Failed to resolve": "Its host name is unknown. Check the address.",
    r"No route to host|is unreachable|timed out|[Tt]imeout": "It does not answer. Check its power and network.",
    r"No cameras available|Invalid camera device": f"Argus finds no such camera. {CSI_SETUP}",
    r"Failed to create CaptureSession|nvargus-daemon failed|Failed to create CameraProvider": (
        "Argus is busy or stuck. Close other camera programs, or run: sudo systemctl restart nvargus-daemon"
    ),
    r"Frame Rate specified is greater": "The sensor has no mode with this size and rate. Ask for less.",
}

log = logging.getLogger(__name__)


class Camera(Source):
    kind = "camera"

    def __init__(self, name: str, target: str, options: CaptureOptions) -> None:
        self.name = name
        self._target = target  # the device, address or pipeline, with any password
        self._options = options
        self.has_key_frames = bool(_ENCODED_VIDEO.search(target))
        self._number = -1  # of the newest frame; numbers run on across reconnections
        self._interval_s = 0.0
        self._request: Callable[[], None] = lambda: None  # of the latest connection

    @property
    def interval_s(self) -> float:
        return self._interval_s

    def frames(self) -> Frames:
        stop = threading.Event()
        return SharedGenerator(self._every_frame(stop), stop)

    def live(self, stop: threading.Event) -> Arrivals:
        return self._capture({"live": True}, stop)

    def request_frame(self) -> None:
        self._request()

    def _address(self) -> str:
        return re.sub(_PASSWORD, "", self._target)

    @abstractmethod
    def _pictures(self, job: Job, stop: threading.Event) -> Pictures:
        """Completes the job, and runs it."""

    def _every_frame(self, stop: threading.Event) -> Frames:
        self._number = -1
        try:
            yield from cast(Frames, self._capture({"live": False}, stop))  # only a live job makes offers
        except SourceError as error:
            raise SourceError(f"{self.name}: {error}") from None

    def _capture(self, job: Job, stop: threading.Event) -> Arrivals:
        try:
            with closing(_without_green(self._pictures(job, stop))) as pictures:
                offered = None
                for picture in pictures:
                    self._number += picture.number != offered
                    self._interval_s, self._request = picture.interval_s, picture.request
                    offered = None if picture.pixels else picture.number
                    yield self._arrival(picture)
        except GrabError as error:
            diagnoses = (text for clue, text in _DIAGNOSES.items() if re.search(clue, error.details))
            raise SourceError(next(diagnoses, self._scrubbed(error))) from None

    def _arrival(self, picture: Picture) -> Union[Frame, Offer]:
        if picture.pixels is None:
            return Offer(self._number, picture.captured)
        pixels, shape = picture.pixels.transformed(self._options.orient), picture.camera_shape
        if shape and self._options.rotate % 180:
            shape = Shape(shape.width, shape.height)
        return Frame(pixels, self.name, self._number, picture.captured, shape=shape)

    def _scrubbed(self, error: GrabError) -> str:
        return scrub(str(error), self._target)


class UsbCamera(Camera):
    """Its target is an index, or a path such as /dev/v4l/by-id/..., which a replugged camera keeps."""

    def _address(self) -> str:
        return f"/dev/video{int(self._target)}" if self._target.isdecimal() else self._target

    def _pictures(self, job: Job, stop: threading.Event) -> Pictures:
        device = int(self._target) if self._target.isdecimal() else self._target
        if sys.platform == "linux":
            _check_v4l2_device(Path(f"/dev/video{device}" if isinstance(device, int) else device))
        with closing(grab({**job, "device": device, "properties": self._properties()}, stop)) as pictures:
            for number, picture in enumerate(pictures):
                size = picture.pixels.shape[::-1] if number == 0 and picture.pixels else None
                if size and size != tuple(self._options.size or size):
                    log.warning("%s has no mode of the size asked for, and gives %dx%d.", self.name, *size)
                yield picture

    def _properties(self) -> List[Tuple[int, float]]:
        """In this order, because the format limits the sizes, and the size limits the rates."""
        options = self._options
        properties: Dict[int, float] = {}
        if options.format or options.size:  # USB 2 carries large pictures at full rate only when compressed
            properties[cv2.CAP_PROP_FOURCC] = int.from_bytes((options.format or "mjpg").upper().encode(), "little")
        if options.size:
            properties[cv2.CAP_PROP_FRAME_WIDTH], properties[cv2.CAP_PROP_FRAME_HEIGHT] = options.size
        if options.fps:
            properties[cv2.CAP_PROP_FPS] = options.fps
        return list(properties.items())


class PipelineCamera(Camera):
    def __init__(self, name: str, typed: str, job: Job, options: CaptureOptions, advice: str) -> None:
        """`typed` is the user's own text, which unlike the pipeline does not change with the options."""
        pipeline = job["pipeline"]
        super().__init__(name, pipeline, options)
        self._typed, self._job = typed, job
        self._argus = ArgusWatch() if "nvarguscamerasrc" in pipeline else None
        try:
            gstreamer.check(pipeline)
        except GrabError as error:
            raise SourceError(f"{name}: {self._scrubbed(error).rstrip('.')}. {advice}") from None

    def _address(self) -> str:
        return re.sub(_PASSWORD, "", " ".join(self._typed.split()))

    def _pictures(self, job: Job, stop: threading.Event) -> Pictures:
        job = {**job, **self._job}
        if self._argus:
            return self._argus.watch(grab({**job, "release_s": _ARGUS_RELEASE_S}, stop))
        return grab(job, stop)


def csi_camera(sensor: int, options: CaptureOptions) -> Camera:
    flip_method = _FLIP_METHODS.get((options.flip, options.rotate), 0)
    pipeline = gstreamer.csi(sensor, options.size or _CSI_SIZE, options.fps or _CSI_FPS, flip_method)
    advice = (
        "A CSI camera needs a Jetson with JetPack's GStreamer plugins (sudo apt install nvidia-l4t-gstreamer); "
        "a container needs --runtime nvidia too."
    )
    name, job = f"csi:{sensor}", gstreamer.job(pipeline, options.needed_side)
    return PipelineCamera(name, name, job, CaptureOptions() if flip_method else options, advice)


def custom_camera(pipeline: str, options: CaptureOptions) -> Camera:
    """Its name is its first element alone, because any property could hold a password."""
    if not pipeline.strip():
        raise SourceError("gst: needs a pipeline, as in 'gst:videotestsrc is-live=true'.")
    first_element = re.split(r"[^\w-]", pipeline.strip())[0]
    advice = "The pipeline must end in raw video, with no sink; gst-inspect-1.0 lists the installed elements."
    return PipelineCamera(f"gst:{first_element}", pipeline, gstreamer.job(gstreamer.custom(pipeline)), options, advice)


def _without_green(pictures: Pictures) -> Pictures:
    green_since = None
    with closing(pictures):
        for picture in pictures:
            if picture.pixels:
                green_since = (green_since or picture.captured) if is_plain_green(picture.pixels) else None
            if green_since is None:
                yield picture
            elif picture.captured - green_since > _GREEN_S:
                break
            else:
                picture.request()
    if green_since is not None:
        raise SourceError(_GREEN)


def _check_v4l2_device(device: Path) -> None:
    if not device.exists():
        raise SourceError(f"There is no {device}. Plug the camera in; in a container, pass it with --device.")
    if not os.access(device, os.R_OK | os.W_OK):
        raise SourceError(f"You may not use {device}. Run 'sudo usermod -aG video $USER', and log in again.")
    label = _V4L2_DEVICES / device.resolve().name / "name"
    if label.exists() and re.match(rb"vi-output, imx", label.read_bytes()):  # Bayer sensors on a Jetson's CSI port
        raise SourceError(f"{device} is a CSI camera, whose raw pictures only Argus can develop. Use csi:0.")
