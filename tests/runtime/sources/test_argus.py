import pytest

from fruitjet.runtime.sources import Feed, feed, open_source
from fruitjet.runtime.sources.argus import ArgusWatch
from fruitjet.runtime.sources.capture_parent import SILENT, GrabError
from tests.support.cameras import wait_for

STUCK = GrabError("It ended without giving a picture.", "execute:751 Failed to create CaptureSession")


@pytest.fixture
def request_file(tmp_path, monkeypatch):
    monkeypatch.setenv("FRUITJET_ARGUS_REQUEST", str(tmp_path / "restart-argus"))
    return tmp_path / "restart-argus"


def connection(pictures, error):
    yield from range(pictures)
    raise error


def restarts_after(connections, request_file):
    """The numbers of the connections whose failure asked for a restart."""
    argus, numbers = ArgusWatch(), []
    for number, (pictures, error) in enumerate(connections, 1):
        with pytest.raises(GrabError):
            list(argus.watch(connection(pictures, error)))
        if request_file.exists():
            request_file.unlink()
            numbers.append(number)
    return numbers


@pytest.mark.parametrize(
    ("connections", "expected"),
    [
        ([(0, STUCK)] * 90, [3, 43, 83]),
        ([(0, GrabError(SILENT))] * 5, [3]),
        ([(0, STUCK), (0, STUCK), (1, STUCK), (0, STUCK), (0, STUCK)], [5]),
        ([(0, GrabError("It ended without giving a picture.", "No cameras available"))] * 5, []),
    ],
)
def test_restarts_are_asked_for_sparingly_and_only_where_they_can_help(connections, expected, request_file):
    assert restarts_after(connections, request_file) == expected


def test_a_request_that_cannot_be_left_is_logged(request_file, caplog):
    request_file.parent.rmdir()
    assert restarts_after([(0, STUCK)] * 3, request_file) == []
    assert "Cannot ask for Argus to be restarted" in caplog.text


def test_a_stuck_csi_camera_asks_for_a_restart_and_comes_back_after_it(jetson, request_file, resources, monkeypatch):
    monkeypatch.setattr(feed, "_RETRY_EVERY_S", 0.05)
    element = r"nvarguscamerasrc sensor-id=\d+"
    working = jetson.stand_ins[element]
    jetson.stand_ins[element] = f"{working} num-buffers=0"
    camera = Feed(open_source("csi:0"), lambda: None)
    camera.start()
    resources.callback(camera.close)
    wait_for(request_file.exists)
    jetson.stand_ins[element] = working
    assert wait_for(camera.peek).image.shape == (720, 1280, 3)
