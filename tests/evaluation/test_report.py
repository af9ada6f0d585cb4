import os
from xml.etree import ElementTree

import numpy as np
import pytest

from fruitjet.evaluation.accuracy import evaluate
from fruitjet.evaluation.datasets import load_dataset
from fruitjet.evaluation.report import render_report
from fruitjet.evaluation.report.accuracy import accuracy_charts
from fruitjet.evaluation.report.confusion import summarise
from fruitjet.runtime import Detector
from tests.evaluation.pages import LONG_NAME, MARKUP, opened, overflowing, printed
from tests.evaluation.saving import BOX, ROW, photo, save
from tests.support.blobs import write_blob_model


def measure(folder, names, files):
    save(folder, {"classes.txt": "\n".join(names), **files})
    with Detector(write_blob_model(folder / "model.onnx", names[:3])) as detector:
        return evaluate(detector, load_dataset(folder))


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    """One photo is right. The other has a hit, and a green box that is labelled as the first class."""
    files = {
        "row1/good.png": photo(green=BOX),
        "row1/good.txt": f"1 {ROW}",
        f"row2/{MARKUP}.png": photo(red=BOX, green=[120, 60, 180, 90]),
        f"row2/{MARKUP}.txt": f"0 {ROW}\n0 0.75 0.75 0.3 0.3",
        "row2/<img src=y>.txt": "",  # it has no photo, so a note names it
    }
    accuracy = measure(tmp_path_factory.mktemp("data"), (MARKUP, f"1{LONG_NAME}", "blue"), files)
    return render_report(accuracy, MARKUP, MARKUP)


def test_users_text_stays_text(html):
    assert "<img" not in html
    assert "&lt;img src=x&gt;$&amp;" in html


def test_the_page_on_a_phone_and_on_paper(html, program, tmp_path):
    with opened(html, program, tmp_path) as page:
        assert page.locator(".figures dd").all_inner_texts()[2:] == ["0.750"] * 3
        assert page.locator("#confusion g").all_text_contents() == ["1", "1", "", "", "1", "", "", "", ""]
        assert page.locator("#precision-recall polyline").count() == 3
        assert page.locator("figcaption").all_inner_texts() == [
            f"row2/{MARKUP}.png\nhits 1 \u00b7 misses 1 \u00b7 false alarms 1 (wrong class 1)"
        ]
        assert page.get_by_text("1 of 2 photos have mistakes.").is_visible()
        assert overflowing(page) == []

        hit, miss, false_alarm = (page.locator(f"g.{kind} rect") for kind in ("hit", "miss", "false-alarm"))
        assert len({box.evaluate("box => getComputedStyle(box).stroke") for box in (hit, miss, false_alarm)}) == 3
        picture, box = page.locator("image").bounding_box(), miss.bounding_box()
        left, top = ((box[axis] - picture[axis]) / picture[side] for axis, side in (("x", "width"), ("y", "height")))
        assert (left, top) == pytest.approx((0.6, 0.6), abs=0.01)

        miss.hover(force=True)  # it and the false alarm hide each other
        named = sorted(page.locator("figure tspan:visible").all_text_contents())
        assert named == [f"missed: {MARKUP}", f"wrong class: 1{LONG_NAME} 0.70"]
        page.uncheck("#miss")
        assert (hit.is_visible(), miss.is_visible()) == (True, False)

        with page.expect_download() as download:
            page.get_by_role("link", name="LaTeX").click()
        assert r"all & 3 & " in download.value.path().read_text()
        sheet = next(sheet for sheet in printed(page, program) if "Classes AP by size" in sheet)
        assert "Class Labels mAP50 mAP50-95 Precision Recall F1 all 3 0.752" in sheet


def test_a_file_name_that_is_not_utf_8_is_shown(tmp_path):
    name = os.fsdecode(b"m\xfbre")
    accuracy = measure(tmp_path, ("red", "b", "c"), {f"{name}.png": photo(), f"{name}.txt": f"0 {ROW}"})
    assert rb"<b>m\xfbre.png</b>" in render_report(accuracy, name, "").encode()


def test_a_wrong_class_among_the_rare_ones_is_not_counted_as_right():
    matrix = np.diag([100] * 10 + [3, 2, 0])
    matrix[10, 11], matrix[0, 10], matrix[11, 12], matrix[12, 11] = 4, 7, 1, 6
    rows, columns, counts = summarise(matrix, "abcdefghijkl")
    assert (rows[10:], columns[10:]) == (
        ["2 other classes", "nothing"],
        ["other, right class", "other, wrong class", "nothing"],
    )
    assert counts[[0, 10, 11], 10:].tolist() == [[0, 7, 0], [5, 4, 1], [0, 6, 0]]


def test_the_precision_recall_chart_draws_every_class_and_says_which_it_names(tmp_path):
    names = ("red", *(f"kind {number}" for number in range(1, 14)))
    rows = "\n".join(f"{number} {ROW}" for number in range(14))
    svg = accuracy_charts(measure(tmp_path, names, {"a.png": photo(red=BOX), "a.txt": rows}))["precision-recall"]
    assert svg.count("<polyline") == 15
    assert "the other 8, which have fewer labels" in ElementTree.fromstring(svg).itertext()
