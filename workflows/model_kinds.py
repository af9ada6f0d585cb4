"""Tells what a MODEL argument is from its content, since names and suffixes mislead."""

import enum
import re
from pathlib import Path

from fruitjet.core.card import find_card
from fruitjet.core.errors import ModelError
from fruitjet.runtime.bundled import locate_model

MAX_BYTES = 2**31  # the most that an ONNX file can hold

# PyTorch's zip archive, or a safetensors file with our description in it.
_CHECKPOINT = rb'PK\x03\x04|.{8}\{"__metadata__":\{"fruitjet":'
_ENGINE = (
    "is a TensorRT engine, which loads only on the GPU and TensorRT version that built it and cannot be checked. "
    "Give the .pt or .onnx file that it was made from: fruitjet builds and caches its own engine."
)
_FIRST = "Give the path of a checkpoint or an .onnx file, before the source or the data."
_ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
# By how a file starts: what it is, and what to do.
_NOT_MODELS = (
    (rb"\Z", "is empty. Copy or download it again."),
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model. Fetch the model with: git lfs pull"),
    (rb"(?i)\s*<(!doctype|html)", "is a web page, not a model. Download it again, from the link to the raw file."),
    (rb"[fp]trt", _ENGINE),
    (
        rb'.{8}\{"',
        "holds weights but no network (safetensors). Give the .pt file that training wrote, or an ONNX file.",
    ),
    (rb'.{4}\{"', _ENGINE),  # Ultralytics puts a length and some JSON before the plan
    (
        rb"\x80[\x02-\x05]",
        "is a bare pickle, as PyTorch wrote before 1.6. Load it where it was trained, and save it again with "
        "torch.save from PyTorch 1.6 or later.",
    ),
)


class Kind(enum.Enum):
    MODEL_FILE = "a model file"
    CHECKPOINT = "a checkpoint"
    FOREIGN_ONNX = "another tool's ONNX file"


def kind_of(path: Path) -> Kind:
    start = _read_start(path)
    if re.match(_CHECKPOINT, start, re.DOTALL):
        return Kind.CHECKPOINT
    for pattern, advice in _NOT_MODELS:
        if re.match(pattern, start, re.DOTALL):
            raise ModelError(f"{path} {advice}")
    try:
        return Kind.FOREIGN_ONNX if find_card(path) is None else Kind.MODEL_FILE
    except ModelError as error:
        if path.suffix.lower() in _ENGINE_SUFFIXES:  # a plan's first bytes are not documented
            raise ModelError(f"{path} {_ENGINE}") from error
        if not start.startswith(b"\x08"):  # ONNX files open with their IR version
            raise ModelError(f"{path} is neither a PyTorch checkpoint nor an ONNX file. {_FIRST}") from error
        raise


def names_a_file(model: str) -> bool:
    return locate_model(Path(model)).is_file()


def require_model(model: Path) -> Path:
    """Gives its file. This comes before other checks, which would blame a sound model given in the wrong place."""
    file = locate_model(model)
    kind_of(file)
    return file


def _read_start(path: Path) -> bytes:
    if not path.is_file():
        if re.match(r"\w{2,}:", str(path)):  # not repeated, since a camera's address may hold a password
            raise ModelError("The model must be a file, not an address or a camera. Give the model first.")
        problem = "is not a file" if path.exists() else "does not exist"
        raise ModelError(f"The model {path} {problem}. {_FIRST}")
    if path.stat().st_size > MAX_BYTES:
        raise ModelError(f"{path} is over {MAX_BYTES // 2**30} GB, far more than a detector. Check the path.")
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
