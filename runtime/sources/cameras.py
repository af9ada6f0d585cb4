"""USB, CSI and network cameras, and users' own pipelines."""

import itertools
import logging
import math
import os
import re
import sys
import threading
import time
from abc import abstractmethod
from contextlib import closing
from pathlib import Path
from typing import Dict, List, Tuple
from urllib.parse import urlsplit

import cv2
import numpy as np

from fruitjet.core.errors import SourceError
from fruitjet.runtime.frames import Frame
from fruitjet.runtime.sources import gstreamer
from fruitjet.runtime.sources.argus import ArgusWatch
from fruitjet.runtime.sources.base import Frames, Source
from fruitjet.runtime.sources.capture_parent import SILENT, GrabError, Job, Pictures, grab
from fruitjet.runtime.sources.options import CaptureOptions
from fruitjet.runtime.sources.passwords import escape_credentials, safe_address, scrub

CSI_SETUP = "Seat its ribbon with the power off. On an Orin, also select it: sudo /opt/nvidia/jetson-io/jetson-io.py"

_V4L2_DEVICES = Path("/sys/class/video4linux")
_CSI_SIZE, _CSI_FPS = (1280, 720), 30.0
_FLIP_METHODS = {(None, 180): 2, ("horizontal", 0): 4, ("vertical", 0): 6}  # nvvidconv's that keep the size
_ARGUS_RELEASE_S = 5.0  # it is slow to close a session, and may refuse new ones if it is cut short
_PAUSE_S, _FLUSH_S = 1.5, 0.5
_GREEN_S = 1.0  # a decoder may start with a few green frames
_GREEN = (
    "Its picture is plain green, as a CSI camera's is without Argus. Use csi:0 for one; otherwise check its format."
)
# In an address's credentials or query, or in a property of a pipeline's element.
_PASSWORD = re.compile(r"""(?i):[^\s/:]*(?=@)|(?<![a-z])(?:pwd?|pass(?:wd|word)?)\s*=\s*(?:"[^"]*"|[^\s&]*)""")
# What libraries print is never shown, as it holds addresses. It is only searched for these.
_DIAGNOSES = {
    r"Unauthorized|Forbidden|authorization failed": "It refuses the user name or password.",
    r"(error|failed:) 404| \(404\)": "It has no stream at this path. Check the address in the camera's manual.",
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
        self._numbers = itertools.count()  # they run on across reconnections

    def frames(self) -> Frames:
        self._numbers = itertools.count()
        try:
            yield from self._capture({"live": False}, threading.Event())
        except SourceError as error:
            raise SourceError(f"{self.name}: {error}") from None

    def live(self, stop: threading.Event) -> Frames:
        return self._capture({"live": True}, stop)

    def _address(self) -> str:
        return re.sub(_PASSWORD, "", self._target)

    @abstractmethod
    def _pictures(self, job: Job, stop: threading.Event) -> Pictures:
        """Completes the job, and runs it."""

    def _capture(self, job: Job, stop: threading.Event) -> Frames:
        try:
            with closing(self._pictures(job, stop)) as pictures:
                green_since = None
                for image, captured in pictures:
                    green_since = (green_since or captured) if _is_plain_green(image) else None
                    if green_since is None:
                        yield Frame(self._options.orient(image), self.name, next(self._numbers), captured)
                    elif captured - green_since > _GREEN_S:
                        break
                if green_since is not None:
                    raise SourceError(_GREEN)
        except GrabError as error:
            diagnoses = (text for clue, text in _DIAGNOSES.items() if re.search(clue, error.details))
            raise SourceError(next(diagnoses, self._scrubbed(error))) from None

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
                size = picture.image.shape[1::-1]
                if number == 0 and size != tuple(self._options.size or size):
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


class NetworkCamera(Camera):
    def __init__(self, address: str, options: CaptureOptions) -> None:
        address = escape_credentials(address)
        super().__init__(safe_address(address), address, options)
        if not _has_host(address):
            form = f"{address.partition(':')[0]}://USER:PASSWORD@HOST:PORT/PATH"
            raise SourceError(f"The camera's address has no valid host and port. Write it as {form}")

    def _pictures(self, job: Job, stop: threading.Event) -> Pictures:
        pictures = self._decode(job, stop)
        return _without_held_back(pictures) if job["live"] and self._target.startswith("rtsp") else pictures

    def _decode(self, job: Job, stop: threading.Event) -> Pictures:
        warning = None
        if self._target.startswith("rtsp") and gstreamer.has_jetson_decoder():
            has_decoded = False
            try:
                with closing(grab({**job, "pipeline": gstreamer.rtsp(self._target)}, stop)) as pictures:
                    for picture in pictures:
                        has_decoded = True
                        yield picture
                if stop.is_set():
                    return
                raise GrabError(SILENT)  # rtspsrc takes a lost connection for the end of the stream
            except GrabError as error:
                if has_decoded or error.is_unreachable:
                    raise
                warning = f"Decoding {self.name} on the CPU: the hardware decoder failed. {self._scrubbed(error)}"
        with closing(grab({**job, "address": self._target}, stop)) as pictures:
            for number, picture in enumerate(pictures):
                if number == 0 and warning:  # only now is it clear that the camera was not at fault
                    log.warning("%s", warning)
                yield picture


class PipelineCamera(Camera):
    def __init__(self, name: str, pipeline: str, options: CaptureOptions, advice: str, address: str) -> None:
        super().__init__(name, pipeline, options)
        self._typed = address  # without what we add to the pipeline, which changes with the options
        self._argus = ArgusWatch() if "nvarguscamerasrc" in pipeline else None
        try:
            gstreamer.check(pipeline)
        except GrabError as error:
            raise SourceError(f"{name}: {self._scrubbed(error).rstrip('.')}. {advice}") from None

    def _address(self) -> str:
        return re.sub(_PASSWORD, "", " ".join(self._typed.split()))

    def _pictures(self, job: Job, stop: threading.Event) -> Pictures:
        job = {**job, "pipeline": self._target}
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
    return PipelineCamera(
        f"csi:{sensor}", pipeline, CaptureOptions() if flip_method else options, advice, f"csi:{sensor}"
    )


def custom_camera(pipeline: str, options: CaptureOptions) -> Camera:
    """Its name is its first element alone, because any property could hold a password."""
    if not pipeline.strip():
        raise SourceError("gst: needs a pipeline, as in 'gst:videotestsrc is-live=true'.")
    first_element = re.split(r"[^\w-]", pipeline.strip())[0]
    advice = "The pipeline must end in raw video, with no sink; gst-inspect-1.0 lists the installed elements."
    return PipelineCamera(f"gst:{first_element}", gstreamer.custom(pipeline), options, advice, pipeline)


def _without_held_back(pictures: Pictures) -> Pictures:
    """A decoder keeps its last pictures until more data comes or the connection ends, so a pause ends in old ones."""
    previous = fresh_from = -math.inf
    was_flowing = False  # a camera that is always this slow has not paused
    with closing(pictures):
        for picture in pictures:
            now = time.monotonic()
            is_flowing = now - previous < _PAUSE_S
            has_given = previous >= fresh_from  # or a stream that comes in bursts would be withheld for ever
            if was_flowing and has_given and not is_flowing:
                fresh_from = now + _FLUSH_S
            previous, was_flowing = now, is_flowing
            if now >= fresh_from:
                yield picture


def _has_host(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _check_v4l2_device(device: Path) -> None:
    if not device.exists():
        raise SourceError(f"There is no {device}. Plug the camera in; in a container, pass it with --device.")
    if not os.access(device, os.R_OK | os.W_OK):
        raise SourceError(f"You may not use {device}. Run 'sudo usermod -aG video $USER', and log in again.")
    label = _V4L2_DEVICES / device.resolve().name / "name"
    if label.exists() and re.match(rb"vi-output, imx", label.read_bytes()):  # Bayer sensors on a Jetson's CSI port
        raise SourceError(f"{device} is a CSI camera, whose raw pictures only Argus can develop. Use csi:0.")


def _is_plain_green(image: np.ndarray) -> bool:
    """Zeroed or misread YUV looks like this; no real scene is so even."""
    blue, green, red = image[0, 0].tolist()
    return green > 100 and max(blue, red) < 30 and np.ptp(image[::4, ::4], axis=(0, 1)).max() <= 4
