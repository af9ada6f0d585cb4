"""Tiles, through a real engine and with made-up detections."""

from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

from fruitjet.core.card import read_card
from fruitjet.core.detections import Detections
from fruitjet.core.errors import EngineError, FruitjetError, TooLargeError
from fruitjet.core.pixels import Colorimetry, Pixels, Shape
from fruitjet.export.model_file import write_model_file
from fruitjet.runtime import Detector, Frame, Result
from fruitjet.runtime.frames import StageTimes
from fruitjet.runtime.seams import merge_tiles
from fruitjet.runtime.tiling import inferences, shrink_note, submit_tiles, windows
from tests.support.blobs import blob_graph, picture

PHOTO = Shape(3000, 4000)
PAIR = windows(Shape(640, 1200), 640)  # they overlap from 560 to 640


def found(*rows):
    """Each row is a box and its score."""
    table = np.array(rows, np.float32).reshape(-1, 5)
    return Detections(table[:, :4].copy(), table[:, 4].copy(), np.zeros(len(table), np.int64))


def seen_from(place, boxes):
    """As a perfect model would see them: every part that is at least 4 pixels across."""
    parts = np.clip(boxes, place[:2] * 2, place[2:] * 2) - place[:2] * 2
    return found(*([*part, 0.9] for part in parts[(parts[:, 2:] - parts[:, :2]).min(axis=1) >= 4]))


@pytest.mark.parametrize("seed", range(20))
def test_tiles_are_equal_and_cover_the_frame_with_overlap(seed):
    random = np.random.RandomState(seed)
    frame, tile = Shape(*random.randint(1, 1500, 2).tolist()), int(random.randint(64, 700))
    covered = np.zeros(frame, bool)
    for place in windows(frame, tile):
        assert place.crop(covered).shape == (min(tile, frame.height), min(tile, frame.width))
        left, top, right, bottom = place  # less 15 pixels at each inner edge
        inner = [
            left and left + 15,
            top and top + 15,
            right - 15 * (right < frame.width),
            bottom - 15 * (bottom < frame.height),
        ]
        place._make(inner).crop(covered)[:] = True
    assert covered.all()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("cell", [50, 200, 1000], ids=["small", "over the overlap", "over a tile"])
