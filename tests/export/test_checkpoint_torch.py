import cv2
import onnx
import pytest
import torch
from torch import nn

from fruitjet.core.card import read_card
from fruitjet.core.errors import ModelError
from fruitjet.core.images import read_image
from fruitjet.export import tracing_torch
from fruitjet.export.checkpoint_torch import export_checkpoint
from fruitjet.networks.checkpoints.safetensors_file import Checkpoint, save_checkpoint
from fruitjet.networks.heads import DistanceHead
from fruitjet.networks.network import Network
from fruitjet.runtime import Detector
from tests.networks.peers import save, ultralytics_model


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save(ultralytics_model("yolov3-tiny"), tmp_path_factory.mktemp("checkpoint"))


def test_writes_the_contract_under_the_given_names(checkpoint, tmp_path):
    card = export_checkpoint(checkpoint, tmp_path / "model.onnx", names=["a", "b", "c"])
    assert read_card(tmp_path / "model.onnx") == card
    assert (card.names, card.size, card.trained_size) == (("a", "b", "c"), 640, None)
    model = onnx.load(tmp_path / "model.onnx")
    assert (model.ir_version, [(entry.domain, entry.version) for entry in model.opset_import]) == (7, [("", 13)])
    assert not model.graph.value_info  # it would make two exports of one checkpoint differ
    shapes = {
        value.name: [side.dim_value for side in value.type.tensor_type.shape.dim]
        for value in (*model.graph.input, *model.graph.output)
    }
    assert shapes == {"images": [1, 3, 0, 0], "boxes": [1, 0, 4], "scores": [1, 0, 3]}  # 0 where free


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["a", "b"]}, "3 classes, but the names file has 2"),
        *(({"size": size}, "multiple of 32") for size in (0, -32, 100, 64_000)),
    ],
)
def test_refuses_options_that_do_not_fit(checkpoint, tmp_path, options, message):
    with pytest.raises(ModelError, match=message):
        export_checkpoint(checkpoint, tmp_path / "model.onnx", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("frame", [(1280, 720), (720, 1280), (641, 479)])
def test_boxes_land_within_a_pixel_of_the_checkpoints(strawberry_model, shared, frame):
    ultralytics = pytest.importorskip("ultralytics")
    photo = read_image(shared / "data/strawberries/images/val/luke_t015.jpg")
    photo = cv2.resize(photo if frame[0] > frame[1] else cv2.transpose(photo), frame)
    peer = ultralytics.YOLO(shared / "models/strawberry-yolov8n.pt")
    expected = peer(photo, imgsz=640, iou=0.45, device="cpu", verbose=False)[0].boxes.xyxy.numpy()
    with Detector(strawberry_model) as detector:
        boxes = detector.detect(photo).boxes
    assert len(expected) > 0
    assert boxes == pytest.approx(expected, abs=1)


def test_rounding_that_a_network_magnifies_is_no_mismatch_but_a_wrong_graph_is(tmp_path, monkeypatch):
    torch.manual_seed(0)
    # Adding and taking away a large number leaves few digits, and export folds the two steps into one.
    norm = nn.BatchNorm2d(8)
    stem = nn.Conv2d(3, 8, 8, 8)
    nn.init.constant_(stem.bias, 10)
    nn.init.constant_(norm.running_mean, 10)
    nn.init.constant_(norm.weight, 1e5)
    head = DistanceHead([8], [nn.Conv2d(8, 4, 1)], [nn.Conv2d(8, 1, 1)])
    network = Network([stem, norm, nn.Sigmoid()], [-1] * 3, head, [2]).eval()
    save_checkpoint(Checkpoint(network, 8, 1, ("a",), 640), tmp_path / "unstable")
    export_checkpoint(tmp_path / "unstable", tmp_path / "model.onnx")

    monkeypatch.setattr(tracing_torch, "merge_parallel_convs", lambda copy: copy.layers[1].weight.data.neg_())
    with pytest.raises(ModelError, match="does not match PyTorch"):
        export_checkpoint(tmp_path / "unstable", tmp_path / "model.onnx")
