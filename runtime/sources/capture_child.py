"""The child process that reads one camera, so that a hung driver can be killed and a crash does no harm.

It is run as a script and imports nothing of fruitjet: with GStreamer it needs neither numpy nor OpenCV, and so is small
and quick to restart. Its job comes as a line of JSON on standard input, which keeps passwords out of the process list.
It writes a picture's pixels to a shared file and a line of JSON to standard output, and then waits for a line back
before it writes more. When standard input closes, for whatever reason, it releases the camera and exits.
"""

import ctypes
import json
import os
import signal
import sys
import threading
import time
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, Dict, Optional, Tuple

_MAX_AGE_S = 5.0
_OPEN_TIMEOUT_MS = 5000
_POLL_NS = 100_000_000
_STATE_NULL, _STATE_PAUSED, _STATE_PLAYING = 1, 3, 4
_NO_PREROLL = 3  # how a live pipeline answers a request to pause
_MESSAGE_ERROR, _MAP_READ = 2, 1


class CaptureError(Exception):
    """Holds a message and, from GStreamer, the error's domain and details."""


class Parent:
    def __init__(self) -> None:
        self.job: Dict[str, Any] = json.loads(sys.stdin.buffer.readline())
        self.is_gone = False
        self.pictures_sent = 0
        self._replies = os.dup(1)
        os.dup2(2, 1)  # Argus prints to standard output
        self._turn = threading.Semaphore()
        signal.signal(signal.SIGTERM, lambda *_: self._leave())
        threading.Thread(target=self._listen, daemon=True).start()

    def send_picture(self, pixels: Any, shape: Tuple[int, ...], stamp: float) -> None:
        """`stamp` is the driver's time of capture, which is used if it is plainly on the monotonic clock."""
        self.pictures_sent += 1
        now = time.monotonic()
        self.send({"shape": shape, "captured": stamp if 0 < now - stamp < _MAX_AGE_S else now}, pixels)

    def send(self, reply: Dict[str, Any], pixels: Any = b"") -> None:
        if self.is_gone:
            return
        self._turn.acquire()
        if os.pwrite(self.job["shared_file"], pixels, 0) < memoryview(pixels).nbytes:
            reply = {"error": ["There is no room for a frame in /dev/shm. Free some, or raise Docker's --shm-size."]}
        os.write(self._replies, json.dumps(reply).encode() + b"\n")

    def _listen(self) -> None:
        while os.read(0, 1):
            self._turn.release()
        self._leave()

    def _leave(self) -> None:
        self.is_gone = True
        signal.setitimer(signal.ITIMER_REAL, self.job["release_s"])  # SIGALRM ends even a process stuck in a driver
        self._turn.release()


