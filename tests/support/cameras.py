"""Real RTSP and HTTP MJPEG cameras on loopback, which can be unplugged, frozen and brought back at another size.

Each picture holds its own number, and a red rectangle for the blob model to find.
"""

import json
import signal
import socket
import subprocess
import sys
import time
from functools import lru_cache
from pathlib import Path

import numpy as np

from fruitjet.core.pixels import Colorimetry, Pixels
from tests.support import camera_server
from tests.support.camera_server import BOX, NUMBER_BITS, paint

SYSTEM_PYTHON = "/usr/bin/python3"  # the one that GStreamer's bindings are installed for
# By their names in GStreamer's caps. The last two are in full range.
COLORIMETRIES = {
    "bt601": Colorimetry(0.299, 0.114),
    "bt709": Colorimetry(0.2126, 0.0722),
    "1:4:0:0": Colorimetry(0.299, 0.114, True),
    "1:3:0:0": Colorimetry(0.2126, 0.0722, True),
}


@lru_cache(maxsize=None)
def has_rtsp_server():
    check = [SYSTEM_PYTHON, "-c", "import gi; gi.require_version('GstRtspServer', '1.0')"]
    return Path(SYSTEM_PYTHON).exists() and subprocess.call(check, stderr=subprocess.DEVNULL) == 0


def numbered_picture(number, width, height):
    return np.frombuffer(paint(number, width, height), np.uint8).reshape(height, width, 3)[:, :, ::-1].copy()


def read_number(image):
    height, width = image.shape[:2]
    cells = [image[height // 16, int((bit + 0.5) * width / NUMBER_BITS), 1] for bit in range(NUMBER_BITS)]
    return sum(1 << bit for bit, level in enumerate(cells) if level > 127)


def padded_nv12(height, width):
    """Smooth, strong colours in rows with 64 bytes of junk after them: the bytes, their stride, and the two planes."""
    rows, columns = np.mgrid[:height, :width]
    stride = (width + 1) // 2 * 2 + 64
    data = np.full((height + (height + 1) // 2, stride), 7, np.uint8)
    luma, chroma = data[:height, :width], data[height:].reshape(-1, stride // 2, 2)[:, : (width + 1) // 2]
    luma[:] = 125 + 60 * np.sin(rows / 3 + columns / 5)
    chroma[:] = 128 + 50 * np.dstack([np.sin(columns / 40), np.cos(rows / 40)])[::2, ::2]
    return data.tobytes(), stride, (luma, chroma)


def nv12_parser(height, width, colorimetry):
    """GStreamer's elements that read `padded_nv12`."""
    stride = padded_nv12(height, width)[1]
    layout = f"plane-strides=<{stride},{stride}> plane-offsets=<0,{stride * height}>"
    size = f"width={width} height={height} frame-size={stride * (height + (height + 1) // 2)}"
    return f"rawvideoparse format=nv12 {size} {layout} colorimetry={colorimetry}"


@lru_cache(maxsize=None)
def gstreamer_nv12(height, width, colorimetry):
    """An NV12 picture, and GStreamer's own conversion of it to BGR: in 16 bits, as its 8-bit one is 4 levels out."""
    data, _, planes = padded_nv12(height, width)
    pipeline = f"fdsrc ! {nv12_parser(height, width, colorimetry)} ! videoconvert ! video/x-raw,format=ARGB64 ! fdsink"
    converted = subprocess.check_output(["gst-launch-1.0", "-q", *pipeline.split()], input=data)
    argb = np.frombuffer(converted, np.uint16).reshape(height, width, 4) / 257
    return Pixels(planes, COLORIMETRIES[colorimetry]), argb[:, :, :0:-1]


def red_box(width, height):
    return [round(part * side) for part, side in zip(BOX, (width, height) * 2)]


def wait_for(condition, seconds=30):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)


class LoopbackCamera:
    """`scheme` is "rtsp" or "http". It is absent until `start`. `login` is a user name and a password."""

    def __init__(self, scheme, fps=15, login=None, b_frames=0):
        self.fps = fps
        self._process = None
        # Bound but not listening: this keeps the port from other tests while the camera is away.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        port = self._reservation.getsockname()[1]
        self._settings = {"scheme": scheme, "port": port, "fps": fps, "login": login}
        self._settings.update({"b_frames": b_frames} if b_frames else {})
        self.url = f"{scheme}://{':'.join(login) + '@' if login else ''}127.0.0.1:{port}/stream"

    def start(self, size=(320, 240)):
        """Plugs it in, or replaces it with one of another size (width, height; the width a multiple of 4)."""
        self.stop()
        python = SYSTEM_PYTHON if self._settings["scheme"] == "rtsp" else sys.executable
        self._process = subprocess.Popen(
            [python, camera_server.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
        )
        print(json.dumps({**self._settings, "size": size}), file=self._process.stdin, flush=True)
        assert self._process.stdout.readline().strip() == str(self._settings["port"]), "the camera did not start"
        return self

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def freeze(self):
        """Its connections stay open, and new ones are accepted, but nothing is sent."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def age(self, image, now):
        """Seconds from the painting of a picture to `now`, on the monotonic clock."""
        return (now * self.fps - read_number(image)) % 2**NUMBER_BITS / self.fps

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
        self._reservation.close()
