"""The model card: what a model file says about itself, as JSON in its ONNX metadata."""

import json
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Dict, Iterator, Optional, Tuple

from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import Shape

FORMAT_VERSION = 2  # 2 added `tile`
CARD_KEY = "fruitjet"
INPUT = "images"
OUTPUTS = ("boxes", "scores")

_GRAPH_FIELD, _METADATA_FIELD = 7, 14  # of ONNX's ModelProto


@dataclass(frozen=True)
class ModelCard:
    names: Tuple[str, ...]
    stride: int
    size: int  # the long side that the model runs at by default
    origin: str  # what it was made from, in words
    parameters: int = 0
    gflops: float = 0.0  # at 640x640
    precision: str = "fp32"  # or "int8"
    trained_size: Optional[int] = None
    fixed_shape: Optional[Shape] = None  # set where the graph accepts no other input
    accuracy: Optional[Dict[str, Any]] = None
    tile: Optional[int] = None  # the side, in a photo's pixels, of the tiles that it was trained on and runs on

    def to_json(self) -> Dict[str, Any]:
        # A reader of format 1 would run a tiled model on whole photos, so only such a model is closed to it.
        return {"format_version": FORMAT_VERSION if self.tile else 1, **vars(self)}

    @classmethod
    def from_json(cls, stored: Dict[str, Any]) -> "ModelCard":
        if stored["format_version"] > FORMAT_VERSION:
            raise ModelError(
                f"This model file has format {stored['format_version']}, and this fruitjet reads up to "
                f"{FORMAT_VERSION}. Upgrade fruitjet."
            )
        values = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
        values["names"] = tuple(values["names"])
        if values.get("fixed_shape"):
            values["fixed_shape"] = Shape(*values["fixed_shape"])
        return cls(**values)


def find_card(path: Path) -> Optional[ModelCard]:
    """The card of an ONNX file, or None if another tool wrote the file."""
    try:
        data = path.read_bytes()
        parts = list(_fields(memoryview(data)))
        if _GRAPH_FIELD not in (number for number, _ in parts):
            raise ValueError("no graph")
        entries = [dict(_fields(value)) for number, value in parts if number == _METADATA_FIELD]
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    except (IndexError, ValueError) as error:
        if re.match(rb'PK\x03\x04|.{8}\{"', data, re.DOTALL):  # as PyTorch and safetensors files begin
            raise ModelError(
                f"{path} is a checkpoint, not a model file. Convert it: fruitjet export {path} -o model.onnx"
            ) from error
        raise ModelError(f"{path} is not an ONNX file, or is cut short. Copy or export it again.") from error
    for entry in entries:
        if entry.get(1) == CARD_KEY.encode():
            try:
                return ModelCard.from_json(json.loads(bytes(entry[2])))
            except (KeyError, TypeError, ValueError) as error:
                raise ModelError(f"The card in {path} is damaged. Export the model again.") from error
    return None


def read_card(path: Path) -> ModelCard:
    card = find_card(path)
    if card is None:
        raise ModelError(f"{path} is not a fruitjet model file. Convert it: fruitjet export {path} -o model.onnx")
    return card


def _fields(message: memoryview) -> Iterator[Tuple[int, memoryview]]:
    """A protobuf message's length-delimited fields. Importing onnx for this would slow every start on a board."""
    position = 0
    while position < len(message):
        key, position = _varint(message, position)
        value, position = _varint(message, position)
        if key & 7 == 2 and position + value <= len(message):
            yield key >> 3, message[position : position + value]
            position += value
        elif key & 7 != 0 or key == 0:
            raise ValueError("not a whole protobuf message")


def _varint(message: memoryview, start: int) -> Tuple[int, int]:
    value = 0
    for index in range(10):
        byte = message[start + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("endless number")
