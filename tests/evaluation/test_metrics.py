from dataclasses import replace

import numpy as np
import pytest

from fruitjet.core.detections import Detections
from fruitjet.core.errors import DataError
from fruitjet.evaluation.labels import Labels
from fruitjet.evaluation.metrics import average_precisions, score, scored_detections
from fruitjet.evaluation.mistakes import confusion_matrix, judge
from tests.evaluation.peer import coco_average_precisions

NAMES = ("a", "b", "c", "d")


def squares(places):
    """A 10-pixel square for each place; those at different places do not touch."""
    return np.array([[20 * place, 0, 20 * place + 10, 10] for place in places], np.float64).reshape(-1, 4)


def labels_at(places, class_ids=0, difficult=()):
    marked = np.isin(list(places), difficult)
    return Labels(squares(places), np.zeros(len(places), np.int64) + class_ids, marked, np.zeros_like(marked))


def found_at(places, scores, class_ids=0):
    zeros = np.zeros(len(places), np.int64)
    return Detections(squares(places).astype(np.float32), (zeros + scores).astype(np.float32), zeros + class_ids)


def random_photo(random, most_labels, most_detections):
    """Boxes on a coarse grid and scores in coarse steps, so that overlaps and scores tie and land on thresholds."""
    count = random.randint(most_labels + 1)
    corners = random.randint(0, 8, (count + 1, 2))
    boxes = np.hstack([corners, corners + random.randint(4, 11, corners.shape)]).astype(np.float64)
    class_ids = random.randint(0, 3, count + 1)
    crowd = random.rand(count + 1) < 0.15
    rows = random.randint(0, count + 1, random.randint(most_detections + 1))
    near = boxes[rows] + random.choice([-1, 0, 0, 0, 1], (len(rows), 4))
    guessed = np.where(random.rand(len(rows)) < 0.8, class_ids[rows], random.randint(0, 4, len(rows)))
    scores = random.randint(1, 30, len(rows)).astype(np.float32) / 30
    return Labels(boxes, class_ids, crowd, crowd)[:count], Detections(near.astype(np.float32), scores, guessed)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("photos", "most_labels", "most_detections"), [(15, 6, 12), (3, 30, 500)], ids=["sparse", "dense"]
)
def test_map_equals_that_of_pycocotools(seed, photos, most_labels, most_detections):
    random = np.random.RandomState(seed)
    truths, detections = zip(*(random_photo(random, most_labels, most_detections) for _ in range(photos)))
    scores = score(truths, detections, NAMES)
    expected = coco_average_precisions(truths, detections, len(NAMES), scores.max_detections)
    assert (scores.map50, scores.map50_95) == pytest.approx((expected[0].mean(), expected.mean()), abs=1e-9)
    assert [one.figures.map50 for one in scores.per_class] == pytest.approx(expected[0], abs=1e-9)
    assert [one.figures.map50_95 for one in scores.per_class] == pytest.approx(expected.mean(axis=0), abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("size", "sides"), [("small", (0, 32)), ("medium", (32, 96)), ("large", (96, 1e5))])
def test_ap_by_size_equals_that_of_pycocotools(seed, size, sides):
    random = np.random.RandomState(seed)
    truths, detections = [], []
    for scale in (4, 8, 16) * 4:  # so that some boxes are exactly 32 or 96 pixels wide
        labels, found = random_photo(random, 10, 30)
        truths.append(replace(labels, boxes=labels.boxes * scale)[~labels.crowd])
        detections.append(replace(found, boxes=found.boxes * scale))
    ours = average_precisions(truths, scored_detections(detections, NAMES, 100), len(NAMES), size)
    expected = coco_average_precisions(truths, detections, len(NAMES), sizes=sides).mean(axis=0)
    assert list(ours.values()) == pytest.approx(expected, abs=1e-9)


def test_a_case_worked_by_hand():
    # Hit, false alarm, hit, hit, then three false alarms; the fourth label is never found.
    found = found_at([0, 9, 1, 2, 8, 7, 0], [0.9, 0.8, 0.7, 0.6, 0.4, 0.3, 0.2])
    scores = score([labels_at(range(4))], [found], NAMES)
    average = (26 * 1 + 50 * 0.75) / 101
    assert scores.overall == pytest.approx((average, average, 0.75, 0.75, 0.75))
    assert scores.confidence == 0.5
    assert list(scores.to_json()["per_class"]) == ["a"]


