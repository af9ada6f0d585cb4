import subprocess
import time
from contextlib import closing

import numpy as np
import pytest

from fruitjet.core.errors import SourceError
from fruitjet.runtime.sources import CaptureOptions, capture_parent, open_source
from tests.support.cameras import read_number, wait_for

pytestmark = pytest.mark.usefixtures("gstreamer")


def first_image(text, **options):
    with closing(open_source(text, CaptureOptions(**options)).frames()) as frames:
        return next(frames).image


@pytest.mark.parametrize("ending", ["", " !", " ! videoconvert ! video/x-raw, format=BGR ! appsink drop=1"])
def test_a_pipeline_gives_exact_pixels_at_an_odd_size(ending):
    source = "videotestsrc num-buffers=3 pattern=solid-color foreground-color=0xff102030"
    frames = list(open_source(f"gst:{source} ! video/x-raw,format=RGB,width=33,height=21{ending}").frames())
    assert [(frame.source, frame.number) for frame in frames] == [("gst:videotestsrc", number) for number in range(3)]
    assert np.array_equal(frames[2].image, np.full((21, 33, 3), (0x30, 0x20, 0x10)))


def test_a_slow_reader_misses_no_frame(clip):
    frames = open_source(f"gst:filesrc location={clip} ! decodebin").frames()
    assert [time.sleep(0.01) or read_number(frame.image) for frame in frames] == list(range(30))


def test_a_pipeline_may_change_size_as_it_runs():
    parts = [f"videotestsrc num-buffers=1 ! video/x-raw,width={side},height={side} ! join." for side in (16, 200, 32)]
    frames = open_source(f"gst:{' '.join(parts)} concat name=join").frames()
    assert [frame.image.shape[0] for frame in frames] == [16, 200, 32]


def test_a_feed_plays_a_pipeline_that_is_not_live_at_its_own_rate(watch):
    started = time.monotonic()
    _, seen = watch("gst:videotestsrc ! video/x-raw,width=32,height=32,framerate=10/1")
    wait_for(lambda: len(seen) > 10)
    assert time.monotonic() - started >= 1


def test_capture_time_is_the_sources_and_not_the_end_of_the_pipeline(watch):
    _, seen = watch("gst:videotestsrc is-live=true ! video/x-raw,framerate=2/1 ! identity sleep-time=300000")
    wait_for(lambda: seen)
    assert 0.3 <= time.monotonic() - seen[0].captured < 5


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("nosuchsrc", 'no element "nosuchsrc"'),
        ("videotestsrc timeout=1", "no property"),
        ("videotestsrc ! fakesink", "no sink"),
    ],
)
def test_a_broken_pipeline_is_refused_at_once(pipeline, message):
    with pytest.raises(SourceError, match=message):
        open_source(f"gst:{pipeline}")


@pytest.mark.parametrize("count", [3, -1])
def test_plain_green_frames_are_diagnosed_and_never_given_out(count):
    with pytest.raises(SourceError, match=r"plain green.*csi:0"):
        first_image(
            f"gst:videotestsrc is-live=true num-buffers={count} pattern=solid-color foreground-color=0xff008700"
        )


def test_csi_without_nvidias_plugins_says_what_it_needs(monkeypatch, tmp_path):
    monkeypatch.setenv("GST_PLUGIN_SYSTEM_PATH_1_0", str(tmp_path))
    monkeypatch.setenv("GST_REGISTRY", str(tmp_path / "registry.bin"))
    with pytest.raises(SourceError, match="needs a Jetson with JetPack's GStreamer plugins"):
        open_source("csi:0")


def test_csi_asks_argus_for_the_sensor_size_and_rate(jetson):
    assert first_image("csi:1", size=(320, 180), fps=29.97).shape == (180, 320, 3)
    assert jetson.jobs[-1]["pipeline"].startswith(
        "nvarguscamerasrc sensor-id=1 ! video/x-raw(memory:NVMM),format=NV12,width=320,height=180,framerate=30/1 ! "
        "nvvidconv flip-method=0 ! video/x-raw,format=BGRx ! "
    )


@pytest.mark.parametrize(
    ("turn", "expect"),
    [
        ({"rotate": 180}, lambda image: image[::-1, ::-1]),
        ({"flip": "horizontal"}, np.fliplr),
        ({"flip": "vertical"}, np.flipud),
        ({"flip": "vertical", "rotate": 90}, lambda image: image.transpose(1, 0, 2)),
    ],
)
def test_csi_is_turned_once_whether_by_hardware_or_not(jetson, turn, expect):
    upright = first_image("csi:0", size=(320, 180))
    assert np.abs(first_image("csi:0", size=(320, 180), **turn).astype(int) - expect(upright)).mean() < 3


def test_argus_is_given_time_to_close_its_session(jetson, tmp_path, monkeypatch):
    """Its library hangs up on the daemon as the process exits."""
    hang_up = f"import atexit, time; atexit.register(lambda: time.sleep(1.5) or open('{tmp_path}/closed', 'w'))"
    source = open_source("csi:0", CaptureOptions(size=(64, 48)))
    (tmp_path / "sitecustomize.py").write_text(hang_up)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with closing(source.frames()) as frames:
        next(frames)
    assert (tmp_path / "closed").exists()


def test_the_library_that_cannot_load_late_is_loaded_first_beside_the_users_own(program, tmp_path, monkeypatch):
    for name in ("ours", "users"):
        source = f'#include <fcntl.h>\nstatic int mark = creat("{tmp_path}/{name}", 0600);'
        compiler = [program("g++"), "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / f"{name}.so"]
        subprocess.run(compiler, input=source.encode(), check=True)
    monkeypatch.setattr(capture_parent, "_LOADED_FIRST", tmp_path / "ours.so")
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "users.so"))
    open_source("gst:videotestsrc")
    assert (tmp_path / "ours").exists()
    assert (tmp_path / "users").exists()


def test_an_element_may_print_as_argus_does(capfd):
    assert (
        len(list(open_source("gst:videotestsrc num-buffers=2 ! video/x-raw,width=96 ! identity dump=1").frames())) == 2
    )
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize(
    ("printed", "remedy"),
    [("Failed to create CaptureSession", "restart nvargus-daemon"), ("No cameras available", "jetson-io.py")],
)
def test_what_argus_prints_before_it_gives_up_becomes_a_remedy(jetson, tmp_path, monkeypatch, printed, remedy):
    (tmp_path / "sitecustomize.py").write_text(f"import os; os.write(2, b'execute:751 {printed}')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    jetson.stand_ins[r"nvarguscamerasrc sensor-id=\d+"] = "videotestsrc is-live=true num-buffers=0"
    with pytest.raises(SourceError, match=remedy):
        first_image("csi:0")
