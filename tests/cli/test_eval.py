import json

import pytest

from tests.evaluation.saving import BOX, ROW, coco, photo, save, voc, voc_object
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
    pages = ("--report", tmp_path / "a.html", "--table", tmp_path / "a.csv", "--charts", tmp_path / "svg")
    done = fruitjet("eval", blob_model, data, "--json", tmp_path / "a.json", *pages)
    result = json.loads((tmp_path / "a.json").read_text())
    figures = ("map50", "map50_95", "precision", "recall", "f1")
    red, green = (result["per_class"][name] for name in ("red", "green"))
    assert [[scores[name] for name in figures] for scores in (red, green)] == [[1] * 5, [0] * 5]
    details = ("ap_small", "ap_medium", "ap_large", "count_mae", "count_bias")
    assert [[scores[name] for name in details] for scores in (result, red, green)] == [
        [0, 1, None, 1, -1],
        [None, 1, None, 0, 0],
        [0, None, None, 1, -1],
    ]
    assert (result["photos_with_mistakes"], *map(result["per_photo"][0].get, ("photo", "misses"))) == (1, "a.jpg", 1)
    assert (tmp_path / "a.csv").read_text().split("\n")[1] == "all,2" + ",0.500" * 5 + ",0.000,1.000,-,1.00,1.00,-1.00"
    assert sorted(path.name for path in (tmp_path / "svg").iterdir()) == ["confusion.svg", "precision-recall.svg"]
    assert "The best 100 detections" in done.stdout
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


@pytest.mark.parametrize(("name", "what"), [("val.json", "the input"), ("train.json", "a label file")])
def test_the_labels_of_no_split_are_overwritten(blob_model, tmp_path, name, what):
    save(tmp_path, {"a.png": photo(), "val.json": coco(name="red"), "train.json": coco(name="red")})
    done = fruitjet("eval", blob_model, tmp_path, "--json", tmp_path / name, expect=1)
    assert f"would replace {what}" in done.stderr
    assert (tmp_path / name).read_text() == coco(name="red")


@pytest.mark.parametrize(
    ("option", "name", "reason"),
    [("--json", "row.csv", "End its name in .json"), ("--report", "data.yaml/r.html", "Cannot write")],
)
def test_an_output_that_cannot_be_written_is_refused_before_the_run(blob_model, data, option, name, reason):
    errors = fruitjet("eval", blob_model, data, option, data / name, expect=1).stderr
    assert reason in errors
    assert "Reading labels" not in errors


def test_small_objects_are_tiled_by_default(blob_model, tmp_path):
    save(
        tmp_path,
        {
            "a.png": photo(1000, 2000, red=(601, 301, 613, 313)),
            "a.xml": voc(voc_object("red", (601, 301, 613, 313)), height=1000, width=2000),
        },
    )
    tiled, whole = (fruitjet("eval", blob_model, tmp_path, "--json", "-", *tile) for tile in ((), ("--tile", 0)))
    assert [json.loads(tiled.stdout)[name] for name in ("tile", "map50_95")] == [320, 1]
    assert "cut into tiles of 320 pixels" in tiled.stderr
    assert json.loads(whole.stdout)["map50_95"] < 0.8
    assert "Try --tile 320" in whole.stderr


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
