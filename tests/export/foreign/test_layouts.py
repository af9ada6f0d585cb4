"""Each exporter's layout gives the planted boxes, or is refused with the way forward."""

import shlex

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from fruitjet.core.errors import ModelError
from fruitjet.export.targets import blockers
from fruitjet.runtime import Detector
from tests.support.commands import fruitjet
from tests.support.foreign import BOXES, RED, SCORES, SIZE, Graph, dense_file, dense_rows, head

TWO, THREE = ["apple", "pear"], ["apple", "pear", "plum"]
TO_CORNERS = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])


def assert_finds_the_boxes(model_file, classes):
    with Detector(model_file, backend="cpu") as detector:
        found = detector.detect(RED)
        assert len(detector.names) == classes
    np.testing.assert_allclose(found.boxes, BOXES, atol=0.01)
    np.testing.assert_allclose(found.scores, SCORES, atol=1e-3)
    assert found.class_ids.tolist() == [index % classes for index in range(3)]
    model = onnx.load(str(model_file))
    onnx.checker.check_model(model)
    assert (model.ir_version, [entry.version for entry in model.opset_import]) == (7, [13])
    assert blockers(model, "4.6") == []


def objectness_rows(classes, **options):
    return dense_rows(classes, objectness=0.95, **options)


def lone_class_rows():
    """The class column of a one-class YOLOv7 is never trained, and sits near one half."""
    rows = dense_rows(1, anchors=3)
    return np.hstack([rows, np.full((len(rows), 1), 0.5, np.float32)])


def test_a_table_and_its_transpose_give_the_same_boxes(original, output, convert):
    for channels_first in (True, False):
        dense_file(original, dense_rows(5), channels_first, names=dict(enumerate("abcde")))
        assert convert().names == tuple("abcde")
        assert_finds_the_boxes(output, 5)


def test_52_channels_are_48_classes(original, output, convert):
    dense_file(original, dense_rows(48), channels_first=True)
    assert convert().names == tuple(f"class{number}" for number in range(48))
    assert_finds_the_boxes(output, 48)


@pytest.mark.parametrize(
    ("rows", "options", "names", "outcome"),
    [
        (dense_rows(3), {"channels_first": True}, None, 3),
        (dense_rows(3), {"channels_first": True}, THREE, 3),
        (dense_rows(3), {"channels_first": True}, TWO, "3 classes .*no objectness.* 2 names"),
        (objectness_rows(2, anchors=3), {}, None, 2),
        (objectness_rows(2, anchors=3), {}, TWO, 2),
        (objectness_rows(2, anchors=3), {}, THREE, "2 classes .*objectness.* 3 names"),
        (dense_rows(3), {}, None, "--layout yolov8 .*\n.*--layout yolox "),
        (dense_rows(3), {}, THREE, 3),
        (objectness_rows(2), {"stem": "bgr255"}, TWO, 2),
        (objectness_rows(2), {}, TWO, "Say which layout"),
    ],
)
def test_seven_columns_with_two_names_three_or_none(original, output, convert, rows, options, names, outcome):
    dense_file(original, rows, **options)
    if isinstance(outcome, int):
        convert(names=names)
        assert_finds_the_boxes(output, outcome)
    else:
        with pytest.raises(ModelError, match=outcome):
            convert(names=names)
        assert not output.exists()


def test_a_lone_class_keeps_its_whole_confidence(original, output, convert):
    dense_file(original, lone_class_rows())
    convert()
    assert_finds_the_boxes(output, 1)


@pytest.mark.parametrize("classes", [1, 3])
def test_yolov6_is_known_by_its_constant_one(original, output, convert, classes):
    dense_file(original, dense_rows(classes, objectness=1))
    assert "yolov6" in convert().origin
    assert_finds_the_boxes(output, classes)


@pytest.mark.parametrize("classes", [1, 3])
def test_yolox_gets_its_grid_and_its_bgr_bytes(original, output, convert, classes):
    dense_file(original, objectness_rows(classes, form="offsets"), stem="bgr255", opset=11)
    convert()
    assert_finds_the_boxes(output, classes)


@pytest.mark.parametrize("classes", [1, 3])
def test_yolox_scores_from_before_the_sigmoid_get_it(original, output, convert, classes):
    rows = dense_rows(classes, objectness=0.95, form="offsets")
    rows[rows[:, 5:].max(axis=1) < 0.1, 4:] = [0.001] + [0.6] * classes  # the classes of background are never trained
    rows[:, 4:] = np.log(rows[:, 4:] / (1 - rows[:, 4:]))
    dense_file(original, rows, stem="bgr255")
    assert "yolox" in convert().origin
    assert_finds_the_boxes(output, classes)


