"""Loads a detector from the checkpoint that its training wrote."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fruitjet.core.errors import FruitjetError, ModelError
from fruitjet.networks.blocks import Grey
from fruitjet.networks.checkpoints.memory_limit import MemoryLimit
from fruitjet.networks.checkpoints.pickle_file import unpickle
from fruitjet.networks.checkpoints.rebuilding import is_module, rebuild_network, view, walk
from fruitjet.networks.checkpoints.safetensors_file import DEFAULT_SIZE, Checkpoint, read_stored
from fruitjet.networks.checkpoints.saved_modules import CODE_ADVICE
from fruitjet.networks.network import Network
from fruitjet.networks.own_code import OwnDecoding, adopt, importing_from, with_our_head

__all__ = ["Checkpoint", "input_stride", "is_checkpoint", "load_checkpoint"]

_LARGEST_STRIDE = 128
_TRIAL_GIGABYTES = 4
_WRAPPERS = {
    "YOLO": "model",
    "AutoShape": "model",
    "DetectMultiBackend": "model",
    "DataParallel": "module",
    "DistributedDataParallel": "module",
}
_OTHER_TASKS = {
    r"OBB(Model|\d*)": "an oriented-box (OBB) model",
    r"Classify|ClassificationModel": "a classification model",
}


def load_checkpoint(path: Path, code: Path | None = None) -> Checkpoint:
    """Runs nothing from the file, unless `code` gives the folder that holds the classes which it names."""
    return _load_ours(path) if _is_safetensors(path) else _load_pickled(path, code)


def is_checkpoint(path: Path) -> bool:
    """Whether the file is a PyTorch archive or one of our checkpoints, and not an ONNX file."""
    return _start(path).startswith(b"PK") or _is_safetensors(path)


def _is_safetensors(path: Path) -> bool:
    return _start(path)[8:] == b'{"'


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(10)


def _load_ours(path: Path) -> Checkpoint:
    checkpoint = read_stored(path)
    try:
        with MemoryLimit(_TRIAL_GIGABYTES):
            classes = _try_out(checkpoint.network, _picture(3, 2 * checkpoint.stride))
        if classes != checkpoint.classes:
            raise ValueError(f"it gives {classes} classes, not {checkpoint.classes}")
    except FruitjetError:
        raise
    except Exception as error:  # layers that do not fit together fail in many ways
        raise ModelError(f"{path} is damaged: its network does not run ({error}). Copy it again.") from error
    return checkpoint


def _load_pickled(path: Path, code: Path | None) -> Checkpoint:
    stored = unpickle(path, None if code is None else importing_from(code))
    model = _find_model(stored, path)
    _refuse_other_tasks(model, path)
    size = _trained_size(stored, model)
    try:
        network, stride, classes = _runnable(model, size or DEFAULT_SIZE)
    except FruitjetError:
        raise
    except Exception as error:  # layers that do not fit together fail in many ways
        advice = CODE_ADVICE if code is None else f"Check that {code} holds the code that trained it."
        raise ModelError(f"The network in {path} does not run ({type(error).__name__}: {error}). {advice}") from error
    return Checkpoint(network, stride, classes, _names(model), size)


def _runnable(model: Any, size: int) -> tuple[nn.Module, int, int]:
    """The network for RGB pictures, the stride that their sides must be multiples of, and the number of classes."""
    network: nn.Module
    if isinstance(model, nn.Module):
        network, head_stride = adopt(model)
    else:
        network = rebuild_network(model).eval()
        head_stride = max(network.head.strides)
    channels, stride = 3, input_stride(network, head_stride)
    if stride is None:
        channels = _input_channels(model)
        stride = input_stride(network, head_stride, channels) if channels == 1 else None
    images = _picture(channels, 3 * stride if stride else size)  # with no stride, it may still run as it was trained
    classes = _try_out(network, images)
    if isinstance(network, OwnDecoding):
        network = with_our_head(network, images)
    if isinstance(network, Network):
        _check_strides(network, images)
    return _taking_colour(network) if channels == 1 else network, stride or head_stride, classes


@torch.no_grad()
def input_stride(network: nn.Module, least: int, channels: int = 3) -> int | None:
    """What the input's sides must be multiples of. A backbone may go down further than the head's levels."""
    while least <= _LARGEST_STRIDE:
        with suppress(AssertionError, RuntimeError, ValueError):  # maps that no longer fit together
            network(torch.zeros(1, channels, 3 * least, 5 * least))
            return least
        least *= 2
    return None


def _input_channels(model: Any) -> int:
    layout = vars(model).get("yaml")
    recorded = layout.get("channels", layout.get("ch")) if isinstance(layout, dict) else None
    first = next((vars(part)["in_channels"] for part in walk(model) if type(part).__name__ == "Conv2d"), 3)
    channels = first if first < 4 else recorded or 3  # a network may stack pixels as channels before its first filter
    if channels not in (1, 3):
        raise ModelError(f"The network takes {channels} channels, and fruitjet gives it colour or grey pictures only.")
    return channels


def _taking_colour(network: nn.Module) -> nn.Module:
    if not isinstance(network, Network):
        return nn.Sequential(Grey(), network).eval()
    network.layers[0] = nn.Sequential(Grey(), network.layers[0])
    return network.eval()


@torch.no_grad()
def _check_strides(network: Network, images: Tensor) -> None:
    found = tuple(images.shape[3] // level[0].shape[3] for level in network.raw(images))
    if found != network.head.strides:
        raise ValueError(f"its maps have strides {found}, but its head records {network.head.strides}")


def _picture(channels: int, side: int) -> Tensor:
    return torch.rand(1, channels, side, side, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def _try_out(network: nn.Module, images: Tensor) -> int:
    """Gives the number of classes."""
    boxes, scores = network(images)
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
            raise ModelError(f"{path} is {task}, and fruitjet needs upright boxes. Train a detection model.")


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
