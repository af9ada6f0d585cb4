import time
import weakref
from dataclasses import replace

import pytest

from fruitjet.cli.detect import _feed
from fruitjet.core.errors import SourceError
from fruitjet.runtime import Detector, Frame
from fruitjet.runtime.outputs.options import OutputOptions
from fruitjet.runtime.sources import Source, open_source, photos
from fruitjet.workflows import detection
from fruitjet.workflows.detection import open_run
from fruitjet.workflows.detection_outputs import DetectionOutputs
from tests.support.blobs import picture
from tests.support.cameras import wait_for
from tests.support.media import result_for

IMAGE = picture(96, 160, red=(10, 10, 50, 50))


class Script(Source):
    """A source of six frames. Those of its first opening were taken `age` seconds ago."""

    name, live = "script", None

    def __init__(self, kind, age=0, count=6, error=None):
        self.kind, self.age, self.count, self.error = kind, age, count, error
        self.log = []

    def frames(self):
        age = 0 if self.log else self.age
        self.log.append("open")
        try:
            for number in range(self.count):
                yield Frame(IMAGE, self.name, number, time.monotonic() - age)
            if self.error:
                raise self.error
        finally:
            self.log.append("close")


@pytest.mark.parametrize(("kind", "frames"), [("photo", [(96, 160)]), ("video", [(96, 160)]), ("folder", [])])
def test_the_engine_is_shaped_for_the_source_unless_its_photos_may_differ(kind, frames, blob_model, monkeypatch):
    given = {}
    monkeypatch.setattr(detection, "Detector", lambda model, **options: given.update(options) or Detector(model))
    with open_run(blob_model, Script(kind)):
        assert given["frames"] == frames
        assert given["sample"] is IMAGE


def test_frames_under_way_when_the_source_fails_get_their_results(blob_model):
    error = SourceError("gone")
    with open_run(blob_model, Script("folder", error=error)) as run:
        assert [result.frame.number for result in run.results()] == list(range(6))
    assert (run.failure, run.totals()) == (error, {"red": 6})


def test_only_one_large_photo_is_in_memory_at_a_time(blob_model, tmp_path, monkeypatch):
    alive = weakref.WeakValueDictionary()

    def read(path):
        wait_for(lambda: not alive)  # an engine's thread lets go a moment after it gives its result
        alive[path] = image = IMAGE.copy()
        return image

    for name in "abcd":
        (tmp_path / f"{name}.jpg").touch()
    monkeypatch.setattr(photos, "read_image", read)
    monkeypatch.setattr(detection, "_PIXELS_UNDER_WAY", 96 * 160)
    with open_run(blob_model, open_source(str(tmp_path))) as run:
        assert list(map(lambda result: len(alive), run.results())) == [1] * 4  # noqa: C417 (a loop keeps its result)


def test_a_fruit_boxed_as_two_classes_is_totalled_once(blob_model):
    twice = result_for(IMAGE, [[10, 10, 50, 50], [11, 10, 50, 51]], ["red", "blue"])
    twice.detections.class_ids[0], twice.detections.scores[1] = 0, 0.4
    with open_run(blob_model, Script("photo", count=1)) as run:
        run.detector.detect_frame = lambda frame: twice
        assert [len(result.detections) for result in run.results()] == [2]
    assert run.totals() == {"red": 1}


def test_a_camera_is_opened_again_after_a_long_build(blob_model):
    camera = Script("camera", age=600)
    with open_run(blob_model, camera) as run:
        ages = [time.monotonic() - result.frame.captured for result in run.results()]
    assert camera.log == ["open", "close", "open", "close"]
    assert len(ages) == 6
    assert max(ages) < 600


def test_a_camera_that_moves_too_fast_gets_one_warning_at_once(blob_model, caplog):
    camera, warnings_so_far = Script("camera"), []
    with DetectionOutputs(camera, OutputOptions()) as outputs, open_run(blob_model, camera) as run:
        run.counting.track = lambda result: replace(result, too_fast=result.frame.number >= 2)
        _feed(run, (), outputs, lambda *printed: warnings_so_far.append(caplog.text.count("Slow down")))
    assert warnings_so_far == [0, 0, 0, 1, 1, 1]


def test_a_source_with_no_frame_is_an_error(blob_model):
    with pytest.raises(SourceError, match="before its first frame"), open_run(blob_model, Script("camera", count=0)):
        pass
