"""The child process that reads one camera, so that a hung driver can be killed and a crash does no harm.

It is run as a script and imports nothing of fruitjet: with GStreamer it needs neither numpy nor OpenCV, and so is small
and quick to restart. Its job comes as a line of JSON on standard input, which keeps passwords out of the process list.
Each later byte there asks for a picture, and names the slot of shared memory to write it to; slot 0 is asked for at
the start. Replies are lines of JSON. When standard input closes, for any reason, it releases the camera and exits.
"""

import ctypes
import itertools
import json
import mmap
import os
import signal
import sys
import threading
import time
from contextlib import closing
from typing import TYPE_CHECKING, Any, Callable, Dict, Generator, NamedTuple, Optional, Union

if TYPE_CHECKING:
    from fruitjet.runtime.sources.capture_gstreamer import CaptureError, Pipeline, Sample
else:
    from capture_gstreamer import CaptureError, Pipeline, Sample

_MAX_AGE_S = 5.0
_OPEN_TIMEOUT_MS = 5000
_UNOPENED = {
    "device": "It cannot be opened. Check that it is a working camera, which no other program is using.",
    "address": "It gives no video at this address. Check the address in the camera's manual, or restart the camera.",
}


class Decoded(NamedTuple):
    """A picture from OpenCV."""

    image: Any
    stamp: float

    def copy_to(self, reserve: Callable[[int], int]) -> Dict[str, Any]:
        image = self.image
        ctypes.memmove(reserve(image.nbytes), image.ctypes.data, image.nbytes)
        return {"shape": image.shape, "strides": image.strides[:1], "sizes": [image.nbytes]}


Picture = Union[Decoded, Sample]


class Parent:
    def __init__(self) -> None:
        self.job: Dict[str, Any] = json.loads(sys.stdin.buffer.readline())
        self.is_gone = False
        self._replies = os.dup(1)
        os.dup2(2, 1)  # Argus prints to standard output
        self._changed = threading.Condition()
        self._requested_slot: Optional[int] = 0
        self._held: Optional[Picture] = None
        self._arrival: Dict[str, Any] = {"number": -1}
        self._layout: Dict[str, Any] = {}  # of the last picture; it is sent only when it changes
        self._memory: Dict[int, Any] = {}  # by slot
        signal.signal(signal.SIGTERM, lambda *_: self._leave())
        threading.Thread(target=self._listen, daemon=True).start()

    def offer(self, picture: Picture) -> None:
        """Copies a picture only once it is asked for. A live one does not wait for that, and the next replaces it."""
        now = time.monotonic()
        captured = picture.stamp if 0 < now - picture.stamp < _MAX_AGE_S else now  # if plainly on the same clock
        with self._changed:
            if not self.job.get("live"):
                self._changed.wait_for(lambda: self._requested_slot is not None or self.is_gone)
            self._held, self._arrival = picture, {"number": self._arrival["number"] + 1, "captured": captured}
            if self._requested_slot is None:
                self.send(self._arrival)
            else:
                self._deliver(picture, self._requested_slot)

    def send(self, reply: Dict[str, Any]) -> None:
        if not self.is_gone:
            os.write(self._replies, json.dumps(reply).encode() + b"\n")

    def _deliver(self, picture: Picture, slot: int) -> None:
        self._held = self._requested_slot = None
        try:
            layout = picture.copy_to(lambda size: self._reserve(slot, size))
        except CaptureError as error:
            self.send({"error": error.args})
        else:
            self.send({**self._arrival, "slot": slot, "layout": None if layout == self._layout else layout})
            self._layout = layout

    def _reserve(self, slot: int, size: int) -> int:
        """The address of a slot, which grows to hold `size` bytes."""
        if len(self._memory.get(slot, ())) < size:
            file = self.job["slots"][slot]
            os.ftruncate(file, size)
            self._memory[slot] = (ctypes.c_char * size).from_buffer(mmap.mmap(file, size))
        return ctypes.addressof(self._memory[slot])

    def _listen(self) -> None:
        try:
            for (slot,) in iter(lambda: os.read(0, 1), b""):
                with self._changed:
                    self._requested_slot = slot
                    if self._held is not None:
                        self._deliver(self._held, slot)
                    self._changed.notify()
        finally:
            self._leave()

    def _leave(self) -> None:
        self.is_gone = True
        signal.setitimer(signal.ITIMER_REAL, self.job["release_s"])  # SIGALRM ends even a process stuck in a driver
        with self._changed:
            self._changed.notify()


def read_with_opencv(job: Dict[str, Any]) -> Generator[Decoded, None, None]:
    import cv2

    cv2.setNumThreads(1)
    if "address" in job:
        capture = cv2.VideoCapture(job["address"], cv2.CAP_FFMPEG, [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _OPEN_TIMEOUT_MS])
    else:
        capture = cv2.VideoCapture(job["device"], cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
    if not capture.isOpened():
        raise CaptureError(_UNOPENED["address" if "address" in job else "device"])
    for name, value in job.get("properties", ()):
        capture.set(name, value)
    length = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))  # above 0 where an address holds a recording
    started, image, held = time.monotonic(), None, None
    for _ in range(length) if length > 0 else itertools.count():
        has_picture, image = capture.read(image)
        if not has_picture:
            raise CaptureError("It has stopped sending pictures. Check its cable and power.")
        stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3
        if length > 0 and job.get("live"):
            time.sleep(max(0, started + stamp - time.monotonic()))
        yield Decoded(image, stamp)
        image, held = held, image  # the picture may still be asked for while the next is decoded


def main() -> None:
    parent = Parent()
    job = parent.job
    try:
        if job.get("parse_only"):
            Pipeline(job)
        else:
            with closing(Pipeline(job).play() if "pipeline" in job else read_with_opencv(job)) as pictures:
                for picture in pictures:
                    if picture is not None:
                        parent.offer(picture)
                    if parent.is_gone:
                        break
        parent.send({"ended": True})
    except CaptureError as error:
        parent.send({"error": error.args})


if __name__ == "__main__":
    main()
