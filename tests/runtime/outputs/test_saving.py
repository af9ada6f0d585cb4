import time
from pathlib import Path

import cv2
import pytest
from PIL import Image

from fruitjet.core.errors import FruitjetError
from fruitjet.core.images import read_image
from fruitjet.runtime.outputs.options import OutputOptions
from fruitjet.runtime.outputs.saving import plan_annotated
from fruitjet.runtime.sources import Source, open_source
from fruitjet.workflows.detection_outputs import DetectionOutputs
from tests.support.blobs import picture
from tests.support.disks import small_disk
from tests.support.media import flat, noise, read_video, result_for, timed_pictures

IMAGE = picture(48, 64)


class Film(Source):
    name = "film"
    frames = live = None

    def __init__(self, kind, fps=30):
        self.kind, self.fps = kind, fps


def save(source, output, results, json_path=None, is_whole=True):
    outputs = DetectionOutputs(source, OutputOptions(), json_path and Path(json_path), None, output and Path(output))
    with outputs:
        for result in results:
            outputs.group.add(0, result)
            for member in outputs.group.members:  # faster than a camera, but no faster than they write
                member._jobs.join()
    outputs.settle(is_whole)
    outputs.require_no_loss()


def names():
    return sorted(path.name for path in Path().iterdir() if path.is_file())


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
        ("b.bmp", "b.bmp", "BMP"),
        ("b.tif", "b.tif", "TIFF"),
        ("x/y", "x/y/a.jpg", "JPEG"),
    ],
)
def test_a_photo_is_saved_in_the_format_that_its_name_promises_and_may_be_saved_again(output, saved, kind):
    for image in (flat(0), IMAGE):
        save(open_source("in/a.jpg"), output, [result_for(image, source="a.jpg")])
    assert cv2.PSNR(read_image(Path(saved)), IMAGE) > 30
    with Image.open(saved) as photo:
        assert (photo.format, photo.size) == (kind, (64, 48))
        photo.verify()


def test_no_two_photos_share_a_name_even_on_a_disk_that_ignores_case():
    Path("in/a.heic").touch()
    targets = plan_annotated(open_source("in"), Path("out"))
    assert len({str(path).lower() for path in targets.values()}) == 6
    assert targets["a.heic"].suffix == ".jpg"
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
        ("in/in", "in", "may be an original"),
        ("in/a.png", "in/a-2.jpg", "may be an original"),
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
        plan_annotated(open_source(source), Path(output))


@pytest.mark.parametrize(
    ("name", "fps"), [("out.mp4", 30000 / 1001), ("OUT.MOV", 200 / 3), ("out.mkv", 25), ("100%d \u00e4/out.avi", 12.5)]
)
def test_a_video_keeps_every_frame_and_its_rate_and_may_be_made_again(name, fps):
    levels = list(range(20, 220, 20))
    save(Film("video"), name, [result_for(IMAGE)])
    save(Film("video", fps), name, (result_for(flat(level, 47, 63)) for level in levels))
    pictures, rate = read_video(name)
    assert [each[24, 32, 1] for each in pictures] == pytest.approx(levels, abs=6)
    assert rate == pytest.approx(fps, rel=1e-3)


@pytest.mark.parametrize("true_fps", [5, 60])
def test_a_camera_s_video_plays_at_true_speed_whatever_rate_it_claims(true_fps):
    moments = [time.monotonic() + number / true_fps for number in range(2 * true_fps + 1)]
    save(Film("camera"), "out", (result_for(IMAGE, captured=moment) for moment in moments))
    assert timed_pictures("out/camera.mp4")[-1][0] == pytest.approx(2, abs=0.04)


def test_nothing_replaces_a_camera_s_run():
    for level in (50, 150):
        crowded = result_for(flat(level), [[1, 1, 2, 2]] * 300, track_ids=range(300))
        save(Film("camera"), "walk.mp4", [crowded], "walk.json")
    assert names() == ["walk-2.json", "walk-2.mp4", "walk.json", "walk.mp4"]
    assert read_video("walk.mp4")[0][0][40, 60, 1] == pytest.approx(50, abs=6)
    with pytest.raises(FruitjetError, match="may be an original"):
        save(Film("video"), "walk.mp4", [])
    with pytest.raises(FruitjetError, match="a camera's results"):
        save(Film("video"), None, [], "walk.json")


def test_results_replace_earlier_results_but_not_labels():
    for number in (1, 2):
        save(Film("video"), None, [result_for(IMAGE, number=number, offset=0)], "out.json")
    assert '"frame": 2' in Path("out.json").read_text()
    Path("labels.json").write_text('\ufeff {"images": []}', encoding="utf-8")
    with pytest.raises(FruitjetError, match="did not write"):
        save(Film("video"), None, [], "labels.json")


def test_an_unfinished_run_on_a_file_is_kept_beside_the_earlier_one():
    def interrupted():
        yield result_for(IMAGE)
        raise KeyboardInterrupt

    Path("out.mp4").write_text("old")
    save(Film("video"), "out.mp4", [result_for(IMAGE)], "out.json", is_whole=False)
    with pytest.raises(KeyboardInterrupt):
        save(Film("video"), "out.mp4", interrupted())
    assert Path("out.mp4").read_text() == "old"
    assert names() == ["out-incomplete-1.mp4", "out-incomplete-2.mp4", "out.json", "out.mp4"]
    assert [len(read_video(name)[0]) for name in names()[:2]] == [1, 1]


@pytest.mark.parametrize(("kind", "kept"), [("camera", "out-2.mp4"), ("video", "out-incomplete-1.mp4")])
def test_a_full_disk_costs_neither_the_video_so_far_nor_the_other_outputs(kind, kept, tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        (disk / "out.mp4").write_text("old")
        (disk / "other").write_bytes(bytes(6_200_000))
        results = (result_for(noise(number, 48, 64), captured=number / 10) for number in range(100))
        with pytest.raises(FruitjetError, match=f"{kept} is incomplete.*space"):
            save(Film(kind, 10), disk / "out.mp4", results, "out.json")
        assert (disk / "out.mp4").read_text() == "old"
        assert 5 <= len(read_video(disk / kept)[0]) < 100
    (json_path,) = names()
    assert len(Path(json_path).read_text().splitlines()) == 100
