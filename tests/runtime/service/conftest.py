import cv2
import pytest

from tests.support.blobs import picture, write_blob_model
from tests.support.service import BOXES, OTHER_NAMES, Served


@pytest.fixture(scope="session")
def other_model(tmp_path_factory):
    return write_blob_model(tmp_path_factory.mktemp("other") / "other.onnx", OTHER_NAMES)


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Two short videos: one of BOXES, and one of a green rectangle."""
    folder = tmp_path_factory.mktemp("clips")
    for name, boxes in (("first.avi", BOXES), ("second.avi", {"green": (32, 32, 96, 96)})):
        video = cv2.VideoWriter(str(folder / name), cv2.VideoWriter_fourcc(*"MJPG"), 15, (320, 192))
        for _ in range(45):
            video.write(picture(192, 320, **boxes))
        video.release()
    return folder / "first.avi", folder / "second.avi"


@pytest.fixture(scope="module")
def _running(blob_model, other_model, clips):
    with Served(blob_model, *clips, "--extra-model", other_model) as running:
        yield running


@pytest.fixture
def served(_running):
    """Shared by a module's tests, and put back to its first settings after each."""
    yield _running
    if _running.json("/api/settings")["model"] == "other":
        _running.change(classes=[0, 1, 2])
    _running.change(model="blobs", conf=0.25, iou=0.45, classes=[0, 1, 2])
    _running.wait(lambda: _running.labels() == ["red", "blue"] and _running.json("/api/stats")["viewers"] == 0)
