"""Runs the capture process, takes its pictures, and ends it if it falls silent."""

import json
import os
import select
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Callable, Deque, Dict, Generator, NamedTuple, Optional

from fruitjet.core.errors import SourceError
from fruitjet.core.pixels import Pixels, Shape
from fruitjet.runtime.sources.shared_frames import Layout, SharedFrames

# An "address", a "device" with its "properties", or a "pipeline" (perhaps "parse_only"); "live" if for a feed.
# "release_s" is how long the camera may take to close. A pipeline's job comes from gstreamer.job().
Job = Dict[str, Any]

SILENT = "No picture is arriving. Check its cable, power and network."

_FIRST_PICTURE_S = 30.0  # GStreamer's first start scans every plugin, and a camera's key frame can be 10 s away
_FIRST_LIVE_PICTURE_S = 7.0  # a feed tries again, and must not sit on a dead connection while the camera is back
_NEXT_PICTURE_S, _NEXT_PICTURE_INTERVALS = 5.0, 3  # whichever is longer
_RELEASE_S = 1.0
_EXIT_S = 0.3  # past that, by when the process should have ended itself
_POLL_S = 0.1
_OUTPUT_BYTES = 65536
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
    """A live job's picture has no pixels unless it was requested. If it is asked for later, it comes again."""

    pixels: Optional[Pixels]
    number: int  # within this connection
    captured: float
    camera_shape: Optional[Shape]  # where the pipeline may have scaled it
    interval_s: float  # between frames, as the stream states it; 0 if it states none
    request: Callable[[], None]  # asks for the pixels of the newest picture, or else of the next


Pictures = Generator[Picture, None, None]


class GrabError(SourceError):
    """The message may hold a password, and `details` often does: neither can be shown as it is."""

    def __init__(self, message: str, output: str = "", domain: str = "", details: str = "") -> None:
        super().__init__(message)
        self.details = f"{message}\n{details}\n{output}"
        self.is_unreachable = domain == "gst-resource-error-quark" and "GstRTSPSrc" in details


def grab(job: Job, stop: threading.Event) -> Pictures:
    """Pictures until the stream ends or `stop` is set. The capture process is gone when the generator is."""
    with ExitStack() as stack:
        try:
            process = _CaptureProcess(job, stack)
        except OSError as error:
            raise GrabError(f"Its reader cannot be started: {error.strerror}.") from error
        reply = process.receive(_FIRST_LIVE_PICTURE_S if job.get("live") else _FIRST_PICTURE_S, stop)
        while "number" in reply:
            yield process.picture(reply)
            reply = process.receive(max(_NEXT_PICTURE_S, _NEXT_PICTURE_INTERVALS * process.layout.interval_s), stop)


def _environment() -> Dict[str, str]:
    """GStreamer's plugin scanner inherits it, and remembers every plugin that once failed to load."""
    settings = {name: value for name, value in {**os.environ, **_ENVIRONMENT}.items() if value is not None}
    if _LOADED_FIRST.exists():
        settings["LD_PRELOAD"] = f"{settings.get('LD_PRELOAD', '')} {_LOADED_FIRST}".strip()
    return settings


class _CaptureProcess:
    def __init__(self, job: Job, stack: ExitStack) -> None:
        self.layout = Layout((0, 0, 0), [], [])
        self._is_live = bool(job.get("live"))
        self._shared = stack.enter_context(closing(SharedFrames()))
        self._requesting = threading.Lock()
        self._may_request = False  # the first picture comes unasked
        self._replies: Deque[bytes] = deque()
        self._unfinished_reply = self._output = b""
        self._release_s = job.get("release_s", _RELEASE_S)
        self._process: Any  # its three pipes are never None
        self._process = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("capture_child.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=self._shared.files,
            env=_environment(),
            start_new_session=True,  # Ctrl-C is for us, so that we can release the camera in order
        )
        stack.callback(self._end)
        self._stdout, self._stderr = self._process.stdout.fileno(), self._process.stderr.fileno()
        self._pipes = select.poll()
        self._pipes.register(self._stdout, select.POLLIN)
        self._pipes.register(self._stderr, select.POLLIN)
        self._send(json.dumps({**job, "release_s": self._release_s, "slots": self._shared.files}).encode() + b"\n")

    def receive(self, patience: float, stop: threading.Event) -> Dict[str, Any]:
        """The next reply, or an empty one once `stop` is set."""
        deadline = time.monotonic() + patience
        while not self._replies and not stop.is_set():
            self._read()
            if not self._replies and time.monotonic() > deadline:
                raise GrabError(SILENT, os.fsdecode(self._output))
        reply = {} if stop.is_set() else json.loads(self._replies.popleft().decode())
        if "error" in reply:
            message, *from_gstreamer = reply["error"]
            raise GrabError(message, os.fsdecode(self._output), *from_gstreamer)
        return reply

    def picture(self, reply: Dict[str, Any]) -> Picture:
        self._output = b""  # what was printed before a good picture explains no later failure
        if reply.get("layout"):
            self.layout = Layout(**reply["layout"])
        pixels, layout = None, self.layout
        if "slot" in reply:
            pixels, self._may_request = self._shared.pixels(reply["slot"], layout), True
            if not self._is_live:
                self.request()
        camera_shape = Shape(*layout.camera_shape) if layout.camera_shape else None
        return Picture(pixels, reply["number"], reply["captured"], camera_shape, layout.interval_s, self.request)

    def request(self) -> None:
        with self._requesting:
            if self._may_request:
                self._may_request = False
                self._send(bytes([self._shared.free_slot()]))

    def _read(self) -> None:
        ready = dict(self._pipes.poll(_POLL_S * 1e3))
        if self._stderr in ready:
            self._output = self._output[-_OUTPUT_BYTES:] + os.read(self._stderr, _OUTPUT_BYTES)
        if self._stdout in ready:
            data = os.read(self._stdout, _OUTPUT_BYTES) or b'{"error": ["Its reader has died."]}\n'
            *lines, self._unfinished_reply = (self._unfinished_reply + data).split(b"\n")
            self._replies.extend(lines)

    def _send(self, data: bytes) -> None:
        with suppress(BrokenPipeError):  # the next reply tells why
            os.write(self._process.stdin.fileno(), data)

    def _end(self) -> None:
        with self._requesting:
            self._may_request = False
        try:
            self._process.communicate(timeout=self._release_s + _EXIT_S)  # closes its input, which asks it to go
        except subprocess.TimeoutExpired:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):  # a process that is stuck in the kernel cannot be waited for
                self._process.wait(_POLL_S)
