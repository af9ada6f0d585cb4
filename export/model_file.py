"""Writes a model file: an ONNX graph that keeps the contract, with its card."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Optional, Sequence

import onnx

from fruitjet.core.card import CARD_KEY, ModelCard, read_card
from fruitjet.core.errors import ModelError
from fruitjet.core.files import replacing
from fruitjet.engines.base import EngineRequest

OPSET = 13  # the most that TensorRT 8.2 parses
IR_VERSION = 7
# Ultralytics would read our boxes as its scores. It takes this key for a number, so it stops and shows the text.
_NOT_FOR_ULTRALYTICS = {"stride": "First run: fruitjet export MODEL --format ultralytics -o FILE.onnx"}


def write_model_file(model: onnx.ModelProto, card: ModelCard, path: Path) -> None:
    onnx.helper.set_model_props(model, {CARD_KEY: json.dumps(card.to_json()), **_NOT_FOR_ULTRALYTICS})
    with replacing(path) as partial:
        partial.write_bytes(model.SerializeToString())


def copy_model_file(source: Path, output: Path, size: Optional[int], names: Optional[Sequence[str]]) -> ModelCard:
    """The same graph, with another default size or other names if they are given."""
    card = read_card(source)
    EngineRequest(source, card, size=size)  # refuses a size that no engine would take
    if names is not None:
        check_name_count(names, len(card.names), "the names file")
        card = replace(card, names=tuple(names))
    if size is not None and size != card.size:
        card = replace(card, size=size, accuracy=None)  # it was measured at the old size
    write_model_file(onnx.load_from_string(source.read_bytes()), card, output)
    return card


def check_name_count(names: Sequence[str], classes: int, holder: str) -> None:
    if len(names) != classes:
        raise ModelError(
            f"The network has {classes} classes, but {holder} has {len(names)} names. "
            "Give one name for each class, in order: fruitjet export --names FILE"
        )