def read_with_opencv(parent: Parent) -> None:
    import cv2

    cv2.setNumThreads(1)
    job = parent.job
    if "address" in job:
        capture = cv2.VideoCapture(job["address"], cv2.CAP_FFMPEG, [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _OPEN_TIMEOUT_MS])
    else:
        capture = cv2.VideoCapture(job["device"], cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
    if not capture.isOpened():
        raise CaptureError("It cannot be opened. Check that it is a working camera, which no other program is using.")
    for name, value in job.get("properties", ()):
        capture.set(name, value)
    length = capture.get(cv2.CAP_PROP_FRAME_COUNT)  # above 0 where an address holds a recording
    started, image = time.monotonic(), None
    while not parent.is_gone and not 0 < length <= parent.pictures_sent:
        has_picture, image = capture.read(image)
        if not has_picture:
            raise CaptureError("It has stopped sending pictures. Check its cable and power.")
        stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3
        if length > 0 and job.get("live"):
            time.sleep(max(0, started + stamp - time.monotonic()))
        parent.send_picture(image, image.shape, stamp)


class _Error(ctypes.Structure):
    _fields_ = (("domain", c_uint32), ("code", c_int), ("message", c_char_p))


class _Buffer(ctypes.Structure):
    """The start of a GstBuffer: GstMiniObject's fields, the pool, and the time stamp."""

    _fields_ = (("type", c_size_t), ("state", c_int * 3), ("pointers", c_void_p * 6), ("pts", c_uint64))


class _MapInfo(ctypes.Structure):
    _fields_ = (("memory", c_void_p), ("flags", c_int), ("data", c_void_p), ("size", c_size_t), ("rest", c_void_p * 9))


class Pipeline:
    """A GStreamer pipeline that ends in BGRx at an appsink named `fruitjet`, through calls that 1.10 and later have."""

    def __init__(self, description: str) -> None:
        try:
            self._library = ctypes.CDLL("libgstapp-1.0.so.0")  # its dependencies' functions are found through it
        except OSError as error:
            raise CaptureError(
                "GStreamer is missing. Install it: sudo apt install gstreamer1.0-plugins-good"
            ) from error
        self._call("gst_init", None, None)
        failure = POINTER(_Error)()
        self._pipeline = self._call("gst_parse_launch", os.fsencode(description), byref(failure))
        if failure:
            raise self._explain(failure.contents)
        self._sink = self._call("gst_bin_get_by_name", self._pipeline, b"fruitjet")
        self._bus = self._call("gst_element_get_bus", self._pipeline)

    def play(self, parent: Parent) -> None:
        try:
            is_live = self._set_state(_STATE_PAUSED) == _NO_PREROLL
            if parent.job.get("live"):  # a camera must never queue up, and anything else must play at its own rate
                self._call("gst_util_set_object_arg", self._sink, b"drop" if is_live else b"sync", b"true")
            self._raise_errors()
            self._set_state(_STATE_PLAYING)
            while not parent.is_gone:
                sample = self._call("gst_app_sink_try_pull_sample", self._sink, c_uint64(_POLL_NS))
                if sample:
                    self._send(sample, parent)
                has_ended = self._call("gst_app_sink_is_eos", self._sink, returns=c_int)
                self._raise_errors()
                if has_ended and not parent.pictures_sent:  # as Argus does when it fails
                    raise CaptureError("It ended without giving a picture.")
                if has_ended:
                    return
        finally:
            self._set_state(_STATE_NULL)  # Argus refuses new sessions after an unclean end

    def _send(self, sample: c_void_p, parent: Parent) -> None:
        caps = self._call("gst_caps_get_structure", self._call("gst_sample_get_caps", sample), 0)
        height, width, mapped = c_int(), c_int(), _MapInfo()
        self._call("gst_structure_get_int", caps, b"height", byref(height))
        self._call("gst_structure_get_int", caps, b"width", byref(width))
        buffer = self._call("gst_sample_get_buffer", sample, returns=POINTER(_Buffer))
        is_mapped = self._call("gst_buffer_map", buffer, byref(mapped), _MAP_READ, returns=c_int)
        if not is_mapped or mapped.size < height.value * width.value * 4:
            raise CaptureError("GStreamer gave a frame that holds no whole picture.")
        stamp = (self._call("gst_element_get_base_time", self._pipeline, returns=c_uint64) + buffer.contents.pts) / 1e9
        parent.send_picture(
            (ctypes.c_char * mapped.size).from_address(mapped.data), (height.value, width.value, 4), stamp
        )
        self._call("gst_buffer_unmap", buffer, byref(mapped))
        self._call("gst_mini_object_unref", sample)

    def _raise_errors(self) -> None:
        message = self._call("gst_bus_pop_filtered", self._bus, _MESSAGE_ERROR)  # discards all other messages
        if message:
            failure, details = POINTER(_Error)(), c_char_p()
            self._call("gst_message_parse_error", message, byref(failure), byref(details))
            raise self._explain(failure.contents, details.value)

    def _explain(self, failure: _Error, details: Optional[bytes] = None) -> CaptureError:
        domain = self._call("g_quark_to_string", failure.domain, returns=c_char_p)
        return CaptureError(*map(os.fsdecode, (b"GStreamer says: " + failure.message, domain, details or b"")))

    def _set_state(self, state: int) -> int:
        return self._call("gst_element_set_state", self._pipeline, state, returns=c_int)

    def _call(self, name: str, *arguments: Any, returns: Any = None) -> Any:
        """Returns a pointer unless told otherwise, wrapped so that it keeps its width when it is passed back."""
        function = getattr(self._library, name)
        function.restype = returns or c_void_p
        return function(*arguments) if returns else c_void_p(function(*arguments))


def main() -> None:
    parent = Parent()
    try:
        if "pipeline" not in parent.job:
            read_with_opencv(parent)
        elif parent.job.get("parse_only"):
            Pipeline(parent.job["pipeline"])
        else:
            Pipeline(parent.job["pipeline"]).play(parent)
        parent.send({"ended": True})
    except CaptureError as error:
        parent.send({"error": error.args})


if __name__ == "__main__":
    main()
