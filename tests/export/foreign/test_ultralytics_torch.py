"""Real exports by Ultralytics, checked against what Ultralytics and the original files say."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from fruitjet.core.errors import ModelError
from fruitjet.core.images import read_image
from fruitjet.core.letterbox import Shape, to_tensor
from fruitjet.engines.onnx_runtime import open_session
from fruitjet.export.foreign.convert import convert_onnx
from fruitjet.export.targets import blockers
from fruitjet.runtime import Detector
from tests.support.commands import fruitjet

ultralytics = pytest.importorskip("ultralytics")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


@pytest.fixture
def strawberry(shared, tmp_path):
    return ultralytics.YOLO(shutil.copy(shared / "models" / "strawberry-yolov8n.pt", tmp_path))


@pytest.fixture
def photos(shared):
    """A few, each with what the checkpoint finds in it."""
    lines = (shared / "models" / "strawberry-yolov8n.expected.jsonl").read_text().splitlines()[:3]
    folder = shared / "data" / "strawberries" / "images" / "val"
    return [(read_image(folder / Path(r["source"]).name), r["detections"]) for r in map(json.loads, lines)]


@pytest.fixture
def untrained(tmp_path, monkeypatch):
    def build(name):
        torch.manual_seed(0)
        yolo = ultralytics.YOLO(f"{name}.yaml")
        for layer in yolo.model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1  # so that one pass sets the statistics, and the picture reaches the outputs
                torch.nn.init.constant_(layer.weight, 0.3)
        with torch.no_grad():
            yolo.model.train()(torch.nn.functional.interpolate(torch.rand(4, 3, 8, 8), (128, 128), mode="bilinear"))
        return yolo

    monkeypatch.chdir(tmp_path)
    return build


def export_and_convert(yolo, output, **options):
    original = Path(yolo.export(format="onnx", **options))
    card = convert_onnx(original, output)
    assert "opset 18" in " ".join(blockers(onnx.load(original), "4.6"))
    assert blockers(onnx.load(output), "4.6") == []
    return original, card


def run(path, picture):
    return open_session(str(path)).run(None, {"images": picture})


def assert_rows_are_among_dense(rows, boxes, scores):
    assert len(rows)
    for *box, score, label in rows:
        same_box = np.abs(boxes[0] - box).max(axis=1) < 0.01
        assert np.isclose(scores[0, same_box, int(label)], score, rtol=1e-3).any()


def test_a_dynamic_export_finds_what_its_checkpoint_finds(strawberry, photos, output):
    _, card = export_and_convert(strawberry, output, dynamic=True, imgsz=640)
    assert (card.names, card.fixed_shape, card.parameters) == (("ripe", "unripe", "peduncle"), None, 3_133_193)
    with Detector(output, backend="cpu") as detector:
        for photo, expected in photos:
            found = detector.detect(photo)
            assert found.class_ids.tolist() == [row["class_id"] for row in expected]
            np.testing.assert_allclose(found.boxes, [row["box"] for row in expected], atol=1)
            np.testing.assert_allclose(found.scores, [row["score"] for row in expected], atol=0.01)


def test_a_half_precision_batch_gives_the_checkpoints_scores(strawberry, photos, output):
    _, card = export_and_convert(strawberry, output, quantize=16, batch=2, imgsz=(192, 320))
    picture = to_tensor(photos[0][0], card.fixed_shape)
    with torch.no_grad():
        expected = strawberry.model.eval()(torch.from_numpy(picture))[0].numpy()
    assert card.fixed_shape == (192, 320)
    assert expected[0, 4:].max() > 0.5
    np.testing.assert_allclose(run(output, picture)[1][0], expected[0, 4:].T, atol=0.01)


@pytest.mark.parametrize("options", [{}, {"dynamic": True, "batch": 2, "simplify": False}])
def test_built_in_nms_is_cut_off_with_its_threshold(strawberry, photos, output, options):
    original, _ = export_and_convert(strawberry, output, nms=True, imgsz=320, **options)
    picture = to_tensor(photos[0][0], Shape(320, 320))
    rows, (boxes, scores) = run(original, picture)[0][0], run(output, picture)
    assert_rows_are_among_dense(rows[rows[:, 4] > 0], boxes, scores)
    assert scores.shape == (1, 2100, 3)
    assert "NonZero" in " ".join(blockers(onnx.load(original), "4.6"))


@pytest.mark.parametrize("name", ["yolo26n", "yolov10n"])
def test_nms_free_heads_lose_the_operator_that_a_nano_lacks(untrained, output, name):
    original, card = export_and_convert(untrained(name), output, nms=False, imgsz=128)
    picture = np.random.default_rng(0).random((1, 3, 128, 128), np.float32)
    assert_rows_are_among_dense(run(original, picture)[0][0], *run(output, picture))
    assert len(card.names) == 80
    assert "Mod" in " ".join(blockers(onnx.load(original), "4.6"))


@pytest.mark.parametrize("name", ["yolo11n", "yolo11n-seg", "yolov8n-pose"])
def test_dense_heads_give_their_boxes_and_no_more(untrained, output, name):
    yolo = untrained(name)
    original, card = export_and_convert(yolo, output, imgsz=128)
    picture = np.random.default_rng(0).random((1, 3, 128, 128), np.float32)
    table, (boxes, scores) = run(original, picture)[0][0].T, run(output, picture)
    assert len(card.names) == len(yolo.names)
    np.testing.assert_allclose(boxes[0], ultralytics.utils.ops.xywh2xyxy(table[:, :4]), atol=0.01)
    np.testing.assert_allclose(scores[0], table[:, 4 : 4 + len(yolo.names)], rtol=1e-3, atol=1e-7)


def test_rotated_boxes_are_refused(untrained, output):
    with pytest.raises(ModelError, match="rotated"):
        export_and_convert(untrained("yolov8n-obb"), output, imgsz=64)


@pytest.mark.parametrize(("name", "data"), [("strawberry-yolov8n", "strawberries"), ("yolov5n-coco", "coco-slice")])
def test_ultralytics_finds_our_boxes_in_a_file_written_for_it(exported, shared, tmp_path, name, data):
    fruitjet("export", exported(name), "--format", "ultralytics", "--size", 320, "-o", tmp_path / "theirs.onnx")
    photos = [read_image(path) for path in sorted((shared / "data" / data / "images" / "val").iterdir())[:3]]
    results = ultralytics.YOLO(tmp_path / "theirs.onnx")(photos, iou=0.45, device="cpu", verbose=False)
    assert sum(len(result.boxes) for result in results) > 0
    with Detector(exported(name), shape=(320, 320)) as detector:
        for photo, result in zip(photos, results, strict=True):
            ours = detector.detect(photo)
            assert tuple(result.names.values()) == tuple(detector.names)
            assert result.boxes.xyxy.numpy() == pytest.approx(ours.boxes, abs=1)
            assert result.boxes.conf.numpy() == pytest.approx(ours.scores, abs=0.01)
            assert result.boxes.cls.tolist() == ours.class_ids.tolist()
        assert convert_onnx(tmp_path / "theirs.onnx", tmp_path / "back.onnx").names == tuple(detector.names)


def test_ultralytics_stops_at_a_model_file_and_shows_what_to_do(blob_model):
    with pytest.raises(ValueError, match="fruitjet export MODEL --format ultralytics"):
        ultralytics.YOLO(blob_model)(np.zeros((64, 64, 3), np.uint8), device="cpu", verbose=False)
