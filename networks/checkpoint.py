"""Loads a detector from the checkpoint that its training wrote."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fruitjet.core.errors import FruitjetError, ModelError
from fruitjet.networks.checkpoints.pickle_file import unpickle
from fruitjet.networks.checkpoints.rebuilding import is_module, rebuild_network, view, walk
from fruitjet.networks.checkpoints.safetensors_file import Checkpoint, read_stored
from fruitjet.networks.checkpoints.saved_modules import CODE_ADVICE
from fruitjet.networks.own_code import adopt, importing_from

__all__ = ["Checkpoint", "is_checkpoint", "load_checkpoint"]

_WRAPPERS = {
    "YOLO": "model",
    "AutoShape": "model",
    "DetectMultiBackend": "model",
    "DataParallel": "module",
    "DistributedDataParallel": "module",
}
_OTHER_TASKS = {
    r"Segment(ationModel|\d*)|ISegment": "a segmentation model",
    r"Pose(Model|\d*)|IKeypoint": "a pose model",
    r"OBB(Model|\d*)": "an oriented-box (OBB) model",
    r"Classify|ClassificationModel": "a classification model",
}


def load_checkpoint(path: Path, code: Path | None = None) -> Checkpoint:
    """Runs nothing from the file, unless `code` gives the folder that holds the classes which it names."""
    return _load_ours(path) if _start(path)[8:] == b'{"' else _load_pickled(path, code)


def is_checkpoint(path: Path) -> bool:
    """Rather than an ONNX file."""
    return _start(path).startswith(b"PK") or _start(path)[8:] == b'{"'


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(10)


def _load_ours(path: Path) -> Checkpoint:
    checkpoint = read_stored(path)
    try:
        classes = _try_out(checkpoint.network, checkpoint.stride)
        if classes != checkpoint.classes:
            raise ValueError(f"it gives {classes} classes, not {checkpoint.classes}")
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{path} is damaged: its network does not run ({error}). Copy it again.") from error
    return checkpoint


def _load_pickled(path: Path, code: Path | None) -> Checkpoint:
    stored = unpickle(path, None if code is None else importing_from(code))
    model = _find_model(stored, path)
    _refuse_other_tasks(model, path)
    try:
        network, strides = adopt(model) if isinstance(model, nn.Module) else _rebuilt(model)
        classes = _try_out(network.eval(), max(strides))
    except FruitjetError:
        raise
    except Exception as error:  # layers that do not fit together fail in many ways
        advice = CODE_ADVICE if code is None else f"Check that {code} holds the code that trained it."
        raise ModelError(f"The network in {path} does not run ({type(error).__name__}: {error}). {advice}") from error
    return Checkpoint(network, max(strides), classes, _names(model), _trained_size(stored, model))


def _rebuilt(model: Any) -> tuple[nn.Module, tuple[int, ...]]:
    network = rebuild_network(model).eval()
    strides = network.head.strides
    side = 2 * max(strides)
    found = tuple(side // level[0].shape[-1] for level in network.raw(torch.zeros(1, 3, side, side)))
    if found != strides:
        raise ValueError(f"its maps have strides {found}, but its head records {strides}")
    return network, strides


@torch.no_grad()
def _try_out(network: nn.Module, stride: int) -> int:
    """Gives the number of classes."""
    boxes, scores = network(torch.full((1, 3, 2 * stride, 2 * stride), 0.5))
    if not (boxes.isfinite().all() and scores.isfinite().all()):
        raise ModelError("The network gives NaN or infinity: its training diverged. Use an earlier checkpoint.")
    return scores.shape[2]


def _find_model(stored: Any, path: Path) -> Any:
    # The averaged weights are the ones that training validated.
    candidates = [stored.get("ema"), stored.get("model")] if isinstance(stored, dict) else [stored]
    model = next(filter(is_module, candidates), None)
    if model is None:
        raise ModelError(
            f"{path} holds no network, as when only a state dict is saved. Give the checkpoint that training wrote, "
            'such as best.pt, or load the weights into their model and save it whole: torch.save(model, "full.pt")'
        )
    while type(model).__name__ in _WRAPPERS:
        model = view(model).value(_WRAPPERS[type(model).__name__])
    return model


def _refuse_other_tasks(model: Any, path: Path) -> None:
    classes = {type(module).__name__ for module in walk(model)}
    for pattern, task in _OTHER_TASKS.items():
        if any(re.fullmatch(pattern, name) for name in classes):
            raise ModelError(f"{path} is {task}, and fruitjet runs box detectors only. Train a detection model.")


def _names(model: Any) -> tuple[str, ...]:
    names = vars(model).get("names")
    if isinstance(names, dict):
        names = [names.get(index, names.get(str(index))) for index in range(len(names))]
    if isinstance(names, list | tuple) and all(isinstance(name, str | int | float) for name in names):
        return tuple(map(str, names))
    return ()


def _trained_size(stored: Any, model: Any) -> int | None:
    records = [stored.get("train_args"), stored.get("opt")] if isinstance(stored, dict) else []
    for record in (*records, vars(model).get("args")):
        size = record.get("imgsz") if isinstance(record, dict) else getattr(record, "imgsz", None)
        if isinstance(size, list | tuple):
            size = max(size, default=None)
        if isinstance(size, int) and size > 0:
            return size
    return None
