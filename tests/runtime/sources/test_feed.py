import queue
import time
from contextlib import closing, suppress

import cv2
import numpy as np
import pytest

from fruitjet.core.images import list_images, read_image
from fruitjet.core.pixels import Colorimetry, Pixels
from fruitjet.runtime import Frame
from fruitjet.runtime.simulation import Scene
from fruitjet.runtime.sources import Feed, Source, open_source, picture_faults
from fruitjet.runtime.sources import feed as feed_module
from fruitjet.runtime.sources.picture_faults import PictureCheck
from fruitjet.runtime.sources.shared_frames import SharedFrames
from tests.support.cameras import wait_for

ROW = Scene(0).image(1)


class HandFed(Source):
    name, kind = "hand-fed", "camera"

    def __init__(self):
        self.images = queue.Queue()

    def frames(self):
        raise NotImplementedError

    def live(self, stop):
        while not stop.is_set():
            with suppress(queue.Empty):
                yield Frame(self.images.get(timeout=0.02))


@pytest.fixture
def start(resources, monkeypatch):
    monkeypatch.setattr(feed_module, "_WATCH_EVERY_S", 0.01)

    def started(source):
        feed = resources.enter_context(closing(Feed(source, lambda: None)))
        feed.start()
        return feed

    return started


def give(feed, image=ROW):
    before = feed.status().frames
    feed.source.images.put(image)
    wait_for(lambda: feed.status().frames > before)


def test_a_stall_is_logged_and_counted_with_nobody_asking(start, monkeypatch, caplog):
    monkeypatch.setattr(feed_module, "_STALE_S", 0.1)
    feed = start(HandFed())
    feed.source.images.put(ROW)
    wait_for(lambda: "No picture is arriving" in caplog.text)
    give(feed)
    assert feed.status().reconnects == 1


def test_asking_for_the_status_changes_nothing(start, monkeypatch, caplog):
    monkeypatch.setattr(feed_module, "_WATCH_EVERY_S", 600)
    monkeypatch.setattr(feed_module, "_STALE_S", 0)
    feed = start(HandFed())
    give(feed)
    assert (feed.status().problem, caplog.text) == (None, "")


def test_a_source_that_is_slow_twice_running_is_given_time_and_one_stall_is_not(start, monkeypatch):
    monkeypatch.setattr(feed_module, "_STALE_S", 0.01)
    feed = start(HandFed())
    patience = []
    for _ in range(3):
        give(feed)
        patience.append(feed.patience_s)
        time.sleep(0.2)
    assert patience[:2] == [0.01, 0.01]
    assert patience[2] >= 0.4


def test_a_camera_that_states_a_fifth_of_a_frame_a_second_is_given_time(start, gstreamer):
    feed = start(open_source("gst:videotestsrc is-live=true ! video/x-raw,width=32,height=32,framerate=1/5"))
    wait_for(feed.peek)
    assert feed.patience_s == 10


def test_a_frame_that_is_dropped_is_never_copied(start, gstreamer, monkeypatch):
    monkeypatch.setattr(feed_module, "_WATCH_EVERY_S", 600)
    monkeypatch.setattr(feed_module, "_DELIVERY_S", 30)
    copies, pixels = [], SharedFrames.pixels
    monkeypatch.setattr(SharedFrames, "pixels", lambda *given: copies.append(given) or pixels(*given))
    feed = start(open_source("gst:videotestsrc is-live=true ! video/x-raw,width=32,height=32,framerate=100/1"))
    numbers = []
    for arrived in (10, 20, 30):
        arrived += numbers[-1] if numbers else 0
        wait_for(lambda arrived=arrived: feed.status().frames > arrived)
        numbers.append(feed.take().number)
        assert numbers[-1] >= arrived
    feed.close()
    assert len(copies) == 1 + len(numbers)  # the first frame comes unasked
    assert feed.status().frames - feed.status().dropped in (3, 4)


def test_a_black_camera_is_reported_with_nobody_taking_its_frames(start, gstreamer, monkeypatch, caplog):
    monkeypatch.setattr(feed_module, "_CHECK_EVERY_S", 0.05)
    monkeypatch.setitem(picture_faults._LASTING_S, "black", 0.2)
    feed = start(open_source("gst:videotestsrc is-live=true pattern=black ! video/x-raw,format=NV12"))
    assert wait_for(lambda: feed.status().picture_fault) == "black"
    assert feed.status().problem is None
    wait_for(lambda: "The picture is black" in caplog.text)


def faults(image, noise=2, seconds=11, can_freeze=True):
    """What is reported for a still scene, once a second."""
    check, random, reported = PictureCheck(can_freeze), np.random.RandomState(0), []
    grains = [cv2.add(image, random.randint(0, 2 * noise + 1, image.shape, np.uint8)) for _ in range(2)]
    for second in range(seconds):
        check.update(Frame(grains[second % 2], captured=second))
        reported.append(check.fault)
    return reported


def captioned(image):
    return cv2.putText(image.copy(), "2027-01-01 12:00:00", (10, 30), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)


@pytest.mark.parametrize(
    ("image", "fault"),
    [
        (ROW, None),
        (ROW // 4, None),
        (np.full_like(ROW, 120), None),
        (cv2.circle(np.zeros_like(ROW), (400, 300), 20, (40, 40, 220), -1), None),
        (captioned(np.full_like(ROW, 6)), "black"),
        (captioned(cv2.GaussianBlur(ROW, (0, 0), 10)), "blurred"),
    ],
    ids=["row", "dusk", "empty belt", "one fruit on black", "lens cap", "out of focus"],
)
def test_only_a_useless_picture_is_a_fault_and_only_once_it_lasts(image, fault):
    assert faults(image) == [None] * 2 + [fault] * 9


def test_a_camera_is_frozen_when_not_one_pixel_changes_but_a_file_is_not():
    assert faults(ROW, noise=0) == [None] * 9 + ["frozen"] * 2
    assert not any(faults(ROW, noise=0, can_freeze=False))


@pytest.mark.parametrize(
    ("text", "reported_at"),
    [
        ("usb:0", 9),
        ("http://127.0.0.1:9264/video.mjpg", 9),
        ("http://127.0.0.1:9/live.flv", 61),
        ("rtsp://127.0.0.1:9/live", 61),
        ("gst:fakesrc ! decodebin", 61),
    ],
)
def test_a_still_scene_may_repeat_exactly_between_key_frames(gstreamer, text, reported_at):
    feed, image = Feed(open_source(text), lambda: None), cv2.resize(ROW, (320, 180))
    for second in (0, 1, reported_at - 1, reported_at):
        assert feed._picture.fault is None
        feed._check_picture(Frame(image, captured=second))
    assert feed._picture.fault == "frozen"


def test_black_in_limited_range_is_black():
    check = PictureCheck(True)
    pixels = Pixels((np.full((72, 128), 30, np.uint8), np.full((36, 64, 2), 128, np.uint8)), Colorimetry())
    for second in (0, 2):
        check.update(Frame(pixels, captured=second))
    assert check.fault == "black"


def test_real_photos_are_no_fault_until_they_are_blurred(shared):
    paths = [list_images(shared / "data" / name)[::20] for name in ("strawberries", "coco-slice", "labelimg-fruit")]
    photos = [cv2.resize(read_image(path), (640, 360)) for group in paths for path in group]
    assert not any(faults(photo, seconds=3)[-1] for photo in photos)
    assert np.mean([faults(cv2.GaussianBlur(photo, (0, 0), 6), seconds=3)[-1] == "blurred" for photo in photos]) > 0.9
