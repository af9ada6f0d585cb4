import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from fruitjet.core.errors import FruitjetError, SourceError
from fruitjet.runtime.outputs.saving import media_saver, plan_outputs
from fruitjet.runtime.sources import open_source
from tests.support.blobs import picture
from tests.support.disks import small_disk
from tests.support.media import read_video, result_for

IMAGE = picture(48, 64)


def film(kind, fps, path=None):
    return SimpleNamespace(name="film", kind=kind, fps=fps, path=path)


def save(source, output, results):
    with media_saver(source, plan_outputs(source, Path(output))) as save_one:
        for result in results:
            save_one(result)


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/in").mkdir(parents=True)
    for name in ("in/a.jpg", "in/A.JPG", "in/a.png", "in/a-2.jpg", "in/in/a.jpg"):
        cv2.imwrite(name, IMAGE)


@pytest.mark.parametrize(
    ("output", "saved", "kind"),
    [
        ("b.PNG", "b.PNG", "PNG"),
        ("b.jfif", "b.jfif", "JPEG"),
        ("b.webp", "b.webp", "WEBP"),
        ("x/y", "x/y/a.jpg", "JPEG"),
    ],
)
def test_a_photo_is_saved_in_the_format_that_its_name_promises(output, saved, kind):
    save(open_source("in/a.jpg"), output, [result_for(IMAGE, source="a.jpg")])
    with Image.open(saved) as photo:
        assert (photo.format, photo.size) == (kind, (64, 48))


def test_no_two_photos_share_a_name_even_on_a_disk_that_ignores_case():
    targets = plan_outputs(open_source("in"), Path("out"))
    assert len({str(path).lower() for path in targets.values()}) == 5
    assert (targets["a.png"], targets["in/a.jpg"]) == (Path("out/a.png"), Path("out/in/a.jpg"))


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("in/a.jpg", "in/a.jpg", "replace an input"),
        ("in/a.jpg", "in", "replace an input"),
        ("in/a.jpg", "new/../in/a.jpg", "replace an input"),
        ("in/a.jpg", "alias", "replace an input"),
        ("in", "in", "replace an input"),
        ("in", ".", "replace an input"),  # in/in/a.jpg would land on in/a.jpg
        ("links", "in", "replace an input"),
        ("in", "in/annotated", "next run"),
        ("in", "alias/annotated", "next run"),
        ("in", "out.jpg", "names a file"),
        ("in/a.jpg", "out.mp4", "Cannot save a photo"),
    ],
)
def test_a_harmful_or_impossible_output_is_refused(source, output, message):
    Path("alias").symlink_to("in")
    Path("links").mkdir()
    Path("links/a.jpg").symlink_to("../in/a.jpg")
    with pytest.raises(FruitjetError, match=message):
        plan_outputs(open_source(source), Path(output))


@pytest.mark.parametrize("name", ["out.mp4", "OUT.MOV", "out.mkv", "100%d \u00e4/out.avi"])
@pytest.mark.parametrize("fps", [30000 / 1001, 200 / 3])
def test_a_video_keeps_every_frame_and_its_rate(name, fps):
    levels = list(range(20, 220, 20))
    save(film("video", fps), name, (result_for(np.full((47, 63, 3), level, np.uint8)) for level in levels))
    pictures, rate = read_video(name)
    assert [each[24, 32, 1] for each in pictures] == pytest.approx(levels, abs=6)
    assert rate == pytest.approx(fps, rel=1e-3)


@pytest.mark.parametrize("true_fps", [5, 60])
def test_a_camera_s_video_plays_at_true_speed_whatever_rate_it_claims(true_fps):
    moments = time.monotonic() + np.arange(2 * true_fps + 1) / true_fps
    save(film("camera", 30), "out", (result_for(IMAGE, captured=moment) for moment in moments))
    pictures, rate = read_video("out/camera.mp4")
    assert len(pictures) / rate == pytest.approx(2, abs=0.04)


@pytest.mark.parametrize(("kind", "kept"), [("video", []), ("camera", ["out-incomplete-1.mp4"])])
def test_a_source_that_fails_leaves_the_old_video_and_what_cannot_be_filmed_again(kind, kept):
    def results():
        yield result_for(IMAGE)
        raise SourceError("gone")

    Path("out.mp4").write_text("old")
    with pytest.raises(SourceError):
        save(film(kind, 30), "out.mp4", results())
    assert Path("out.mp4").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["in", *kept, "out.mp4"]
    assert all(len(read_video(name)[0]) == 1 for name in kept)


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.avi"])
def test_a_full_disk_is_an_error_that_leaves_the_old_video(name, tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        (disk / name).write_text("old")
        (disk / "other").write_bytes(bytes(6_000_000))
        noise = np.random.RandomState(0).randint(0, 256, (20, 240, 320, 3), np.uint8)
        with pytest.raises(FruitjetError, match="space"):
            save(film("video", 30), disk / name, map(result_for, noise))
        assert (disk / name).read_text() == "old"
        assert len(list(disk.iterdir())) == 2
