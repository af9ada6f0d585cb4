import json

import pytest

from tests.evaluation.saving import BOX, ROW, coco, photo, save
from tests.support.commands import fruitjet


@pytest.fixture
def data(tmp_path):
    """The red box is found, and the green one is not there."""
    files = {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [Green, Red]",
        "valid/images/a.jpg": photo(red=BOX),
        "valid/labels/a.txt": f"1 {ROW}\n0 0.8 0.8 0.1 0.1",
    }
    return save(tmp_path / "data", files)


def test_the_table_json_and_report_agree(blob_model, data, tmp_path):
    done = fruitjet("eval", blob_model, data, "--json", tmp_path / "a.json", "--report", tmp_path / "a.html")
    result = json.loads((tmp_path / "a.json").read_text())
    figures = ("map50", "map50_95", "precision", "recall", "f1")
    assert result["per_class"] == {
        "red": {**dict.fromkeys(figures, 1), "labels": 1},
        "green": {**dict.fromkeys(figures, 0), "labels": 1},
    }
    assert [result[name] for name in figures] == [0.5] * 5
    assert [result[name] for name in ("confidence", "photos", "split", "shape", "size")] == [0.45, 1, "val", None, 320]
    assert ["all", "2", *["0.500"] * 5] in [line.split() for line in done.stdout.splitlines()]
    assert "with a long side of 320" in done.stdout
    assert "flatter" not in done.stdout
    assert "not scored: blue" in done.stderr
    assert (tmp_path / "a.html").read_text(encoding="utf-8").count("<dd>0.500</dd>") == 5


def test_json_alone_goes_to_standard_output_and_states_the_engine(blob_model, data):
    result = json.loads(
        fruitjet("eval", blob_model, data, "--json", "-", "--backend", "cpu", "--shape", "128x256").stdout
    )
    assert [result[name] for name in ("backend", "engine_precision", "shape", "size")] == [
        "cpu",
        "fp32",
        [128, 256],
        256,
    ]


def test_a_missing_split_is_explained(blob_model, data):
    assert (
        "no test split. Choose from: train, val"
        in fruitjet("eval", blob_model, data, "--split", "test", expect=1).stderr
    )


def test_a_photo_cut_short_gives_no_score_and_keeps_the_old_result(blob_model, data):
    save(data, {"valid/images/b.jpg": photo()[:-60], "old.json": "{}"})
    done = fruitjet("eval", blob_model, data, "--json", data / "old.json", expect=1)
    assert "b.jpg is damaged" in done.stderr
    assert (done.stdout, (data / "old.json").read_text()) == ("", "{}")


def test_the_labels_are_never_overwritten(blob_model, tmp_path):
    save(tmp_path, {"a.png": photo(), "labels.json": coco(name="red")})
    done = fruitjet("eval", blob_model, tmp_path, "--json", tmp_path / "labels.json", expect=1)
    assert "would replace the input" in done.stderr
    assert (tmp_path / "labels.json").read_text() == coco(name="red")


def test_one_output_cannot_replace_the_other(blob_model, data):
    assert (
        "both write"
        in fruitjet("eval", blob_model, data, "--json", data / "x", "--report", data / "x", expect=2).stderr
    )


def test_labelimg_data_is_scored_as_its_author_saved_it(shared, coco_model):
    result = json.loads(
        fruitjet("eval", coco_model, shared / "data" / "labelimg-fruit", "--json", "-", "--size", 320).stdout
    )
    assert {name: scores["labels"] for name, scores in result["per_class"].items()} == {
        "apple": 36,
        "banana": 40,
        "orange": 44,
    }
    assert min(scores["map50"] for scores in result["per_class"].values()) > 0.4  # a wrong match of names gives 0


def test_data_with_no_splits_may_hold_training_photos(blob_model, tmp_path):
    whole = save(tmp_path / "whole", {"classes.txt": "red", "a.jpg": photo(red=BOX), "a.txt": f"0 {ROW}"})
    assert "trained on flatter" in fruitjet("eval", blob_model, whole).stdout
