"""Runs the grabber, takes its pictures, and ends it if it falls silent."""

import json
import mmap
import os
import selectors
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Dict, Generator, NamedTuple, Optional, Tuple

import cv2
import numpy as np

from fruitjet.core.errors import SourceError

# A "pipeline" (perhaps "parse_only"), an "address", or a "device" with its "properties"; "live" if for a feed.
# "release_s" is how long the camera may take to close.
Job = Dict[str, Any]

SILENT = "No picture is arriving. Check its cable, power and network."

_FIRST_PICTURE_S = 30.0  # GStreamer's first start scans every plugin, and a camera's key frame can be 10 s away
_FIRST_LIVE_PICTURE_S = 7.0  # a feed tries again, and must not sit on a dead connection while the camera is back
_NEXT_PICTURE_S = 5.0
_RELEASE_S = 1.0
_EXIT_S = 0.3  # past that, by when the grabber should have ended itself
_POLL_S = 0.1
_OUTPUT_BYTES = 65536
_SHARED_MEMORY = Path("/dev/shm")
# NVIDIA's plugins need it, and on JetPack 5 it fails to load late ("cannot allocate memory in static TLS block").
_LOADED_FIRST = Path("/usr/lib/aarch64-linux-gnu/libGLdispatch.so.0")
_ENVIRONMENT = {
    "OPENCV_FFMPEG_CAPTURE_OPTIONS": "rtsp_flags;prefer_tcp|allowed_media_types;video|analyzeduration;100000",
    "OPENCV_FFMPEG_THREADS": "1",  # each further decoding thread holds back a frame
    "OPENCV_FFMPEG_LOGLEVEL": "24",  # warnings, among which are the server's refusals
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",  # which also unbuffers what C libraries print
    "DISPLAY": None,  # one that ssh forwards stops NVIDIA's plugins from loading
    "http_proxy": None,  # a proxy could not reach a camera, and would be given its password
    "no_proxy": "*",
}


class Picture(NamedTuple):
    image: np.ndarray
    captured: float


Pictures = Generator[Picture, None, None]


class GrabError(SourceError):
    """The message may hold a password, and `details` often does: neither can be shown as it is."""

    def __init__(self, message: str, output: str = "", domain: str = "", details: str = "") -> None:
        super().__init__(message)
        self.details = f"{message}\n{details}\n{output}"
        self.is_unreachable = domain == "gst-resource-error-quark" and "GstRTSPSrc" in details


def grab(job: Job, stop: threading.Event) -> Pictures:
    """Pictures until the stream ends or `stop` is set. The grabber is gone when the generator is."""
    with ExitStack() as stack:
        try:
            grabber = _Grabber(job, stack)
        except OSError as error:
            raise GrabError(f"Its reader cannot be started: {error.strerror}.") from error
        reply = grabber.receive(_FIRST_LIVE_PICTURE_S if job.get("live") else _FIRST_PICTURE_S, stop)
        while "shape" in reply:
            yield Picture(grabber.take_image(tuple(reply["shape"])), reply["captured"])
            reply = grabber.receive(_NEXT_PICTURE_S, stop)


def _environment() -> Dict[str, str]:
    """GStreamer's plugin scanner inherits it, and remembers every plugin that once failed to load."""
    settings = {name: value for name, value in {**os.environ, **_ENVIRONMENT}.items() if value is not None}
    if _LOADED_FIRST.exists():
        settings["LD_PRELOAD"] = f"{settings.get('LD_PRELOAD', '')} {_LOADED_FIRST}".strip()
    return settings


class _Grabber:
    def __init__(self, job: Job, stack: ExitStack) -> None:
        folder = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else None
        self._shared_file = stack.enter_context(tempfile.TemporaryFile(dir=folder)).fileno()  # noqa: SIM115
        self._pixels: Optional[np.ndarray] = None
        self._output = b""
        self._release_s = job.get("release_s", _RELEASE_S)
        self._process: Any  # its three pipes are never None
        self._process = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("capture_child.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[self._shared_file],
            env=_environment(),
            start_new_session=True,  # Ctrl-C is for us, so that we can release the camera in order
        )
        stack.callback(self._end)
        self._selector = stack.enter_context(selectors.DefaultSelector())
        self._selector.register(self._process.stdout, selectors.EVENT_READ)
        self._selector.register(self._process.stderr, selectors.EVENT_READ)
        self._send(json.dumps({**job, "release_s": self._release_s, "shared_file": self._shared_file}))

    def receive(self, patience: float, stop: threading.Event) -> Dict[str, Any]:
        """The next reply, or an empty one once `stop` is set."""
        deadline = time.monotonic() + patience
        while not stop.is_set():
            ready = [key.fileobj for key, _ in self._selector.select(_POLL_S)]
            if self._process.stderr in ready:
                self._output = self._output[-_OUTPUT_BYTES:] + os.read(self._process.stderr.fileno(), _OUTPUT_BYTES)
            if self._process.stdout in ready:
                reply = json.loads(self._process.stdout.readline() or '{"error": ["Its reader has died."]}')
                if "error" in reply:
                    message, *from_gstreamer = reply["error"]
                    raise GrabError(message, os.fsdecode(self._output), *from_gstreamer)
                return reply
            if time.monotonic() > deadline:
                raise GrabError(SILENT, os.fsdecode(self._output))
        return {}

    def take_image(self, shape: Tuple[int, ...]) -> np.ndarray:
        """Copies the picture out of the shared file as BGR, in one pass, and lets the grabber write the next."""
        if self._pixels is None or self._pixels.shape != shape:
            self._pixels = np.ndarray(shape, np.uint8, mmap.mmap(self._shared_file, 0))
        image = cv2.cvtColor(self._pixels, cv2.COLOR_BGRA2BGR) if shape[2] == 4 else self._pixels.copy()
        self._output = b""  # what was printed before a good picture explains no later failure
        self._send("")
        return image

    def _send(self, line: str) -> None:
        with suppress(BrokenPipeError):  # the next reply tells why
            os.write(self._process.stdin.fileno(), f"{line}\n".encode())

    def _end(self) -> None:
        try:
            self._process.communicate(timeout=self._release_s + _EXIT_S)  # closes its input, which asks it to go
        except subprocess.TimeoutExpired:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):  # a process that is stuck in the kernel cannot be waited for
                self._process.wait(_POLL_S)
