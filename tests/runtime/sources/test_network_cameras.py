import logging
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import islice
from socketserver import BaseRequestHandler, TCPServer
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from fruitjet.core.errors import SourceError
from fruitjet.runtime.sources import CaptureOptions, Feed, capture_parent, network, open_source
from fruitjet.runtime.sources import feed as feed_module
from tests.support.cameras import numbered_picture, read_number, wait_for

KINDS = ["http", "rtsp", "jetson"]
PASSWORD = "Tr0ub@dor/\"#?'% +é"


def grabbers(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.Error):
            found += [child] if "capture_child.py" in " ".join(child.cmdline()) else []
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_a_feed_outlives_every_fault(network_camera, watch, monkeypatch, kind):
    monkeypatch.setattr(feed_module, "_RETRY_EVERY_S", 1)
    monkeypatch.setattr(capture_parent, "_NEXT_PICTURE_S", 3)
    camera = network_camera(kind)
    feed, seen = watch(camera.url)

    def is_live(width, height):
        return feed.status().problem is None and seen and seen[-1].image.shape == (height, width, 3)

    assert feed.status().problem
    wait_for(lambda: "takes no connection" in feed.status().problem)
    camera.start((320, 240))
    wait_for(lambda: is_live(320, 240))
    assert np.abs(seen[-1].image[150, 120] - np.array([0, 0, 255])).max() < 30

    (reader,) = grabbers()
    camera.freeze()
    wait_for(lambda: feed.status().problem)
    wait_for(lambda: not reader.is_running())
    camera.start((160, 128))
    wait_for(lambda: is_live(160, 128))

    camera.stop()
    wait_for(lambda: feed.status().problem)
    assert feed.status().fps is None
    camera.start((480, 272))
    wait_for(lambda: is_live(480, 272))
    feed.close()
    assert feed.status().reconnects >= 2
    assert all(np.diff([frame.number for frame in seen]) > 0)
    assert seen[-1].number >= feed.status().frames - 5
    wait_for(lambda: not grabbers())


@pytest.mark.parametrize("kind", ["rtsp", "jetson"])
def test_what_the_decoder_held_when_a_camera_froze_is_not_published(network_camera, watch, monkeypatch, kind):
    monkeypatch.setattr(capture_parent, "_NEXT_PICTURE_S", 60)
    camera = network_camera(kind).start()
    feed, seen = watch(camera.url)
    wait_for(lambda: len(seen) > 3)
    camera.freeze()
    wait_for(lambda: feed.status().problem)
    before = feed.status()
    camera.stop()
    wait_for(lambda: "takes no connection" in (feed.status().problem or ""))
    assert (feed.status().frames, feed.status().reconnects) == (before.frames, before.reconnects)


@pytest.mark.parametrize(
    ("arrivals", "published"),
    [
        ([0, 0.1, 0.2, 3, 3.01, 3.02, 3.4, 3.6, 3.7], [0, 0.1, 0.2, 3.6, 3.7]),
        ([0, 1.1, 2, 3.1, 4], [0, 1.1, 2, 3.1, 4]),
        ([0, 2, 4, 6], [0, 2, 4, 6]),
        ([0, 0.1, 2, 2.1, 4, 4.1], [0, 0.1, 4, 4.1]),
    ],
)
def test_only_the_pictures_that_end_a_pause_are_withheld(monkeypatch, arrivals, published):
    monkeypatch.setattr(network, "time", SimpleNamespace(monotonic=iter(arrivals).__next__))
    requests = []
    pictures = (SimpleNamespace(at=at, pixels=True, request=lambda: requests.append(1)) for at in arrivals)
    assert [picture.at for picture in network._without_held_back(pictures)] == published
    assert len(requests) == len(arrivals) - len(published)


@pytest.mark.parametrize("kind", KINDS)
def test_a_slow_taker_gets_fresh_frames(network_camera, resources, kind):
    camera = network_camera(kind, fps=30).start((160, 96))
    feed = resources.enter_context(closing(Feed(open_source(camera.url), lambda: None)))
    feed.start()
    ages = []
    for _ in range(15):  # a queue would be two seconds behind by the end
        frame = wait_for(feed.take)
        ages.append(camera.age(frame.image, time.monotonic()))
        assert frame.captured <= time.monotonic()
        time.sleep(0.2)
    feed.close()
    assert min(ages[-5:]) < 0.7
    assert feed.status().frames - feed.status().dropped - len(ages) in (0, 1)