@pytest.mark.parametrize("seed", range(3))
def test_the_stated_confidence_gives_the_stated_figures_and_none_is_better(seed):
    random = np.random.RandomState(seed)
    truths, detections = zip(*(random_photo(random, 8, 14) for _ in range(8)))
    detections = [found[np.argsort(-found.scores, kind="stable")] for found in detections]
    scores = score(truths, detections, NAMES)

    def counted(confidence):
        outcomes = [judge(labels, found[found.scores > confidence]) for labels, found in zip(truths, detections)]
        hits, misses, alarms = (
            sum(np.bincount(part.class_ids, minlength=4)[:3] for part in kind) for kind in list(zip(*outcomes))[:3]
        )
        precision, recall = np.mean(hits / np.maximum(hits + alarms, 1)), np.mean(hits / (hits + misses))
        return precision, recall, 2 * precision * recall / max(precision + recall, 1e-9)

    assert scores.overall[2:] == pytest.approx(counted(scores.confidence))
    assert scores.overall.f1 == pytest.approx(max(counted((step + 0.5) / 30)[2] for step in range(30)))


def test_difficult_boxes_count_neither_way():
    truth = labels_at(range(3), difficult=[1, 2])
    scores = score([truth], [found_at([1, 1, 0], [0.9, 0.8, 0.7])], NAMES)
    assert (scores.overall, scores.labels) == ((1, 1, 1, 1, 1), 1)


def test_a_detection_in_a_background_photo_is_a_false_alarm():
    scores = score([labels_at([0]), labels_at([])], [found_at([0], 0.5), found_at([0], 0.9)], NAMES)
    assert scores.overall == pytest.approx((0.5, 0.5, 0.5, 1, 2 / 3))


def test_finding_nothing_scores_zero():
    assert score([labels_at([0])], [Detections.empty()], NAMES).overall == (0, 0, 0, 0, 0)


def test_a_perfect_detector_is_perfect_on_a_tree_with_more_than_100_fruit():
    found = found_at(range(250), 0.9)
    scores = score([Labels.from_detections(found)], [found], NAMES)
    assert (scores.overall, scores.max_detections) == ((1, 1, 1, 1, 1), 2500)


@pytest.mark.parametrize(("labels", "limit", "recall"), [(20, 100, 0), (21, 210, 1)])
def test_the_detection_limit_follows_the_labels_of_a_crowded_photo(labels, limit, recall):
    found = found_at([*range(100, 200), *range(labels)], np.repeat([0.9, 0.5], [100, labels]))
    scores = score([labels_at(range(labels))], [found], NAMES)
    assert (scores.max_detections, scores.overall.recall) == (limit, recall)


def test_each_false_alarm_is_given_its_cause():
    found = found_at([0, 0, 1, 2, 9], [0.9, 0.8, 0.7, 0.6, 0.5], [0, 0, 1, 0, 0])
    found.boxes[3] += 5
    outcome = judge(labels_at(range(3)), found)
    assert outcome.causes == ["duplicate", "wrong class", "loose box", "background"]
    assert outcome.count_errors(2).tolist() == [1, 1]


@pytest.mark.parametrize("truths", [[], [labels_at([])], [labels_at([0], difficult=[0])]])
def test_no_score_is_given_without_labels(truths):
    with pytest.raises(DataError, match="no labelled objects"):
        score(truths, [Detections.empty()] * len(truths), NAMES)


def test_the_confusion_matrix_tells_a_wrong_name_from_a_miss_and_a_false_alarm():
    truth = labels_at(range(5), [0, 0, 1, 1, 0], difficult=[4])
    # A wrong name that outscores the right one at place 0, a wrong name at 1, a hit at 2, and nothing there at 9.
    found = found_at([0, 0, 1, 2, 9, 4], [0.9, 0.8, 0.7, 0.6, 0.5, 0.4], [1, 0, 1, 1, 0, 0])
    assert confusion_matrix([judge(truth, found)], 2).tolist() == [[1, 1, 0], [0, 1, 1], [1, 1, 0]]
