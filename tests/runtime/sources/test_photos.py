import os

import cv2
import numpy as np
import pytest
from PIL import Image

from fruitjet.core.errors import SourceError
from fruitjet.runtime.sources import CaptureOptions, open_source, photos
from tests.support.cameras import numbered_picture, read_number, wait_for


def save(path, number):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(cv2.imencode(".png", numbered_picture(number, 64, 32))[1].tobytes())
    return path


@pytest.mark.parametrize("name", ["a.png", "A.JPG", "no suffix", "fraise à 10:30 %d.png"])
def test_a_photo_is_one_frame_whatever_its_name(tmp_path, name):
    source = open_source(str(save(tmp_path / name, 7)))
    (frame,) = source.frames()
    assert (source.kind, source.frame_count, frame.source, frame.number) == ("photo", 1, name, 0)
    assert np.array_equal(frame.image, numbered_picture(7, 64, 32))


@pytest.mark.parametrize("flip", [None, "horizontal", "vertical"])
@pytest.mark.parametrize("rotate", [0, 90, 180, 270])
def test_pictures_are_flipped_and_then_turned_clockwise(tmp_path, flip, rotate):
    path = save(tmp_path / "a.png", 7)
    expected = Image.open(path)
    if flip:
        expected = expected.transpose(Image.FLIP_LEFT_RIGHT if flip == "horizontal" else Image.FLIP_TOP_BOTTOM)
    (frame,) = open_source(str(path), CaptureOptions(flip=flip, rotate=rotate)).frames()
    assert np.array_equal(frame.image[:, :, ::-1], expected.rotate(-rotate, expand=True))


@pytest.mark.parametrize("option", [{"size": (0, 9)}, {"fps": np.nan}, {"format": "x"}, {"flip": "x"}, {"rotate": 45}])
def test_impossible_options_are_refused(option):
    with pytest.raises(SourceError, match="must be"):
        CaptureOptions(**option)


def test_a_folder_gives_its_good_photos_and_then_names_the_bad(tmp_path):
    for number, name in enumerate(["a.png", "b.png", "c.png", "sub/a.png", ".hidden.png"]):
        save(tmp_path / name, number)
    os.truncate(tmp_path / "b.png", 60)
    (tmp_path / "d.jpg").write_text("text")
    seen = []
    with pytest.raises(SourceError, match=r"(?s)2 of the 5 photos.*b\.png.*d\.jpg"):
        seen.extend((frame.source, read_number(frame.image)) for frame in open_source(str(tmp_path)).frames())
    assert seen == [("a.png", 0), ("c.png", 2), ("sub/a.png", 3)]


def test_every_file_of_a_folder_is_read_or_named(tmp_path, caplog):
    photos = ["a.avif", "b.HEIF", "c.gif", "d.jpe", "e.mpo"]
    for name in [*photos, "f.DNG", "g.dng", "h.jxl", "a.txt", "a.xmp"]:
        save(tmp_path / name, 0)
    assert [frame.source for frame in open_source(str(tmp_path)).frames()] == photos
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "Skipped f.DNG and 1 more like it",
        "Skipped h.jxl",
    ]


def test_a_photo_is_decoded_only_when_it_is_asked_for(tmp_path):
    save(tmp_path / "a.png", 1), save(tmp_path / "b.png", 2)
    frames = open_source(str(tmp_path)).frames()
    assert read_number(next(frames).image) == 1
    save(tmp_path / "b.png", 3)
    assert read_number(next(frames).image) == 3


def test_a_feed_repeats_a_photo(tmp_path, watch):
    feed, seen = watch(save(tmp_path / "a.png", 7))
    wait_for(lambda: len(seen) >= 3)
    assert [read_number(frame.image) for frame in seen[:3]] == [7, 7, 7]
    assert seen[0].captured < seen[1].captured < seen[2].captured
    assert feed.status().problem is None


def test_a_feed_shows_a_folder_in_turn_and_warns_once_of_a_bad_photo(tmp_path, watch, monkeypatch, caplog):
    monkeypatch.setattr(photos, "_FOLDER_FPS", 50)
    for name in ("a.png", "b.png", "c.png"):
        save(tmp_path / name, 0)
    os.truncate(tmp_path / "b.png", 60)
    feed, seen = watch(tmp_path)
    wait_for(lambda: len(seen) >= 6)
    assert [frame.source for frame in seen[:6]] == ["a.png", "c.png"] * 3
    assert caplog.text.count("b.png") == 1
    for path in tmp_path.iterdir():
        path.unlink()
    wait_for(lambda: "3 of the 3 photos" in str(feed.status().problem))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "No such file"),
        ("missing.mp4", "'missing.mp4': No such file"),
        ("usb:first", "usb:0"),
        ("ftp://127.0.0.1/a.mp4", "rtsp:// or http://"),
        ("rtsp://", "no valid host"),
        ("http://127.0.0.1:99999/", "no valid host"),
        ("gst:", "needs a pipeline"),
        ("empty", "holds no photos"),
        ("pipe", "not an ordinary file"),
        ("notes.jpg", "not a JPEG"),
        ("notes.txt", "not a photo or a video"),
        ("notes.mp4", "not a photo or a video"),
        ("nothing.mp4", "not a photo or a video"),
    ],
)
def test_what_can_never_work_is_refused_quietly_at_once(tmp_path, monkeypatch, capfd, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "nothing.mp4").touch()
    os.mkfifo("pipe")
    for suffix in ("jpg", "txt", "mp4"):
        (tmp_path / f"notes.{suffix}").write_text("Row 4 is ripe.\n" * 500)
    with pytest.raises(SourceError, match=message):
        open_source(text)
    assert tuple(capfd.readouterr()) == ("", "")
