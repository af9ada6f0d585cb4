import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from fruitjet.core.errors import FruitjetError
from fruitjet.core.files import state_dir
from fruitjet.core.images import read_image
from fruitjet.evaluation.datasets import load_dataset
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.outputs.group import open_outputs
from fruitjet.runtime.outputs.options import OutputOptions
from fruitjet.runtime.sources import open_source
from tests.support.blobs import picture
from tests.support.commands import fruitjet
from tests.support.media import noise, result_for

BOX = [40, 60, 120, 160]
NAMES = ("ripe", "unripe")


def scene(number):
    return cv2.resize(noise(number, 9, 12), (320, 240), interpolation=cv2.INTER_CUBIC)


def seen(second, score=0.9, class_id=1, image=None, boxes=(BOX,), names=NAMES):
    image = scene(second) if image is None else image
    result = result_for(image, boxes, names, [5] * len(boxes), source="left", number=second, captured=second)
    result.detections.scores[:], result.detections.class_ids[:] = score, class_id
    return result


def opened(**options):
    sources = [open_source("simulated")]
    return open_outputs(OutputOptions(**options), sources, "cart", FieldLog(None, "cart", sources), is_service=False)


def collect(folder, results, every=0, cap=None):
    """The frame numbers that the folder then holds."""
    with opened(collect=folder, collect_every=every, collect_cap=cap) as outputs:
        for result in results:
            outputs.members[0]._jobs.join()
            outputs.add(0, replace(result, detections=result.detections[:0]), result)  # with every class hidden
    return sorted(int(path.stem.rpartition("-")[2]) for path in folder.glob("images/*"))


def test_frames_are_saved_where_the_model_is_unsure_or_changes_its_mind(tmp_path):
    results = [seen(0), seen(1, 0.3), seen(2), seen(3, class_id=0), seen(4, class_id=0), seen(5, boxes=()), seen(6)]
    results += [seen(7), seen(8, boxes=[BOX, np.add(BOX, 1)])]
    assert collect(tmp_path, results) == [1, 3, 6, 8]


def test_the_rate_is_limited(tmp_path):
    assert collect(tmp_path, [seen(second, 0.3) for second in range(25)], every=10) == [0, 10, 20]


def test_near_duplicates_are_left_out_even_after_a_restart(tmp_path):
    still = scene(0)
    alike = [np.roll(still, 1, axis=1), (still * 0.8).astype(np.uint8), cv2.add(still, noise(1) // 16)]
    with_fruit = cv2.circle(still.copy(), (160, 120), 30, (255, 255, 255), -1)
    assert collect(tmp_path, [seen(0, 0.3, image=still), seen(1, 0.3, image=alike[0]), seen(2, 0.3)]) == [0, 2]
    later = [seen(second, 0.3, image=image) for second, image in enumerate([*alike, with_fruit], 3)]
    assert collect(tmp_path, later) == [0, 2, 6]


def test_at_the_cap_it_stops_and_deletes_nothing(tmp_path, caplog):
    kept = collect(tmp_path, [seen(second, 0.3) for second in range(10)], cap=1e-4)
    assert kept == list(range(len(kept)))
    assert 60_000 < sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 100_000
    assert caplog.text.count("--collect-cap") == 1
    shutil.rmtree(str(tmp_path / "images"))
    assert collect(tmp_path, [seen(20, 0.3)], cap=1e-4) == [20]


def test_the_data_set_has_clean_frames_and_right_labels_through_a_change_of_model(tmp_path):
    collect(tmp_path, [seen(0, 0.3), seen(1, 0.3, 0, names=("Unripe",)), seen(2, 0.3, names=("ripe", "\u8349\u8393"))])
    dataset = load_dataset(tmp_path, "train")
    assert dataset.names == (*NAMES, "\u8349\u8393")
    assert [sample.labels.class_ids.tolist() for sample in dataset.samples] == [[1], [1], [2]]
    assert dataset.samples[0].labels.boxes[0].tolist() == pytest.approx(BOX, abs=0.01)
    assert cv2.PSNR(read_image(dataset.samples[0].image), scene(0)) > 38
    assert "Model-labelled" in (tmp_path / "data.yaml").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["data.yaml", "images/a.jpg", "labels/a.txt"])
def test_somebody_else_s_data_set_is_refused(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("names: [ripe]")
    with pytest.raises(FruitjetError, match="Choose another folder"):
        opened(collect=tmp_path)


def test_a_frame_can_be_saved_on_request_with_no_option():
    result = seen(0)
    first, again = (opened().save_frame(result) for _ in range(2))
    assert first.parent == state_dir() / "collected" / "images"
    assert cv2.PSNR(read_image(again), scene(0)) > 38


def test_detect_labels_every_photo_and_keeps_corrections(blob_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/row").mkdir(parents=True)
    for name, box in {"a.bmp": BOX, "a.png": (0, 0, 160, 96), "row/b.1.png": BOX}.items():
        cv2.imwrite(f"photos/{name}", picture(192, 320, red=box))
    fruitjet("detect", blob_model, "photos", "--collect", "set")
    assert Path("set/labels/a-2.txt").read_text() == "0 0.250000 0.250000 0.500000 0.500000\n"
    Path("set/labels/a.txt").write_text("")
    fruitjet("detect", blob_model, "photos", "--collect", "set")
    samples = load_dataset(Path("set"), "train").samples
    assert {sample.image.name: len(sample.labels.boxes) for sample in samples} == {
        "a.jpg": 0,
        "a-2.jpg": 1,
        "b.1.jpg": 1,
    }
