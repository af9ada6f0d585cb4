from pathlib import Path

import numpy as np
import pytest

from fruitjet.core.letterbox import Shape
from fruitjet.evaluation.datasets import Dataset, Sample
from fruitjet.evaluation.labels import Labels
from fruitjet.evaluation.tile_choice import choose_tile


def dataset(long_side, sizes):
    unmarked = np.zeros(len(sizes), bool)
    labels = Labels(np.outer(sizes, [0, 0, 1, 1]), unmarked.astype(int), unmarked, unmarked)
    return Dataset(("ripe",), (Sample(Path(), Shape(long_side * 3 // 4, long_side), labels),), "YOLO")


@pytest.mark.parametrize(
    ("long_side", "sizes", "tile"),
    [
        (4000, [20, 40, 400], 640),
        (4000, [20, 100, 400], None),
        (640, [4, 4, 4], None),  # tiles would show them no larger
        (12000, [100, 120, 140], 1280),
        (4000, [], None),
    ],
)
def test_the_labels_call_for_tiles_when_most_objects_would_be_too_small(long_side, sizes, tile):
    choice = choose_tile(dataset(long_side, sizes), 640)
    assert (choice.tile, bool(choice.note)) == (tile, bool(tile))


@pytest.mark.parametrize(("asked", "trained", "tile"), [(0, 512, None), (800, 512, 800), (None, 512, 512)])
def test_the_user_and_then_the_model_come_before_the_labels(asked, trained, tile):
    assert choose_tile(dataset(4000, [20]), 640, asked, trained) == (tile, None)
