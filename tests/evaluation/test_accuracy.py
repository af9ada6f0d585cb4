import pytest

from fruitjet.core.errors import DataError
from fruitjet.core.nms import Thresholds
from fruitjet.evaluation.accuracy import evaluate
from fruitjet.evaluation.datasets import load_dataset
from fruitjet.runtime import Detector
from tests.evaluation.peer import coco_average_precisions
from tests.evaluation.saving import BOX, ROW, photo, save, voc, voc_object
from tests.support.blobs import write_blob_model

COLOURS = ("red", "green", "blue")
NEUTRAL = ("class0", "class1", "class2")


@pytest.fixture
def measure(tmp_path):
    """Scores the blob model on a red, a green and a blue photo, labelled with the class numbers given."""

    def run(model_names, data_names, class_ids):
        files = {"classes.txt": "\n".join(data_names)} if data_names else {}
        for colour, class_id in zip(COLOURS, class_ids):
            files.update({f"{colour}.png": photo(**{colour: BOX}), f"{colour}.txt": f"{class_id} {ROW}"})
        with Detector(write_blob_model(tmp_path / "model.onnx", model_names)) as detector:
            return evaluate(detector, load_dataset(save(tmp_path / "data", files)))

    return run


def map50s(accuracy):
    return {scores.name: scores.figures.map50 for scores in accuracy.per_class}


@pytest.mark.parametrize(
    ("model_names", "data_names", "class_ids"),
    [
        (COLOURS, ("blue", "red", "green"), (1, 2, 0)),
        (("half ripe", "Green", "blue"), ("BLUE", "green", "Half_Ripe"), (2, 1, 0)),
        (COLOURS, ("dog", "cat", "green", "red", "blue"), (3, 2, 4)),
        (("0", "1", "2"), ("2", "0", "1"), (1, 2, 0)),
        (("0", "1", "2"), ("2", "1", "0"), (2, 1, 0)),
    ],
    ids=["order", "spelling", "unused classes", "digits", "digits reversed"],
)
def test_classes_are_matched_by_name(measure, model_names, data_names, class_ids):
    accuracy = measure(model_names, data_names, class_ids)
    assert (map50s(accuracy), accuracy.notes) == (dict.fromkeys(model_names, 1), ())


@pytest.mark.parametrize(("model_names", "data_names"), [(NEUTRAL, COLOURS), (COLOURS, None)])
def test_classes_are_matched_by_number_where_one_side_has_no_names(measure, model_names, data_names):
    accuracy = measure(model_names, data_names, (0, 1, 2))
    assert map50s(accuracy) == dict.fromkeys(COLOURS, 1)
    assert "matched by number" in accuracy.notes[0]


@pytest.mark.parametrize(
    ("model_names", "data_names", "class_ids"),
    [
        (("ripe", "ripe", "stalk"), ("stalk", "ripe"), (1, 1, 0)),
        (("ripe", "Ripe", "stalk"), ("ripe", "Ripe", "stalk"), (1, 0, 2)),
        (NEUTRAL, ("ripe", "ripe", "stalk"), (1, 0, 2)),
    ],
)
def test_equal_names_are_one_class(measure, model_names, data_names, class_ids):
    accuracy = measure(model_names, data_names, class_ids)
    assert [(each.name, each.labels, each.figures.map50) for each in accuracy.per_class] == [
        ("ripe", 2, 1),
        ("stalk", 1, 1),
    ]
    assert not any("not scored" in note for note in accuracy.notes)


def test_a_class_that_the_model_lacks_scores_zero(measure):
    accuracy = measure(COLOURS, ("red", "green", "navy"), (0, 1, 2))
    assert (map50s(accuracy), accuracy.map50) == ({"red": 1, "green": 1, "navy": 0}, pytest.approx(2 / 3))
    assert [note.split(": ")[1] for note in accuracy.notes] == ["navy.", "blue."]


@pytest.mark.parametrize(
    ("model_names", "data_names", "class_ids"),
    [(COLOURS, ("x", "y", "z"), (0, 1, 2)), (NEUTRAL, ("red", "green"), (0, 1)), (COLOURS, None, (0, 1, 7))],
)
def test_classes_that_cannot_be_matched_are_refused(measure, model_names, data_names, class_ids):
    with pytest.raises(DataError, match=r"knows none of.*--names"):
        measure(model_names, data_names, class_ids)


def test_a_model_with_no_names_is_not_guessed_onto_voc_classes_which_have_no_order(tmp_path):
    save(tmp_path, {"a.png": photo(), "a.xml": voc(*map(voc_object, COLOURS))})
    with Detector(write_blob_model(tmp_path / "model.onnx", NEUTRAL)) as detector, pytest.raises(
        DataError, match="--names"
    ):
        evaluate(detector, load_dataset(tmp_path))


def test_the_detectors_own_thresholds_neither_matter_nor_change(tmp_path, blob_model):
    save(tmp_path, {"a.png": photo(blue=BOX), "a.xml": voc(voc_object("blue"))})
    steps = []
    with Detector(blob_model, conf=0.8) as detector:
        assert evaluate(detector, load_dataset(tmp_path), lambda *step: steps.append(step[1:])).map50 == 1
        assert (detector.thresholds, steps) == (Thresholds(conf=0.8), [(1, 1)])


def test_the_reference_model_scores_its_published_figures_as_pycocotools_counts_them(shared, strawberry_model):
    with Detector(strawberry_model) as detector:
        accuracy = evaluate(detector, load_dataset(shared / "data" / "strawberries"))
    assert (accuracy.map50, accuracy.map50_95) == pytest.approx((0.587, 0.296), abs=0.001)
    expected = coco_average_precisions([sample.labels for sample in accuracy.dataset.samples], accuracy.detections, 3)
    assert (accuracy.map50, accuracy.map50_95) == pytest.approx((expected[0].mean(), expected.mean()), abs=1e-6)