def test_an_absent_camera_is_tried_at_a_steady_pace_and_logged_once(watch, monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(feed_module, "_RETRY_EVERY_S", 0.1)
    source, attempts = open_source(f"usb:{tmp_path}/video0"), []
    live = type(source).live
    monkeypatch.setattr(type(source), "live", lambda *given: attempts.append(time.monotonic()) or live(*given))
    watch(source.name)
    wait_for(lambda: len(attempts) >= 5)
    assert attempts[4] - attempts[0] > 0.3
    assert caplog.text.count("Plug the camera in") == 1


@pytest.mark.parametrize("kind", KINDS)
def test_an_awkward_password_works_and_is_never_shown(network_camera, watch, caplog, capfd, monkeypatch, kind):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    caplog.set_level(logging.INFO)
    camera = network_camera(kind, login=("admin", PASSWORD)).start()
    feed, seen = watch(camera.url)
    wait_for(lambda: seen)
    shown = [feed.source.name, seen[0].source, *(str([child.cmdline(), child.environ()]) for child in grabbers())]
    feed.close()
    for url, message in (
        (camera.url.replace("admin", "guest"), "refuses the user name or password"),
        (camera.url + "2?pwd=Tr0ub", "no stream at this path"),
    ):
        with pytest.raises(SourceError, match=message) as caught:
            next(open_source(url).frames())
        shown.append(str(caught.value))
    assert shown[0].endswith("://***@" + camera.url.rpartition("@")[2])
    assert "Tr0ub" not in "".join([*shown, caplog.text, *capfd.readouterr()])


class Broken(BaseRequestHandler):
    def handle(self):
        protocol = b"RTSP/1.0" if b"RTSP/1.0" in self.request.recv(4096) else b"HTTP/1.1"
        self.request.sendall(protocol + b" 500 Internal Server Error\r\nCSeq: 1\r\nContent-Length: 0\r\n\r\n")


@pytest.mark.parametrize("kind", KINDS)
def test_a_server_error_gets_advice_for_a_network_camera(request, resources, kind):
    if kind == "jetson":
        request.getfixturevalue("jetson")
    server = resources.enter_context(TCPServer(("127.0.0.1", 0), Broken))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    resources.callback(server.shutdown)
    address = f"{'http' if kind == 'http' else 'rtsp'}://127.0.0.1:{server.server_address[1]}/stream"
    with pytest.raises(SourceError, match=r"server error.*restart the camera"):
        next(open_source(address).frames())


@pytest.mark.parametrize("b_frames", [0, 2])
def test_the_decoder_holds_frames_back_only_for_a_stream_with_b_frames(network_camera, jetson, b_frames):
    camera = network_camera("rtsp", b_frames=b_frames, fps=30).start((160, 96))
    with closing(open_source(camera.url).frames()) as frames:
        numbers = [read_number(frame.image) for frame in islice(frames, 15)]
    assert all(np.diff(numbers) % 2**16 < 1000)
    expected = [["enable-max-performance", "disable-dpb"], ["enable-max-performance"]]
    assert [job["decoder_flags"] for job in jetson.jobs] == expected[: 2 if b_frames else 1]


def test_a_large_stream_is_scaled_and_keeps_its_own_size(network_camera, jetson):
    camera = network_camera("rtsp").start((480, 272))
    with closing(open_source(camera.url, CaptureOptions(needed_side=160)).frames()) as frames:
        frame = next(frames)
    assert (frame.pixels.format, frame.pixels.shape, frame.shape) == ("NV12", (90, 160), (272, 480))
    assert np.abs(frame.image.astype(int) - numbered_picture(read_number(frame.image), 480, 272)).mean() < 8


def test_a_stream_that_the_hardware_cannot_decode_goes_to_the_cpu(network_camera, jetson, caplog):
    jetson.stand_ins["nvvidconv"] = "videoconvert ! identity error-after=1"
    camera = network_camera("rtsp").start()
    with closing(open_source(camera.url).frames()) as frames:
        assert next(frames).image.shape == (240, 320, 3)
    assert ["pipeline" in job for job in jetson.jobs] == [True, False]
    assert "on the CPU" in caplog.text


@pytest.mark.parametrize("kind", KINDS)
def test_frames_come_in_order_until_a_lost_camera_ends_them_with_an_error(network_camera, kind):
    camera = network_camera(kind).start()
    frames = open_source(camera.url).frames()
    first = list(islice(frames, 5))
    assert [frame.number for frame in first] == [0, 1, 2, 3, 4]
    assert all(np.diff([read_number(frame.image) for frame in first]) % 2**16 < 1000)
    assert np.abs(first[0].image.astype(int) - numbered_picture(read_number(first[0].image), 320, 240)).mean() < 5
    camera.stop()
    with pytest.raises(SourceError, match=r"/stream: .*Check its cable"):
        list(frames)


def test_a_recording_at_an_address_ends_without_an_error(clip, monkeypatch):
    monkeypatch.chdir(clip.parent)
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        frames = open_source(f"http://127.0.0.1:{server.server_port}/{clip.name}").frames()
        assert [read_number(frame.image) for frame in frames] == list(range(30))


def test_a_crashed_reader_is_replaced(network_camera, watch, monkeypatch):
    monkeypatch.setattr(feed_module, "_RETRY_EVERY_S", 0.1)
    feed, seen = watch(network_camera("http").start().url)
    wait_for(lambda: seen)
    grabbers()[0].kill()
    wait_for(lambda: feed.status().reconnects)


def test_closing_releases_a_frozen_camera_and_every_descriptor(network_camera, watch):
    camera = network_camera("http").start()
    descriptors = psutil.Process().num_fds()
    feed, seen = watch(camera.url)
    wait_for(lambda: seen)
    camera.freeze()
    time.sleep(0.3)
    feed.close()
    wait_for(lambda: not feed.is_alive(), seconds=4)
    assert not grabbers()
    seen.clear()  # a frame that is kept keeps its shared memory
    assert psutil.Process().num_fds() <= descriptors + 2


def test_a_reader_that_is_stuck_does_not_outlive_a_killed_parent(network_camera):
    camera = network_camera("http").start()
    script = "import sys; from fruitjet.runtime.sources import *\nfor _ in open_source(sys.argv[1]).frames(): print()"
    with subprocess.Popen([sys.executable, "-uc", script, camera.url], stdout=subprocess.PIPE) as parent:
        try:
            parent.stdout.readline()
            (reader,) = grabbers(parent.pid)
            camera.freeze()
            time.sleep(0.3)
        finally:
            parent.kill()
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: reader.status() == psutil.STATUS_ZOMBIE, seconds=10)
