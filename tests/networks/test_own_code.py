import importlib
import sys

import pytest
import torch

from fruitjet.core.card import INPUT, OUTPUTS
from fruitjet.core.errors import ModelError
from fruitjet.engines.onnx_runtime import open_session
from fruitjet.export.checkpoint_torch import export_checkpoint
from fruitjet.networks.checkpoint import load_checkpoint
from fruitjet.networks.heads import Head
from tests.networks.layouts import yolov7
from tests.networks.peers import assert_same, classic_model, pictures, save, their_answer, ultralytics_model

PAPER_CODE = """
from torch import nn
from ultralytics.nn.modules import Detect as Stock

class Gate(nn.Module):
    def forward(self, x):
        return x * x.mean((2, 3), keepdim=True).sigmoid()

class BySize(nn.Module):
    def forward(self, x):
        return x * int(x.shape[3]) / 32

class ByValue(nn.Module):
    def forward(self, x):
        return x * x[0, 0, 0, 0].item()

class Detect(Stock):
    def forward(self, maps):
        return super().forward([x * 2 for x in maps])
"""


@pytest.fixture
def paper(tmp_path, monkeypatch):
    """A module in tmp_path, which only --code can find."""
    pytest.importorskip("ultralytics")
    (tmp_path / "paper.py").write_text(PAPER_CODE)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        module = importlib.import_module("paper")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield module
    sys.modules.pop("paper", None)


def save_and_forget(model, folder):
    path = save(model, folder)
    del sys.modules["paper"]
    return path


def has_our_head(network):
    return any(isinstance(module, Head) for module in network.modules())


def test_an_unknown_block_is_named_and_then_runs_with_code(yolov8, paper, tmp_path):
    yolov8.model[1].act = paper.Gate()
    path = save_and_forget(yolov8, tmp_path)
    with pytest.raises(ModelError, match=r"paper\.Gate.*--code DIR"):
        load_checkpoint(path)
    assert "paper" not in sys.modules
    network = load_checkpoint(path, tmp_path).network
    assert has_our_head(network)
    with torch.no_grad():
        assert_same(network(pictures()), their_answer(yolov8, pictures()))


def test_a_head_that_only_looks_stock_keeps_its_own_decoding(yolov8, paper, tmp_path):
    yolov8.model[-1].__class__ = paper.Detect
    export_checkpoint(save_and_forget(yolov8, tmp_path), tmp_path / "model.onnx", size=128, code=tmp_path)
    answer = open_session(str(tmp_path / "model.onnx")).run(OUTPUTS, {INPUT: pictures().numpy()})
    assert_same(answer, their_answer(yolov8, pictures()))


def test_an_anchor_head_with_an_extra_part_keeps_its_own_decoding(paper, tmp_path):
    model = classic_model("yolov7", yolov7("Detect"))
    model.model[-1].gate = paper.Gate()
    export_checkpoint(save_and_forget(model, tmp_path), tmp_path / "model.onnx", size=128, code=tmp_path)
    answer = open_session(str(tmp_path / "model.onnx")).run(OUTPUTS, {INPUT: pictures().numpy()})
    by_value = [torch.as_tensor(x).sort(1).values for x in (*answer, *their_answer(model, pictures()))]
    assert_same(by_value[:2], by_value[2:])  # its rows keep their own order


@pytest.mark.usefixtures("paper")
@pytest.mark.parametrize("trusted", [False, True])
def test_a_network_that_is_no_yolo_is_not_told_to_try_code(tmp_path, trusted):
    path = save(torch.nn.Sequential(torch.nn.Conv2d(3, 8, 1)), tmp_path)
    with pytest.raises(ModelError, match=r"not built like a YOLO.*Export it to ONNX with its own tools"):
        load_checkpoint(path, tmp_path if trusted else None)


def test_an_export_that_differs_from_pytorch_writes_nothing(yolov8, paper, tmp_path):
    yolov8.model[1].act = paper.ByValue()
    output = tmp_path / "model.onnx"
    output.write_text("earlier")
    with pytest.raises(ModelError, match="does not match PyTorch"):
        export_checkpoint(save_and_forget(yolov8, tmp_path), output, size=192, code=tmp_path)
    assert output.read_text() == "earlier"


def test_code_that_fixes_the_size_is_exported_at_one_shape_and_says_so(yolov8, paper, tmp_path, caplog):
    yolov8.model[1].act = paper.BySize()
    card = export_checkpoint(save_and_forget(yolov8, tmp_path), tmp_path / "model.onnx", size=96, code=tmp_path)
    assert card.fixed_shape == (96, 96)
    assert "runs at 96x96 only" in caplog.text
    answer = open_session(str(tmp_path / "model.onnx")).run(OUTPUTS, {INPUT: pictures(1, 96, 96).numpy()})
    assert_same(answer, their_answer(yolov8, pictures(1, 96, 96)))


def test_a_block_from_the_training_script_mixes_with_ours(yolov8, paper, tmp_path, monkeypatch):
    paper.Gate.__module__ = "__main__"
    monkeypatch.setattr(sys.modules["__main__"], "Gate", paper.Gate, raising=False)
    yolov8.model[1].act = paper.Gate()
    expected, path = their_answer(yolov8, pictures()), save_and_forget(yolov8, tmp_path)
    monkeypatch.delattr("ultralytics.nn.tasks.DetectionModel")  # as where Ultralytics is not installed
    monkeypatch.delattr("ultralytics.nn.modules.conv.Conv")
    with torch.no_grad():
        assert_same(load_checkpoint(path, tmp_path).network(pictures()), expected)


@pytest.mark.usefixtures("paper")
@pytest.mark.parametrize(
    "build", [lambda: classic_model("yolov7", yolov7("IDetect")), lambda: ultralytics_model("yolo26")]
)
def test_stock_heads_give_way_to_ours(build, tmp_path):
    model = build()
    network = load_checkpoint(save(model, tmp_path), tmp_path).network
    assert has_our_head(network)
    with torch.no_grad():
        assert_same(network(pictures()), their_answer(model, pictures()))


@pytest.mark.parametrize(
    ("code", "message"),
    [("import a_missing_package", "Importing paper.*a_missing_package"), ("", r"Cannot find paper\.Gate")],
)
def test_code_that_cannot_be_imported_is_explained(yolov8, paper, tmp_path, code, message):
    yolov8.model[1].act = paper.Gate()
    path = save_and_forget(yolov8, tmp_path)
    (tmp_path / "paper.py").write_text(code)
    with pytest.raises(ModelError, match=message):
        load_checkpoint(path, tmp_path)