@pytest.mark.parametrize("form", ["offsets", "centre"])
def test_legacy_yolox_is_not_fed_like_the_modern_one(original, output, convert, form):
    dense_file(original, objectness_rows(2, form=form), stem="imagenet")
    with pytest.raises(ModelError, match="--layout yolox-legacy"):
        convert(names=TWO)
    convert(layout="YOLOX-legacy")
    assert_finds_the_boxes(output, 2)


def test_the_suggested_command_works_as_printed(original, output):
    dense_file(original, dense_rows(2))
    refusal = fruitjet("export", original, "-o", output, expect=1).stderr
    (line,) = (line for line in refusal.splitlines() if "--layout yolov8" in line)
    fruitjet(*shlex.split(line, comments=True)[1:], cwd=str(output.parent))
    assert_finds_the_boxes(output, 2)


def test_a_dense_table_of_corners_is_not_read_as_centres(original, output, convert):
    dense_file(original, dense_rows(3, form="corners"), channels_first=True)
    convert()
    assert_finds_the_boxes(output, 3)


@pytest.mark.parametrize(
    ("rows", "layout", "reason"),
    [
        (dense_rows(3, form="shares"), None, "not in pixels"),
        (dense_rows(3) * np.float32([1] * 4 + [100] * 3), None, "not all from 0 to 1"),
        (dense_rows(3) * np.float32([np.nan] + [1] * 6), None, "NaN"),
        (dense_rows(3)[:, :4], None, "too short"),
        (dense_rows(3), "yolov6", "not always 1"),
        (dense_rows(2), "detections", "whole class number"),
        (dense_rows(3), "yolov9", "Choose from yolov8, yolov5"),
    ],
)
def test_values_that_contradict_the_layout_are_refused(original, convert, rows, layout, reason):
    graph = Graph()
    graph.save(original, graph.Add(rows[None], graph.Mul(graph.ReduceMax(graph.picture, keepdims=0), 0.0)))
    with pytest.raises(ModelError, match=reason):
        convert(layout=layout)


