import inspect
import json
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch
from torch import nn

from fruitjet.core.card import read_card
from fruitjet.core.errors import ModelError
from fruitjet.export.trainable_torch import load_trainable
from fruitjet.networks import attention, blocks
from fruitjet.networks.checkpoint import load_checkpoint
from fruitjet.networks.checkpoints.memory_limit import MemoryLimit
from fruitjet.networks.checkpoints.safetensors_file import save_checkpoint
from fruitjet.networks.graph import layers
from fruitjet.workflows.models import export_model

# Never write these again: they stand for the files that users keep. A new block or format gets a new file.
KEPT = Path(__file__).parent / "kept"
ANCHORS, DISTANCES = KEPT / "format-1-anchors.safetensors", KEPT / "format-1-distances.safetensors"
IMAGE = torch.linspace(0, 300, 3 * 16 * 16).sin().abs().reshape(1, 3, 16, 16)


@pytest.mark.parametrize("path", sorted(KEPT.glob("*.safetensors")), ids=lambda path: path.stem)
def test_files_from_earlier_releases_give_the_same_answers(path):
    checkpoint = load_checkpoint(path)
    assert (checkpoint.names, checkpoint.stride, checkpoint.trained_size) == (("ripe", "grön"), 8, 64)
    expected = json.loads(path.with_suffix(".json").read_text())
    for found, values in zip(checkpoint.network(IMAGE), expected, strict=True):
        torch.testing.assert_close(found[0], torch.tensor(values), rtol=1e-4, atol=1e-4)


def test_the_kept_files_hold_every_block():
    held = {type(module) for path in KEPT.glob("*.safetensors") for module in load_checkpoint(path).network.modules()}
    for home in (attention, blocks, layers):
        kinds = (kind for _, kind in inspect.getmembers(home, inspect.isclass) if kind.__module__ == home.__name__)
        assert set(kinds) <= held


def test_a_users_checkpoint_is_saved_exactly(yolov8, tmp_path):
    torch.save({"model": yolov8}, tmp_path / "best.pt")
    original = load_checkpoint(tmp_path / "best.pt")
    original.network.to(memory_format=torch.channels_last)
    save_checkpoint(original, tmp_path / "ours")
    loaded = load_checkpoint(tmp_path / "ours")
    assert replace(loaded, network=None) == replace(original, network=None)
    assert str(loaded.network) == str(original.network)
    torch.testing.assert_close(loaded.network.state_dict(), original.network.state_dict(), rtol=0, atol=0)
    assert all(parameter.requires_grad for parameter in loaded.network.parameters())


def test_export_carries_the_notes_to_the_card_and_accuracy_only_at_its_size(tmp_path):
    noted = replace(load_checkpoint(DISTANCES), origin="photos by Luke, CC BY 4.0", accuracy={"map50": 0.5})
    save_checkpoint(noted, tmp_path / "noted.safetensors")
    for size, accuracy in ((None, {"map50": 0.5}), (128, None)):
        export_model(tmp_path / "noted.safetensors", tmp_path / "model.onnx", size=size)
        card = read_card(tmp_path / "model.onnx")
        assert (card.origin, card.accuracy, card.names) == (noted.origin, accuracy, noted.names)


def test_a_tile_is_saved_and_reaches_the_card_and_comes_back(tmp_path):
    save_checkpoint(replace(load_checkpoint(DISTANCES), tile=320), tmp_path / "tiled.safetensors")
    assert export_model(tmp_path / "tiled.safetensors", tmp_path / "model.onnx").tile == 320
    assert load_trainable(tmp_path / "model.onnx").tile == 320


def test_a_network_of_other_classes_is_refused_and_the_old_file_stays(tmp_path):
    checkpoint = load_checkpoint(ANCHORS)
    checkpoint.network.layers.append(nn.Softplus())
    (tmp_path / "old").write_text("old")
    with pytest.raises(ModelError, match="holds a Softplus"):
        save_checkpoint(checkpoint, tmp_path / "old")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version":1', '"format_version":3', "has format 3.*Upgrade"),
        ('"kind":"Residual"', '"kind":"LSTM"', r"does not know \(LSTM\)"),
        ('"in_channels":3', '"device":"cpu","in_channels":3', r"does not know \(Conv2d.device\)"),
        ('"sources":[', '"gain":2,"sources":[', r"does not know \(Network.gain\)"),
        ('"stride":8', '"stride":100000', "needs over 4 GB"),
        ('"sources":[', '"side":200000,"sources":[', "needs over 4 GB"),
        ('"in_channels":3', '"in_channels":300000000000', "damaged"),
        ('"classes":2', '"classes":5', "2 classes, not 5"),
        ('"sources":[', '"sources":[40,', "damaged"),
        ('"names"', '"titles"', "damaged"),
        ("}", "", "damaged"),
    ],
)
def test_an_altered_description_is_explained(tmp_path, old, new, message):
    with safetensors.safe_open(ANCHORS, "pt") as file:
        metadata = {"fruitjet": file.metadata()["fruitjet"].replace(old, new, 1)}
    safetensors.torch.save_file(safetensors.torch.load_file(ANCHORS), tmp_path / "altered", metadata)
    with pytest.raises(ModelError, match=message):
        load_checkpoint(tmp_path / "altered")


def test_the_memory_limit_counts_all_that_is_still_held():
    count = layers.Operator("Range", [0, 50_000, 1], {})  # 400 kB
    with MemoryLimit(1 / 1024):
        for _ in range(3):
            count([])
        with pytest.raises(MemoryError):
            [count([]) for _ in range(3)]


def test_a_reader_of_format_1_is_turned_away(tmp_path):
    """It would skip the settings that it does not know, such as YOLO12's areas, and give wrong boxes."""
    save_checkpoint(load_checkpoint(ANCHORS), tmp_path / "saved")
    with safetensors.safe_open(tmp_path / "saved", "pt") as file:
        assert json.loads(file.metadata()["fruitjet"])["format_version"] == 2


@pytest.mark.parametrize("length", [40, -1])
def test_a_file_that_is_cut_short_is_explained(tmp_path, length):
    (tmp_path / "short").write_bytes(ANCHORS.read_bytes()[:length])
    with pytest.raises(ModelError, match="cut short"):
        export_model(tmp_path / "short", tmp_path / "model.onnx")
