import json
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from fruitjet.core.errors import SourceError
from fruitjet.runtime.sources import CaptureOptions, capture_parent, open_source
from tests.support.cameras import COLORIMETRIES, gstreamer_nv12, nv12_parser, padded_nv12, read_number, wait_for

pytestmark = pytest.mark.usefixtures("gstreamer")


def first_frame(text, **options):
    with closing(open_source(text, CaptureOptions(**options)).frames()) as frames:
        return next(frames)


def first_image(text, **options):
    return first_frame(text, **options).image


@pytest.mark.parametrize("ending", ["", " !", " ! videoconvert ! video/x-raw, format=BGR ! appsink drop=1"])
def test_a_pipeline_gives_exact_pixels_at_an_odd_size(ending):
    source = "videotestsrc num-buffers=3 pattern=solid-color foreground-color=0xff102030"
    frames = list(open_source(f"gst:{source} ! video/x-raw,format=RGB,width=33,height=21{ending}").frames())
    assert [(frame.source, frame.number) for frame in frames] == [("gst:videotestsrc", number) for number in range(3)]
    assert np.array_equal(frames[2].image, np.full((21, 33, 3), (0x30, 0x20, 0x10)))


@pytest.mark.parametrize(("size", "colorimetry"), list(zip([(96, 128), (95, 131)] * 2, COLORIMETRIES)))
def test_nv12_arrives_unconverted_with_its_padded_rows_matrix_and_range(tmp_path, program, size, colorimetry):
    program("gst-launch-1.0")
    (tmp_path / "raw").write_bytes(padded_nv12(*size)[0] * 2)
    frames = list(open_source(f"gst:filesrc location={tmp_path}/raw ! {nv12_parser(*size, colorimetry)}").frames())
    sent, converted = gstreamer_nv12(*size, colorimetry)
    for frame in frames:
        assert frame.pixels.colorimetry == sent.colorimetry
        assert all(map(np.array_equal, frame.pixels.planes, sent.planes))
        assert np.abs(frame.image - converted).mean() < 2.5
    assert len(frames) == 2


@pytest.mark.parametrize(("element", "expected"), [("identity", "bt709"), ("identity name=nvvidconv", "bt601")])
def test_hd_with_no_stated_matrix_is_bt709_unless_nvvidconv_made_it(tmp_path, element, expected):
    (tmp_path / "raw").write_bytes(b"\x80" * (1280 * 720 * 3 // 2))
    caps = "video/x-raw,format=NV12,width=1280,height=720,framerate=1/1"
    raw = f"filesrc location={tmp_path}/raw blocksize=2000000 ! {caps}"
    assert first_frame(f"gst:{raw} ! {element}").pixels.colorimetry == COLORIMETRIES[expected]


def test_frames_that_are_kept_are_never_overwritten_and_others_are_not_copied(clip):
    source = open_source(f"gst:filesrc location={clip} ! decodebin")
    assert [read_number(frame.image) for frame in list(source.frames())] == list(range(30))
    addresses = [frame.pixels.planes[0].ctypes.data for frame in source.frames()]
    assert len(set(addresses[1:])) <= 4


def test_a_camera_may_be_closed_while_another_thread_waits_for_its_frame():
    frames = open_source("gst:videotestsrc is-live=true ! video/x-raw,width=32,height=32,framerate=1/60").frames()
    next(frames)
    reader = threading.Thread(target=list, args=(frames,))
    reader.start()
    wait_for(lambda: frames._generator.gi_running)
    frames.close()
    reader.join(30)
    assert not reader.is_alive()


READ_FLAG = """
import ctypes, json, sys
from capture_gstreamer import Pipeline
pipeline, value = Pipeline(json.loads(sys.argv[1])), ctypes.c_int()
for sample in filter(None, pipeline.play()):
    decoder = pipeline._element("avdec_h264-0")
    pipeline.gst("g_object_get", decoder, b"discard-corrupted-frames", ctypes.byref(value), None)
print(value.value)
"""


def test_the_decoder_that_decodebin_adds_is_given_the_flags_that_it_has(clip):
    pipeline = f"filesrc location={clip} ! decodebin ! appsink name=fruitjet sync=false"
    job = {
        "pipeline": pipeline,
        "decoder": "avdec_h264",
        "decoder_flags": ["enable-max-performance", "discard-corrupted-frames"],
    }
    folder = Path(capture_parent.__file__).parent
    assert subprocess.check_output([sys.executable, "-c", READ_FLAG, json.dumps(job)], cwd=folder) == b"1\n"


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
        "nvvidconv flip-method=0 name=fruitjet_scaler interpolation-method=1 ! "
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


@pytest.mark.parametrize(
    ("options", "scaled", "own"),
    [
        ({"needed_side": 240}, (180, 320), (180, 320)),
        ({"needed_side": 160}, (90, 160), (180, 320)),
        ({"needed_side": 160, "rotate": 90}, (160, 90), (320, 180)),
    ],
)
def test_csi_is_scaled_only_if_it_is_much_larger_than_is_needed(jetson, options, scaled, own):
    frame = first_frame("csi:0", size=(320, 180), **options)
    assert (frame.pixels.format, frame.pixels.shape, frame.shape) == ("NV12", scaled, own)


@pytest.mark.parametrize(
    ("size", "needed_side", "scaled"), [((212, 120), None, (120, 216)), ((216, 384), 192, (192, 112))]
)
def test_nvvidconv_is_asked_only_for_widths_whose_chroma_it_writes_correctly(jetson, size, needed_side, scaled):
    frame = first_frame("csi:0", size=size, needed_side=needed_side)
    assert (frame.pixels.shape, frame.shape, frame.image.shape[:2]) == (scaled, size[::-1], size[::-1])


def test_nvvidconv_is_never_asked_to_change_size_as_it_runs(jetson):
    parts = [f"videotestsrc num-buffers=5 ! video/x-raw,width={side},height={side} ! join." for side in (16, 64)]
    jetson.stand_ins = {r"^.*flip-method=0": f"{' '.join(parts)} concat name=join ! nvvidconv", **jetson.stand_ins}
    shapes = set()
    with pytest.raises(SourceError, match="changed size"):
        shapes.update(frame.pixels.shape for frame in open_source("csi:0").frames())
    assert shapes == {(16, 16)}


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