def raw_maps(graph):
    maps = []
    for stride in (8, 16, 32):
        logits = graph.Conv(graph.picture, np.zeros((21, 3, 1, 1)), strides=[stride, stride])
        by_anchor = graph.Reshape(logits, [1, 3, 7, SIZE // stride, SIZE // stride])
        maps.append(graph.Transpose(by_anchor, perm=[0, 1, 3, 4, 2]))
    return maps


def test_raw_maps_alone_name_the_missing_flag(original, convert):
    graph = Graph()
    graph.save(original, *raw_maps(graph))
    with pytest.raises(ModelError, match=r"anchors .* export\.py --weights best\.pt --grid"):
        convert()


def test_raw_maps_beside_the_table_are_dropped(original, output, convert):
    graph = Graph()
    graph.save(original, *raw_maps(graph), head(graph, objectness_rows(3, anchors=3)), names=THREE, stride=32)
    assert convert().names == tuple(THREE)
    assert_finds_the_boxes(output, 3)


def test_yolov5_masks_are_not_taken_for_classes(original, output, convert):
    graph, rows = Graph(), objectness_rows(2, anchors=3)
    table = head(graph, np.hstack([rows, np.full((len(rows), 32), 0.99, np.float32)]))
    graph.save(original, table, graph.Conv(graph.picture, np.ones((32, 3, 1, 1)), strides=[4, 4]))
    convert()
    assert_finds_the_boxes(output, 2)


def test_a_rotation_is_not_taken_for_a_class(original, convert):
    graph = Graph()
    table = head(graph, dense_rows(3), channels_first=True)
    turned = graph.Add(table, graph.Mul(graph.Add(graph.Sin(table), graph.Cos(table)), 0.0))
    graph.save(original, turned)
    with pytest.raises(ModelError, match="rotated"):
        convert()


def corners_and_scores(graph, table, classes):
    """What YOLOv5's, v6's and v7's wrappers do first."""
    scores = graph.Mul(graph.columns(table, 4, 5), graph.columns(table, 5, 5 + classes))
    return graph.MatMul(graph.columns(table, 0, 4), TO_CORNERS), scores


def best_class(graph, scores):
    return graph.ReduceMax(scores, axes=[2]), graph.Cast(graph.ArgMax(scores, axis=2), to=TensorProto.FLOAT)


def plugin_file(path, graph, operator, boxes, scores, **attributes):
    outputs = getattr(graph, operator)(boxes, scores, outputs=4, domain="TRT", **attributes)
    model = graph.model(*outputs)
    model.opset_import.add(domain="TRT", version=1)
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize(("rows", "classes"), [(objectness_rows(3, anchors=3), 3), (lone_class_rows(), 1)])
@pytest.mark.parametrize("box_coding", [0, 1])
def test_yolov7_loses_its_nms_plugin(original, output, convert, rows, classes, box_coding):
    graph = Graph()
    table = head(graph, rows)
    corners, scores = corners_and_scores(graph, table, classes)
    boxes = graph.columns(table, 0, 4) if box_coding else corners
    plugin_file(original, graph, "EfficientNMS_TRT", boxes, scores, box_coding=box_coding, background_class=[-1])
    convert()
    assert_finds_the_boxes(output, classes)


def test_yolov6_with_its_own_preprocessing_and_the_older_plugin(original, output, convert):
    graph = Graph()
    rgb = graph.Mul(graph.Gather(graph.picture, [2, 1, 0], axis=1), 1 / 255)
    corners, scores = corners_and_scores(graph, head(graph, dense_rows(3, objectness=1), picture=rgb), 3)
    plugin_file(original, graph, "BatchedNMSDynamic_TRT", graph.Unsqueeze(corners, axes=[2]), scores)
    convert()
    assert_finds_the_boxes(output, 3)


def test_a_plugin_fed_by_a_head_that_is_not_yet_decoded(original, output, convert):
    graph, rows = Graph(), dense_rows(3, form="corners")
    rows[:, :4] /= 8
    table = head(graph, rows)
    boxes = graph.Mul(graph.columns(table, 0, 4), 8.0)
    plugin_file(original, graph, "EfficientNMS_TRT", boxes, graph.columns(table, 4, 7), box_coding=0)
    convert()
    assert_finds_the_boxes(output, 3)


def test_yolov7_loses_its_standard_nms(original, output, convert):
    graph = Graph()
    corners, scores = corners_and_scores(graph, head(graph, objectness_rows(3, anchors=3)), 3)
    score, label = best_class(graph, scores)
    kept = graph.NonMaxSuppression(corners, graph.Transpose(score, perm=[0, 2, 1]), [100], [0.45], [0.25])
    rows = graph.Concat(graph.Mul(score, 0.0), corners, label, score, axis=2)
    graph.save(original, graph.GatherND(rows, graph.Gather(kept, [0, 2], axis=1)))
    convert()
    assert_finds_the_boxes(output, 3)


@pytest.mark.parametrize(("family", "classes"), [("v5", 1), ("v5", 3), ("v8", 1), ("v8", 2), ("v8", 3)])
def test_deepstream_rows_are_traced_back_to_every_class(original, output, convert, family, classes):
    graph = Graph(name="input")
    if family == "v5":
        rows = lone_class_rows() if classes == 1 else objectness_rows(classes, anchors=3)
        corners, scores = corners_and_scores(graph, head(graph, rows), classes)
    else:
        table = graph.Transpose(head(graph, dense_rows(classes, form="corners"), True), perm=[0, 2, 1])
        corners, scores = graph.columns(table, 0, 4), graph.columns(table, 4, 4 + classes)
    graph.save(original, graph.Concat(corners, *best_class(graph, scores), axis=2))
    convert()
    assert_finds_the_boxes(output, classes)


def test_centres_passed_through_a_choice_are_not_taken_for_corners(original, convert):
    graph = Graph(name="input")
    table = head(graph, dense_rows(3))
    graph.save(
        original, graph.Concat(graph.columns(table, 0, 4), *best_class(graph, graph.columns(table, 4, 7)), axis=2)
    )
    with pytest.raises(ModelError, match="not corners"):
        convert()


def finished_file(path, scores=SCORES, **metadata):
    graph, rows = Graph(), np.zeros((300, 6), np.float32)
    rows[:3] = np.column_stack([BOXES, scores, [0, 1, 2]])
    graph.save(path, head(graph, rows, fading=slice(4, 5)), **metadata)


def test_finished_rows_with_no_head_behind_them_need_names(original, output, convert):
    finished_file(original)
    with pytest.raises(ModelError, match="--names FILE"):
        convert()
    with pytest.raises(ModelError, match=r"at least 3 classes.* 2 names"):
        convert(names=TWO)
    convert(names=THREE)
    assert_finds_the_boxes(output, 3)


def test_negative_scores_do_not_pass_as_an_empty_scene(original, convert):
    finished_file(original, SCORES - 1, names=THREE, end2end=True)
    with pytest.raises(ModelError, match="scores are not all from 0 to 1"):
        convert()

    graph = Graph()
    outputs = (np.int32([[3]]), BOXES[None, [0, 0, 1]], SCORES[None] - 1, np.int32([[0, 0, 1]]))
    graph.save(original, *map(graph.Identity, outputs), names=THREE)
    with pytest.raises(ModelError, match="export it again without NMS"):
        convert()
