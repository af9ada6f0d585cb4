import copy
import pickle
import zipfile
from argparse import Namespace

import numpy as np
import pytest
import torch
from torch import nn

from fruitjet.core.errors import ModelError
from fruitjet.networks.checkpoint import load_checkpoint
from tests.networks.peers import assert_same, pictures, save, their_answer, ultralytics_model


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


class Conv(nn.Identity):
    """Shares only its name with the stock block."""


def test_loading_calls_nothing_that_the_file_names(yolov8, tmp_path):
    marker = tmp_path / "ran"
    calls = [Call(open, str(marker), "w"), Call(exec, f"open({str(marker)!r}, 'w')"), Call(torch.save, 1, str(marker))]
    yolov8.notes = calls
    checkpoint = load_checkpoint(save(yolov8, tmp_path, extras=calls, fitness=np.array([0.5]), home=tmp_path))
    assert checkpoint.classes == 3
    assert not marker.exists()


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_prefers_the_averaged_weights_and_widens_them_from_half_precision(yolov8, tmp_path, protocol):
    averaged = copy.deepcopy(yolov8).half()
    yolov8.model[0].conv.weight.data.zero_()
    torch.save({"model": yolov8, "ema": averaged}, tmp_path / "last.pt", pickle_protocol=protocol)
    with torch.no_grad():
        answer = load_checkpoint(tmp_path / "last.pt").network(pictures())
    assert_same(answer, their_answer(averaged.float(), pictures()))


@pytest.mark.parametrize("wrap", [lambda model: model, nn.DataParallel])
def test_reads_a_model_that_was_saved_alone(yolov8, tmp_path, wrap):
    yolov8.names = {2: "c", 0: "\u8349\u8393", 1: 7}
    torch.save(wrap(yolov8), tmp_path / "model.safetensors")
    assert load_checkpoint(tmp_path / "model.safetensors").names == ("\u8349\u8393", "7", "c")


@pytest.mark.parametrize(
    ("entries", "size"),
    [({}, None), ({"train_args": {"imgsz": 512}}, 512), ({"opt": Namespace(imgsz=[320, 416])}, 416)],
)
def test_finds_the_trained_size(yolov8, tmp_path, entries, size):
    assert load_checkpoint(save(yolov8, tmp_path, **entries)).trained_size == size


def replace_child(parent, child):
    return lambda model: setattr(model.model[parent], *child)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (replace_child(2, ("cv2", Conv())), r"does not know: tests\.networks\.test_checkpoint\.Conv.*--code"),
        (replace_child(2, ("cv2", nn.Softmax2d())), "does not know: torch.nn.modules.activation.Softmax2d"),
        (replace_child(2, ("attention", nn.Sigmoid())), "block.C2f is not the stock class: it also holds attention"),
        (replace_child(1, ("gain", 0.5)), "conv.Conv is not the stock class: it also holds gain"),
        (replace_child(1, ("forward", torch.relu)), "its forward method was replaced"),
        (replace_child(9, ("cv1", None)), "SPPF is not the stock class: it has no cv1"),
        (replace_child(11, ("w", nn.Parameter(torch.ones(2)))), "Concat is not the stock class: it also holds w"),
        (replace_child(22, ("stem", nn.Conv2d(1, 1, 1))), "Detect is not the stock class: it also holds stem"),
        (replace_child(22, ("stride", torch.tensor([4, 8, 16]))), r"strides \(8, 16, 32\), but its head records"),
        (replace_child(1, ("conv", nn.Conv2d(5, 16, 3))), "does not run"),
        (lambda model: model.model[22].dfl.conv.weight.data.mul_(2), "box bins"),
        (lambda model: model.model[3].register_forward_hook(max), "forward hook"),
        (lambda model: model.model[3].bn.running_var.fill_(float("nan")), "training diverged"),
    ],
)
def test_refuses_a_network_that_it_might_read_wrongly(yolov8, tmp_path, change, message):
    change(yolov8)
    with pytest.raises(ModelError, match=message):
        load_checkpoint(save(yolov8, tmp_path))


@pytest.mark.parametrize(
    ("config", "kind", "message"),
    [
        ("yolov8-obb", "OBBModel", "OBB"),
        ("yolov8-cls", "ClassificationModel", "a classification model"),
    ],
)
def test_refuses_other_tasks(tmp_path, config, kind, message):
    with pytest.raises(ModelError, match=message):
        load_checkpoint(save(ultralytics_model(config, kind=kind), tmp_path))


@pytest.mark.parametrize("wrap", [lambda weights: weights, lambda weights: {"model": weights, "epoch": 3}])
def test_a_state_dict_gets_advice(tmp_path, wrap):
    torch.save(wrap(nn.Conv2d(3, 8, 1).state_dict()), tmp_path / "weights.pth")
    with pytest.raises(ModelError, match=r"state dict.*torch\.save"):
        load_checkpoint(tmp_path / "weights.pth")


@pytest.mark.parametrize("damage", [lambda data: data[:-500], lambda data: data[:9000] + bytes(64) + data[9064:]])
def test_refuses_a_damaged_file(tmp_path, damage):
    path = save(torch.ones(10_000), tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelError, match="damaged or cut short"):
        load_checkpoint(path)


@pytest.mark.parametrize(
    ("members", "message"), [(["m/data.pkl", "m/constants.pkl"], "TorchScript"), (["run/best.pt"], "Unpack it")]
)
def test_refuses_other_archives(tmp_path, members, message):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        for member in members:
            archive.writestr(member, "")
    with pytest.raises(ModelError, match=message):
        load_checkpoint(tmp_path / "model.pt")
