import io
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageColor

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime import drawing, lettering
from fruitjet.runtime.drawing import Style, annotate, class_colour, encode_jpeg
from tests.support.media import result_for

GREY = 90
BOX = [100, 100, 200, 160]


def grey(height=360, width=640):
    return np.full((height, width, 3), GREY, np.uint8)


def drawn(name, **options):
    return annotate(result_for(grey(), [BOX], [name], **options))


def extent(changed):
    rows, columns = np.nonzero(changed.any(axis=2))
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.fixture
def font_folder(tmp_path, monkeypatch):
    """The only place where fonts are looked for."""
    caches = (lettering._font_files, lettering._font_file_for, drawing._drawable, drawing._patch)
    monkeypatch.setattr(lettering, "FONT_FOLDERS", [str(tmp_path)])
    for cache in caches:
        cache.cache_clear()
    yield tmp_path
    for cache in caches:
        cache.cache_clear()


@pytest.mark.parametrize(("scale", "max_side"), [(1, None), (1, 4000), (3, 640)])
def test_a_box_is_drawn_where_it_is_in_its_legend_s_colour(scale, max_side):
    image = grey(360 * scale, 640 * scale)
    picture = annotate(result_for(image, [np.multiply(BOX, scale)], ["a", "b"]), max_side)
    assert picture.shape == (360, 640, 3)
    assert extent(picture[100:] != GREY) == [100, 0, 200, 60]
    assert tuple(picture[130, 100, ::-1]) == ImageColor.getrgb(class_colour(1))
    assert (picture[110:150, 110:190] == GREY).all()
    assert (image == GREY).all()


def test_black_text_has_the_highest_wcag_contrast_on_every_colour():
    for class_id in range(80):
        linear = ((np.array(ImageColor.getrgb(class_colour(class_id))) / 255 + 0.055) / 1.055) ** 2.4
        assert (linear @ [0.2126, 0.7152, 0.0722] + 0.05) / 0.05 >= 7
    assert len({class_colour(class_id) for class_id in range(12)}) == 12


@pytest.mark.parametrize("box", [[0, 0, 4, 4], [636, 0, 640, 4], [636, 356, 640, 360]])
def test_a_label_in_a_corner_is_whole(box):
    def black_pixels(where):
        return (annotate(result_for(grey(), [where])).max(axis=2) < 60).sum()

    assert black_pixels(box) == black_pixels([300, 200, 304, 204]) > 20


def test_labels_grow_with_the_picture():
    _, top, _, _ = extent(annotate(result_for(grey(1800, 2400), [[500, 500, 900, 900]])) != GREY)
    assert 500 - top == 50


def label_pixels(result, **style):
    return (annotate(result, style=Style(**style)) != annotate(result, style=Style("none"))).any(axis=2)


def test_scores_can_be_hidden_and_the_line_width_set():
    result = result_for(grey(), [BOX])
    assert 0 < label_pixels(result, scores=False).sum() < 0.7 * label_pixels(result).sum()
    picture = annotate(result, style=Style("none", line_width=7))
    assert extent(picture != GREY) == BOX
    assert picture[130, 100:110, 2].tolist() == [255] * 7 + [0, GREY, GREY]


def test_in_a_crowd_labels_hide_little_of_any_fruit_or_of_the_picture_unless_all_are_asked_for():
    corners = np.random.RandomState(0).permutation([(x, y) for x in range(0, 620, 30) for y in range(0, 340, 30)])[:90]
    result = result_for(grey(), np.hstack([corners, corners + 20]))
    usual, every = label_pixels(result), label_pixels(result, labels="all")
    assert 0 < usual.mean() <= 0.06 < 0.2 < every.mean()
    assert max(usual[y : y + 20, x : x + 20].mean() for x, y in corners) <= 0.5


def test_a_small_fruit_shows_inside_its_box_in_a_large_photo():
    picture = annotate(result_for(grey(3000, 4000), [[500, 500, 524, 524]]))
    assert (picture[504:520, 504:520] == GREY).all()


def test_a_fruit_boxed_as_two_classes_is_drawn_once():
    twice = result_for(grey(), [BOX, np.add(BOX, 3)], ["ripe", "unripe"])
    twice.detections.class_ids[0], twice.detections.scores[1] = 0, 0.4
    assert np.array_equal(annotate(twice), annotate(replace(twice, detections=twice.detections[:1])))


def test_a_track_id_is_shown_once_there_is_one():
    assert np.array_equal(drawn("ripe", track_ids=[-1]), drawn("ripe"))
    assert not np.array_equal(drawn("ripe", track_ids=[17]), drawn("ripe", track_ids=[71]))


@pytest.mark.parametrize("name", ["\u8349\u8393", "\u042f\u0433\u043e\u0434\u0430", "\u062a\u0641\u0627\u062d"])
def test_names_in_other_scripts_are_drawn_letter_by_letter(name):
    if not lettering.can_draw(name):
        pytest.skip("needs fonts-dejavu-core and fonts-noto-cjk")
    assert not np.array_equal(drawn(name), drawn(name[::-1]))  # empty boxes would read the same backwards


def test_a_character_that_no_font_has_is_noticed():
    assert not lettering.can_draw("ripe \u0378")  # unassigned in Unicode


def test_with_no_font_the_class_number_is_drawn_and_that_is_said_once(font_folder, caplog):
    (font_folder / "damaged.ttf").write_text("not a font")
    assert np.array_equal(drawn("\u8349\u8393"), drawn("class 0"))
    assert not np.array_equal(drawn("\u8349\u8393"), drawn("class 1"))
    assert caplog.text.count("No installed font") == 1


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 80), st.integers(1, 80), st.text(max_size=4), st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_any_name_and_box_can_be_drawn_on_any_picture(height, width, name, corners):
    box = np.sort(np.reshape(corners, (2, 2)), axis=0).ravel() * ([width, height] * 2)
    picture = annotate(result_for(grey(height, width), [box], [name]), style=Style("all"))
    assert picture.shape == (height, width, 3)
    assert (picture != GREY).any()


def test_a_jpeg_holds_the_picture():
    picture = drawn("ripe")
    decoded = np.asarray(Image.open(io.BytesIO(encode_jpeg(picture))))
    assert np.abs(decoded[:, :, ::-1].astype(int) - picture).mean() < 1


def test_a_picture_too_wide_for_a_jpeg_is_refused():
    with pytest.raises(FruitjetError, match="too large"):
        encode_jpeg(grey(1, 70_000))
