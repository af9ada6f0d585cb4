import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from fruitjet.core.detections import Detections
from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.frames import Frame, Result, StageTimes
from fruitjet.runtime.live.classes import hidden_classes, without
from fruitjet.runtime.live.models import Model, Models
from fruitjet.runtime.live.settings import KeptSettings, Settings
from tests.support.blobs import picture
from tests.support.cameras import wait_for

NAMES = ("ripe", "unripe", "Ripe", "stalk, green")
MODELS = {"a": NAMES, "b": ("RIPE", "leaf"), "c": ("apple", "pear")}


@pytest.mark.parametrize(
    ("wanted", "hidden"),
    [
        ((), ()),
        (("RIPE, unripe,",), ("stalk, green",)),
        (("2", 1), ("stalk, green",)),
        (("stalk, green",), ("ripe", "unripe")),
    ],
)
def test_classes_are_chosen_by_name_or_id(wanted, hidden):
    assert hidden_classes(wanted, NAMES) == hidden


def test_an_unknown_class_is_named():
    with pytest.raises(FruitjetError, match=r"no class 'pear'\. It has: ripe, unripe, stalk"):
        hidden_classes(["ripe,pear"], NAMES)


def test_a_hidden_fruit_does_not_show_through_its_weaker_box():
    boxes = np.float32([[0, 0, 20, 20], [30, 0, 50, 20], [1, 0, 20, 20], [31, 0, 50, 20]])
    found = Detections(boxes, np.float32([0.9, 0.8, 0.5, 0.4]), np.array([1, 0, 0, 3]))
    result = Result(Frame(picture(64, 64)), found, NAMES, StageTimes(0, 0, 0))
    assert without(result, ("unripe",)).detections.boxes[:, 0].tolist() == [30, 31]


def test_configured_classes_apply_to_each_model_that_has_one_of_them():
    assert Settings.configured(MODELS, 0.25, 0.45, ["ripe"]).hidden == ("unripe", "stalk, green", "leaf")


@pytest.mark.parametrize(
    ("service", "conf", "given", "models", "expected"),
    [
        ("one", 0.25, {}, MODELS, ("b", 0.6, 0.45, ("leaf",))),
        ("two", 0.25, {}, MODELS, ("a", 0.25, 0.45, ())),
        ("one", 0.3, {}, MODELS, ("b", 0.3, 0.45, ("leaf",))),
        ("one", 0.25, {"model": "a new hash"}, MODELS, ("a", 0.6, 0.45, ("leaf",))),
        ("one", 0.25, {}, ["a"], ("a", 0.6, 0.45, ("leaf",))),
    ],
)
def test_a_change_is_kept_until_the_configuration_has_another_value(tmp_path, service, conf, given, models, expected):
    first = Settings("a", 0.25, 0.45, ())
    with FieldLog(tmp_path, "") as log:
        KeptSettings(log, "one", first, {}).keep(Settings("b", 0.6, 0.45, ("leaf",)))
    assert KeptSettings(FieldLog(tmp_path, ""), service, first._replace(conf=conf), given).restore(models) == expected


def test_a_change_made_while_another_model_loads_neither_waits_nor_is_lost(blob_model):
    loaded, opener = threading.Event(), Mock()
    opener.warmed_up = lambda path, running: (Mock(), running and loaded.wait(60))
    models = Models(dict.fromkeys("ab", Model.read(blob_model)), Settings("a", 0.25, 0.45, ()), Mock())
    models.load(opener)
    with ThreadPoolExecutor(1) as tab:
        tab.submit(models.change, {"model": "b"})
        wait_for(lambda: models.loading == "b")
        models.change({"conf": 0.5, "hide": ["red"]})
        assert models.settings == ("a", 0.5, 0.45, ("red",))
        loaded.set()
    assert (models.settings, models.loading) == (("b", 0.5, 0.45, ("red",)), None)
    assert models.require().detector.thresholds.conf == 0.5
