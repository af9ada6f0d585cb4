"""LabelMe, X-AnyLabeling, Supervisely, CVAT and CSV labels, in the form that those tools write."""

import json

import pytest

from fruitjet.core.errors import DataError
from fruitjet.evaluation.datasets import UnlabelledError, load_dataset, splits
from tests.evaluation.saving import BOX, HEIGHT, PHOTO, WIDTH, contents, save, voc, voc_object

TRIANGLE = [[20, 50], [60.5, 10], [100, 30]]  # BOX is the box around it
CSV_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax"
CSV_ROW = "a.png,200,100,ripe,20,10,100,50"
CVAT_BOX = (
    '<box label="ripe" source="manual" occluded="0" xtl="20.00" ytl="10.00" xbr="100.00" ybr="50.00" z_order="0">'
)
CVAT_BOX += '<attribute name="variety">Polka</attribute></box>'


def labelme(*shapes):
    size = {"imagePath": "..\\stale.jpg", "imageData": None, "imageHeight": HEIGHT, "imageWidth": WIDTH}
    return json.dumps({"version": "5.4.1", "flags": {}, "shapes": shapes, **size}, indent=2)


def shape(kind, points, **more):
    return {"label": "ripe", "points": points, "group_id": None, "shape_type": kind, "flags": {}, **more}


def supervisely(kind, points):
    figure = {"id": 1, "geometryType": kind, "classTitle": "ripe", "points": {"exterior": points, "interior": []}}
    return json.dumps({"description": "", "tags": [], "size": {"height": HEIGHT, "width": WIDTH}, "objects": [figure]})


def cvat(*images):
    meta = "<meta><task><labels><label><name>ripe</name></label></labels></task></meta>"
    return "\n".join(['<?xml version="1.0" encoding="utf-8"?>', "<annotations>", meta, *images, "</annotations>"])


def cvat_image(shapes, subset="default"):
    return f'<image id="0" name="a.png" subset="{subset}" width="{WIDTH}" height="{HEIGHT}">\n{shapes}\n</image>'


def load(folder, name, text):
    return load_dataset(save(folder, {"a.png": PHOTO, name: text}))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", labelme(shape("rectangle", [[100, 10], [20, 50]]))),
        ("a.json", labelme(shape("rectangle", [[20, 10], [100, 10], [100, 50], [20, 50]], difficult=False))),
        ("labels/a.json", labelme(shape("polygon", TRIANGLE))),
        ("a.json", labelme(shape(None, TRIANGLE), shape("point", [[1, 1]], label="tip", group_id=0))),
        ("a.json", labelme(*(shape("polygon", part, group_id=0) for part in (TRIANGLE[:2], TRIANGLE[1:])))),
        ("ann/a.png.json", supervisely("rectangle", [BOX[:2], BOX[2:]])),
        ("ann/a.json", supervisely("polygon", TRIANGLE)),
        ("annotations.xml", cvat(cvat_image(f'<tag label="sunny"></tag>{CVAT_BOX}'))),
        ("annotations.xml", cvat(cvat_image('<polygon label="ripe" points="20.00,50.00;60.50,10.00;100.00,30.00"/>'))),
        (
            "annotations.xml",
            cvat(cvat_image('<box label="ripe" xtl="40" ytl="-10" xbr="80" ybr="70" rotation="90.00"/>')),
        ),
        ("annotations.xml", cvat(cvat_image('<ellipse label="ripe" cx="60" cy="30" rx="20" ry="40" rotation="270"/>'))),
        (
            "annotations.xml",
            cvat(cvat_image('<mask label="ripe" rle="0, 9" left="20" top="10" width="80" height="40"/>')),
        ),
        ("_annotations.csv", f"{CSV_HEADER}\n\n{CSV_ROW}\n"),
        ("_annotations.csv", "a.png,20,10,100,50,ripe\n"),
        ("labels.csv", f"\ufeffsep=;\r\n{CSV_HEADER.upper()}\r\n{CSV_ROW}\r\n,,,\r\n".replace(",", ";")),
        ("labels.csv", ",Label,Image Path,x_min,y_min,x_max,y_max\n0,ripe,C:\\photos\\a.png,0.1,0.1,0.5,0.5"),
        ("labels.csv", f"{CSV_HEADER}\na.png,400,200,ripe,40,20,200,100"),
    ],
)
def test_one_box_in_each_form(tmp_path, name, text):
    dataset = load(tmp_path, name, text)
    assert (contents(dataset), dataset.notes) == ({"a.png": [("ripe", BOX)]}, ())
    assert tmp_path / name in dataset.files


def test_a_labelme_circle_and_a_difficult_box(tmp_path):
    dataset = load(tmp_path, "a.json", labelme(shape("circle", [[50, 50], [53, 54]], difficult=True)))
    assert (contents(dataset), *dataset.samples[0].labels.ignored) == ({"a.png": [("ripe", [45, 45, 55, 55])]}, True)


