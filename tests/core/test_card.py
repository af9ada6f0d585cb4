import json
from dataclasses import replace

import onnx
import pytest

from fruitjet.core.card import ModelCard, find_card, read_card
from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import Shape
from fruitjet.export.model_file import write_model_file
from tests.support.blobs import blob_graph

# Users hold files with exactly this card, so it must always open.
FORMAT_1 = {
    "format_version": 1,
    "names": ["ripe", "草莓"],
    "stride": 32,
    "size": 640,
    "origin": "best.pt",
    "parameters": 3006233,
    "gflops": 8.1,
    "precision": "int8",
    "trained_size": 512,
    "fixed_shape": [384, 640],
    "accuracy": {"map50": 0.5},
}
CARD = ModelCard(("ripe", "草莓"), 32, 640, "best.pt", 3006233, 8.1, "int8", 512, Shape(384, 640), {"map50": 0.5})


def save_with(path, **metadata):
    model = blob_graph()
    onnx.helper.set_model_props(model, metadata)
    path.write_bytes(model.SerializeToString())
    return path


def test_format_1_opens_whole(tmp_path):
    assert read_card(save_with(tmp_path / "m.onnx", author="x", fruitjet=json.dumps(FORMAT_1))) == CARD


def test_a_card_survives_writing(tmp_path):
    write_model_file(blob_graph(), CARD, tmp_path / "m.onnx")
    assert read_card(tmp_path / "m.onnx") == CARD


def test_only_a_tiled_card_is_closed_to_readers_of_format_1():
    tiled = replace(CARD, tile=640)
    assert (CARD.to_json()["format_version"], tiled.to_json()["format_version"]) == (1, 2)
    assert ModelCard.from_json(tiled.to_json()) == tiled


def test_another_tools_file_has_no_card(tmp_path):
    path = save_with(tmp_path / "m.onnx", names="{0: 'a'}")
    assert find_card(path) is None
    with pytest.raises(ModelError, match="fruitjet export"):
        read_card(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [(json.dumps({**FORMAT_1, "format_version": 3}), "Upgrade"), ("{", "damaged"), ("[]", "damaged")],
)
def test_an_unreadable_card_is_explained(tmp_path, text, message):
    with pytest.raises(ModelError, match=message):
        read_card(save_with(tmp_path / "m.onnx", fruitjet=text))


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_a_cut_file_is_explained(tmp_path, blob_model, kept):
    data = blob_model.read_bytes()
    (tmp_path / "m.onnx").write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(ModelError, match="cut short"):
        read_card(tmp_path / "m.onnx")
