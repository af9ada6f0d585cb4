import ctypes.util
import os
import re
import subprocess
from contextlib import ExitStack

import pytest

from fruitjet.runtime.sources import Feed, cameras, network, open_source, video
from fruitjet.runtime.sources import gstreamer as pipelines
from fruitjet.runtime.sources.capture_parent import grab
from tests.support.cameras import LoopbackCamera, has_rtsp_server, numbered_picture

# GStreamer's own elements in place of NVIDIA's. videoflip numbers its methods otherwise, so they go by name.
JETSON_STAND_INS = {
    r"nvarguscamerasrc sensor-id=\d+": "videotestsrc is-live=true",
    r"\(memory:NVMM\)": "",
    r"nvvidconv flip-method=0": "nvvidconv",
    r"nvvidconv flip-method=2": "videoflip video-direction=180 ! nvvidconv",
    r"nvvidconv flip-method=4": "videoflip video-direction=horiz ! nvvidconv",
    r"nvvidconv flip-method=6": "videoflip video-direction=vert ! nvvidconv",
    r"interpolation-method=1": "! videoscale",
    r"nvvidconv": "videoconvert",
}


@pytest.fixture(scope="session", autouse=True)
def _one_plugin_scan(tmp_path_factory):
    """Each test has an empty cache folder, in which GStreamer would list its plugins again."""
    os.environ.setdefault("GST_REGISTRY", str(tmp_path_factory.mktemp("gstreamer") / "registry.bin"))


@pytest.fixture(scope="session")
def gstreamer():
    if not ctypes.util.find_library("gstapp-1.0"):
        pytest.skip("needs GStreamer")


@pytest.fixture
def jetson(gstreamer, monkeypatch):
    """Runs the Jetson's pipelines with stand-ins. A test can change `stand_ins`; `jobs` are as the board would get."""

    class Jetson:
        def __init__(self):
            self.stand_ins, self.jobs = dict(JETSON_STAND_INS), []

        def grab(self, job, stop):
            self.jobs.append(dict(job))
            for element, stand_in in self.stand_ins.items() if "pipeline" in job else ():
                job["pipeline"] = re.sub(element, stand_in, job["pipeline"])
            if "decoder" in job:
                job["decoder"] = "avdec_h264"
            return grab(job, stop)

    board = Jetson()
    monkeypatch.setattr(pipelines, "has_jetson_decoder", lambda: True)
    for module in (cameras, network, pipelines, video):
        monkeypatch.setattr(module, "grab", board.grab)
    return board


@pytest.fixture
def resources():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def network_camera(request, resources):
    """Makes an absent camera: "http", "rtsp", or "jetson", which is RTSP read as a Jetson reads it."""

    def make(kind, **settings):
        if kind != "http" and not has_rtsp_server():
            pytest.skip("needs python3-gi and gir1.2-gst-rtsp-server-1.0")
        if kind == "jetson":
            request.getfixturevalue("jetson")
        return resources.enter_context(LoopbackCamera("http" if kind == "http" else "rtsp", **settings))

    return make


@pytest.fixture
def watch(resources):
    """Starts a feed, and gives it with the growing list of its frames. It asks for every frame, and takes none."""

    def start(text, *options):
        def on_frame():
            feed.source.request_frame()
            seen.extend([feed.peek()] if feed.peek() not in seen[-1:] else [])

        seen = []
        feed = Feed(open_source(str(text), *options), on_frame)
        resources.callback(feed.close)
        feed.start()
        return feed, seen

    return start


@pytest.fixture(scope="session")
def ffmpeg(program):
    def run(*arguments, **options):
        return subprocess.run([program("ffmpeg"), "-v", "error", "-y", *map(str, arguments)], check=True, **options)

    return run


@pytest.fixture(scope="session")
def clip(ffmpeg, tmp_path_factory):
    """Thirty numbered frames of H.264, 160x96 at 30 FPS."""
    path = tmp_path_factory.mktemp("clips") / "row.mp4"
    pixels = b"".join(numbered_picture(number, 160, 96).tobytes() for number in range(30))
    raw = "-f rawvideo -pix_fmt bgr24 -s 160x96 -r 30 -i -"
    ffmpeg(*raw.split(), "-pix_fmt", "yuv420p", "-movflags", "+faststart", path, input=pixels)
    return path