SPLIT_FILES = {
    "Supervisely": {
        "meta.json": '{"classes": [{"title": "ripe", "shape": "rectangle"}]}',
        **{f"{split}/img/a.png": PHOTO for split in ("train", "val")},
        "train/ann/a.png.json": supervisely("rectangle", [[1, 1], [9, 9]]),
        "val/ann/a.png.json": supervisely("polygon", TRIANGLE),
    },
    "CVAT": {
        **{f"images/{subset}/a.png": PHOTO for subset in ("Train", "Validation")},
        "annotations.xml": cvat(cvat_image("", "Train"), cvat_image(CVAT_BOX, "Validation")),
    },
    "CSV": {
        **{f"images/{split}/a.png": PHOTO for split in ("train", "valid")},
        "annotations/train_labels.csv": f"{CSV_HEADER}\na.png,200,100,,,,,",
        "annotations/valid_labels.csv": f"{CSV_HEADER}\n{CSV_ROW}",
    },
}


@pytest.mark.parametrize("form", SPLIT_FILES)
def test_splits_are_found(tmp_path, form):
    dataset = load_dataset(save(tmp_path, SPLIT_FILES[form]))
    assert (dataset.form, splits(tmp_path), contents(dataset)) == (form, ("train", "val"), {"a.png": [("ripe", BOX)]})
    assert contents(load_dataset(tmp_path, "train")) != contents(dataset)


def test_a_cvat_subset_that_is_no_split_is_not_left_out_silently(tmp_path):
    photos = {f"images/{subset}/a.png": PHOTO for subset in ("Train", "row 7")}
    save(tmp_path, {**photos, "annotations.xml": cvat(cvat_image(CVAT_BOX, "Train"), cvat_image(CVAT_BOX, "row 7"))})
    dataset = load_dataset(tmp_path / "annotations.xml")
    assert len(dataset.samples) == 1
    assert "other than train, val and test, left out: 1" in dataset.notes[0]


def test_roboflow_lists_no_photo_that_holds_nothing(tmp_path):
    save(
        tmp_path, {"valid/a.png": PHOTO, "valid/b.png": PHOTO, "valid/_annotations.csv": f"{CSV_HEADER}\n{CSV_ROW}\n\n"}
    )
    for path in (tmp_path, tmp_path / "valid/_annotations.csv"):
        assert contents(load_dataset(path)) == {"a.png": [("ripe", BOX)], "b.png": []}


def test_roboflow_s_labels_are_not_put_on_another_split_s_photo(tmp_path):
    save(tmp_path, {"train/a.png": PHOTO, "valid/b.png": PHOTO, "valid/_annotations.csv": f"{CSV_HEADER}\n{CSV_ROW}"})
    with pytest.raises(DataError, match=r"there is no photo a\.png"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,0,20,10,100,50", "needs a header"),
        (f"{CSV_HEADER}\n{CSV_ROW}\na.png,400,200,ripe,40,20,100,100", "line 3: its `width` and `height`"),
    ],
)
def test_a_csv_file_that_could_be_read_in_two_ways_is_refused(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        load_dataset(save(tmp_path, {"a.png": PHOTO, "labels.csv": text}) / "labels.csv")


def test_a_photo_s_own_labels_come_before_a_csv_that_was_made_from_them(tmp_path):
    save(tmp_path, {"labels.csv": f"{CSV_HEADER}\n{CSV_ROW}"})
    assert load(tmp_path, "a.xml", voc(voc_object("ripe"))).form == "Pascal VOC"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", labelme(shape("rectangle", [[-1.5, 10], [203, 101]]))),
        ("a.xml", voc(voc_object("ripe", [-1, 10, 201, 100]))),
        ("a.txt", "0 0.5 0.56 1.02 0.92"),
    ],
)
def test_a_box_just_outside_is_clipped_and_noted(tmp_path, name, text):
    dataset = load(tmp_path, name, text)
    assert contents(dataset)["a.png"][0][1] == [0, 10, 200, 100]
    assert "clipped to it: 1" in dataset.notes[0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", labelme(shape("linestrip", TRIANGLE)), r"a\.json, shapes\[0\]: the shape `linestrip` is not"),
        ("a.json", labelme(shape("polygon", [[1], [2]])), "two or more points"),
        ("a.json", labelme(shape("polygon", TRIANGLE))[:-9], "not valid JSON"),
        ("ann/a.png.json", supervisely("bitmap", []), r"objects\[0\]: the shape `bitmap` is not"),
        ("annotations.xml", cvat(cvat_image('<cuboid label="ripe"/>')), "line 5: the shape `cuboid` is not"),
        ("annotations.xml", cvat('<track id="0" label="ripe"/>'), "CVAT for video"),
        ("l.csv", f"{CSV_HEADER}\n{CSV_ROW}\nb.png,1,1,ripe,0,0,1,1", "line 3: there is no photo b.png"),
        ("l.csv", f"{CSV_HEADER}\na.png,200,100,ripe,20,5,10,100,50", "line 2: it has more cells"),
        ("l.csv", f"{CSV_HEADER}\na.png,200,100,ripe,20,10,100", "line 2: it has no `ymax`"),
        ("l.json", '[{"image": "a.png", "annotations": [{"coordinates": {}}]}]', "in the Create ML format"),
        ("via.json", '{"a": {"regions": [{"shape_attributes": {}}]}}', "in the VGG Image Annotator format"),
        ("train.tfrecord", "", "in the TFRecord format"),
        ("l.csv", "photo,x,y,radius", r"l\.csv is in no supported format"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, text, message):
    with pytest.raises(DataError, match=message):
        load(tmp_path, name, text)


def test_a_photo_library_s_json_is_not_taken_for_labels(tmp_path):
    with pytest.raises(UnlabelledError):
        load(tmp_path, "a.png.json", '{"title": "a.png", "geoData": {}}')
