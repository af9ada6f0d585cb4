import pytest

from fruitjet.runtime.sources import CaptureOptions, open_source

KEY = b"a key"


def identity(text, **options):
    return open_source(text, CaptureOptions(**options)).identity(KEY)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("usb:0", "/dev/video0"),
        ("usb:00", "usb:/dev/video0"),
        ("rtsp://admin:old@127.0.0.1/live", " RTSP://admin:n@w/:#x@127.0.0.1/live"),
        ("http://127.0.0.1/v?user=a&pwd=old&channel=1", "http://127.0.0.1/v?user=a&pwd=new&channel=1"),
        ("simulated", "simulated:0"),
    ],
)
def test_one_camera_has_one_identity_however_it_is_written(first, second):
    assert identity(first) == identity(second, rotate=180)


@pytest.mark.parametrize(
    "address",
    [
        "usb:{}",
        "rtsp://admin:secret@127.0.0.1/live?channel={}",
        "rtsp://127.0.0.1:55{}/live",
        "http://127.0.0.1/v?password=secret&channel={}",
        "rtsp://127.0.0.1/user=admin_password=secret_channel={}_stream=0.sdp",
        "rtsp://127.0.0.1/live?bypass={}",
    ],
)
def test_cameras_that_differ_in_one_digit_are_two(address):
    assert identity(address.format(1)) != identity(address.format(2))


def test_a_pipeline_is_known_by_all_but_its_password_and_spacing(gstreamer):
    pipeline = "gst:rtspsrc location=rtsp://127.0.0.1/{} user-pw={} ! decodebin"
    first = identity(pipeline.format(1, "old"))
    assert first == identity(pipeline.format(1, '"new one" ')) != identity(pipeline.format(2, "old"))


def test_the_hash_depends_on_its_key_and_a_name_replaces_it():
    assert open_source("usb:0").identity(b"another key") != identity("usb:0")
    named = open_source("simulated", name="left")
    assert (named.identity(KEY), named.default_name, next(named.frames()).source) == ("left", "simulated:0", "left")