def test_every_object_comes_out_once_and_whole_wherever_the_seams_fall(seed, cell):
    random = np.random.RandomState(seed)
    cells = np.mgrid[0:4000:cell, 0:3000:cell].reshape(2, -1).T
    corners = cells + random.randint(0, cell // 4, cells.shape)
    boxes = np.hstack([corners, corners + random.randint(cell // 3, cell * 3 // 4, cells.shape)])
    places = windows(PHOTO, 640)
    merged = merge_tiles([seen_from(place, boxes) for place in places], found(), places, 0.45)
    assert sorted(merged.boxes.tolist()) == sorted(boxes.tolist())


def test_the_tile_with_the_better_view_decides():
    left = found([562, 10, 582, 30, 0.6], [615, 100, 635, 120, 0.9], [615, 200, 635, 220, 0.9])
    right = found([3, 10, 23, 30, 0.9], [56, 100, 76, 120, 0.5])
    merged = merge_tiles([left, right], found(), PAIR, 0.45)
    assert merged.boxes.tolist() == [[562, 10, 582, 30], [616, 100, 636, 120]]
    assert merged.scores.tolist() == pytest.approx([0.6, 0.5])


def test_the_whole_frame_supplies_large_objects_and_spares_small_ones_before_them():
    left = found([300, 100, 640, 500, 0.9], [400, 200, 420, 220, 0.8])  # the right tile misses its half
    whole = found([300, 100, 1100, 500, 0.7], [10, 10, 40, 40, 0.9])
    merged = merge_tiles([left, found()], whole, PAIR, 0.45)
    assert merged.boxes.tolist() == [[400, 200, 420, 220], [300, 100, 1100, 500]]


def test_part_of_a_large_object_is_not_a_second_object_but_one_in_front_of_it_is():
    large, in_front = [200, 50, 900, 600], [700, 400, 880, 580]
    left = found([250, 100, 500, 350, 0.6])  # a part that touches no seam
    right = found([140, 400, 320, 580, 0.7])
    merged = merge_tiles([left, right], found([*large, 0.8], [*in_front, 0.5]), PAIR, 0.45)
    assert merged.boxes.tolist() == [large, in_front]


def test_a_whole_box_that_ends_at_another_tile_s_edge_does_not_give_way_as_a_piece_would():
    left, right = found([580, 100, 640, 160, 0.9]), found([20, 100, 80, 160, 0.9])
    merged = merge_tiles([left, right], found([575, 95, 645, 165, 0.6]), PAIR, 0.45)
    assert merged.boxes.tolist() == [[580, 100, 640, 160]]


def test_an_object_that_only_the_whole_frame_shows_is_kept_if_it_is_clear_there():
    whole = found([100, 100, 200, 200, 0.8])
    for frame, count in ((Shape(640, 1200), 1), (PHOTO, 0)):
        places = windows(frame, 640)
        assert len(merge_tiles([found()] * len(places), whole, places, 0.45)) == count


def test_a_tiled_model_finds_a_small_a_cut_and_a_large_object(tmp_path, blob_model):
    boxes = {"red": [901, 33, 907, 39], "green": [200, 260, 330, 370], "blue": [420, 100, 880, 600]}
    write_model_file(blob_graph(), replace(read_card(blob_model), tile=320), tmp_path / "tiled.onnx")
    image = picture(620, 1000, **boxes)
    with Detector(tmp_path / "tiled.onnx") as tiled, Detector(tmp_path / "tiled.onnx", tile=0) as whole:
        streamed = [result.detections for result in tiled.stream([image] * 2)]
        for detections in (tiled.detect(image), *streamed):
            assert detections.boxes.tolist() == list(boxes.values())
        assert whole.detect(image).boxes[0].tolist() != boxes["red"]


@pytest.mark.parametrize("shape", [(200, 300), (201, 301)])
def test_nv12_tiles_keep_their_colours(shape):
    random = np.random.RandomState(0)
    planes = random.randint(0, 256, shape), random.randint(0, 256, ((shape[0] + 1) // 2, (shape[1] + 1) // 2, 2))
    frame, seen = Frame(Pixels(tuple(plane.astype(np.uint8) for plane in planes), Colorimetry())), []

    def submit(part):
        seen.append(part.pixels.planes)
        future = Future()
        future.set_result(Result(part, found(), ("a",), StageTimes(1, 2, 0)))
        return future

    result = submit_tiles(frame, 128, submit, 0.45).result()
    assert (result.frame, result.times[:2]) == (frame, (7, 14))
    for (left, top, _, _), (luma, chroma) in zip(windows(frame.shape, 128), seen):
        assert (luma.shape, chroma.shape) == ((128, 128), (64, 64, 2))
        assert (luma[0, 0], *chroma[0, 0]) == (planes[0][top, left], *planes[1][top // 2, left // 2])


def test_a_failed_tile_fails_the_frame():
    failed = Future()
    failed.set_exception(EngineError("The GPU is lost."))
    with pytest.raises(EngineError, match="lost"):
        submit_tiles(Frame(picture(100, 100)), 64, lambda part: failed, 0.45).result(timeout=10)


def test_the_limits(blob_model):
    assert [inferences(PHOTO, tile) for tile in (None, 4000, 640)] == [1, 1, 36]
    with pytest.raises(TooLargeError, match="larger --tile"):
        windows(PHOTO, 64)
    with pytest.raises(FruitjetError, match="at least 64"):
        Detector(blob_model, tile=63)


def test_a_photo_that_shrinks_more_than_threefold_gets_a_hint():
    assert shrink_note(Shape(1080, 1920), Shape(384, 640)) is None
    assert "shrunk 6.2 times" in shrink_note(PHOTO, Shape(480, 640))
    assert "shrunk 5.0 times" in shrink_note(Shape(1920, 1080), Shape(384, 640))
