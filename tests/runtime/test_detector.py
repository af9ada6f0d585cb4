import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from fruitjet.core.errors import EngineError, ModelError, SourceError
from fruitjet.core.pixels import Shape
from fruitjet.runtime import Detector, Frame
from tests.support.blobs import picture
from tests.support.cameras import wait_for

RED = picture(64, 640, red=(8, 8, 28, 40))


@pytest.fixture(scope="module")
def detector(blob_model):
    with Detector(blob_model, size=640) as opened:
        yield opened


@pytest.mark.parametrize(("height", "width"), [(720, 1280), (1280, 720), (479, 641), (333, 321)])
def test_a_square_maps_back_within_a_pixel(detector, height, width):
    found = detector.detect(picture(height, width, red=(100, 60, 200, 160), blue=(240, 200, 300, 310)))
    np.testing.assert_allclose(found.boxes, [[100, 60, 200, 160], [240, 200, 300, 310]], atol=1)
    assert found.class_ids.tolist() == [0, 2]
    np.testing.assert_allclose(found.scores, [0.9, 0.5], atol=1e-3)


def test_a_stream_gives_every_frame_its_own_result_in_order(detector):
    heights = [640, 64, 320] * 10  # a small frame overtakes a large one on another core
    frames = [Frame(picture(height, 640, red=(n, 8, n + 20, 40)), number=n) for n, height in enumerate(heights)]
    results = list(detector.stream(iter(frames)))
    assert [result.frame for result in results] == frames
    assert [round(float(result.detections.boxes[0, 0])) for result in results] == list(range(30))


def test_a_stream_takes_arrays_and_tells_of_each_frame_before_its_result(detector):
    submitted = []
    for number, result in enumerate(detector.stream([RED] * 5, submitted.append)):
        assert (result.frame.number, result.frame) == (number, submitted[number])
        assert result.detections.boxes.tolist() == [[8, 8, 28, 40]]
    assert len(submitted) == 5


def test_a_result_does_not_wait_for_the_next_frame_and_its_frame_is_then_freed(detector):
    asked = threading.Event()

    def camera():
        yield from (Frame(RED) for _ in range(3))
        assert asked.wait(30), "a finished result was held back"

    results = detector.stream(camera())
    frames = [weakref.ref(next(results).frame) for _ in range(3)]
    wait_for(lambda: not any(frame() for frame in frames))
    asked.set()
    assert not list(results)


def test_a_sources_error_comes_after_every_earlier_result(detector):
    def unplugged():
        yield from [RED] * 7
        raise SourceError("unplugged")

    seen = []
    with pytest.raises(SourceError, match="unplugged"):
        seen.extend(result.frame.number for result in detector.stream(unplugged()))
    assert seen == list(range(7))


def test_a_stream_that_is_left_stops_reading_and_leaves_its_source_open(detector):
    frames = (Frame(RED, number=number) for number in range(100))
    for _ in detector.stream(frames):
        break
    assert next(frames).number <= detector.engine.depth + 2


def test_boxes_of_a_scaled_stream_are_in_the_cameras_pixels(detector):
    result = detector.detect_frame(Frame(RED, shape=Shape(192, 1920)))
    assert result.detections.boxes.tolist() == [[24, 24, 84, 120]]
    assert (result.to_json()["width"], result.frame.image.shape) == (1920, (192, 1920, 3))


def test_a_closed_detector_finishes_its_frames_and_then_refuses_more(blob_model):
    with Detector(blob_model, size=640) as detector:
        futures = [detector.submit(Frame(RED)) for _ in range(6)]
    assert [len(future.result(0).detections) for future in futures] == [1] * 6
    for call in (lambda: detector.detect(RED), lambda: detector.submit(Frame(RED))):
        with pytest.raises(EngineError, match="closed"):
            call()


def test_threads_do_not_see_each_others_pictures(detector):
    def left_edge(left):
        return round(float(detector.detect(picture(64, 640, red=(left, 8, left + 20, 40))).boxes[0, 0]))

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(left_edge, range(60))) == list(range(60))


def test_a_view_of_an_array_is_read_as_it_appears(detector):
    mirrored = picture(320, 640, red=(0, 0, 40, 40))[:, ::-1, ::-1]
    assert detector.detect(mirrored).to_json(detector.names) == [
        {"box": [600, 0, 640, 40], "score": 0.5, "class_id": 2, "label": "blue"}
    ]


@pytest.mark.parametrize(
    "image", [None, np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8)]
)
def test_anything_but_a_bgr_image_is_refused(detector, image):
    with pytest.raises(SourceError, match="uint8 BGR"):
        detector.detect(image)


@pytest.mark.parametrize("option", [{"size": 100}, {"size": 0}, {"size": 32000}, {"shape": (360, 640)}])
def test_an_impossible_input_size_is_refused(blob_model, option):
    with pytest.raises(ModelError, match="multiple of 32"):
        Detector(blob_model, **option)


def test_a_frame_takes_its_picture_by_the_name_image_and_can_be_replaced():
    small, large = np.zeros((4, 6, 3), np.uint8), np.zeros((8, 12, 3), np.uint8)
    frame = replace(Frame(image=small, source="left", shape=Shape(40, 60)), number=7)
    assert (frame.source, frame.number, frame.shape, frame.pixels.planes[0] is small) == ("left", 7, (40, 60), True)
    assert replace(frame, image=large).image is large
