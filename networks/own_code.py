"""Runs a checkpoint on the code that trained it, for networks that are not made of stock blocks."""

import copy
import io
import os
import pickle
import re
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fruitjet.core.errors import ModelError
from fruitjet.networks.checkpoints.pickle_file import Finder, StandIn, class_path
from fruitjet.networks.checkpoints.rebuilding import view, walk
from fruitjet.networks.checkpoints.stock_heads import rebuild_head
from fruitjet.networks.heads import Dense, Head, same_rows


def importing_from(folder: Path) -> Finder:
    """Puts `folder` first on this process's import path."""
    if not folder.is_dir():
        raise ModelError(f"{folder} is not a folder. Give --code the folder that the training ran in.")
    os.environ.setdefault("YOLO_OFFLINE", "true")  # importing Ultralytics would go online
    os.environ.setdefault("YOLO_AUTOINSTALL", "false")
    os.environ.setdefault("YOLOv5_AUTOINSTALL", "false")
    sys.path.insert(0, str(folder.resolve()))
    return partial(_find, folder)


def _find(folder: Path, module: str, name: str) -> Any:
    home = _script_defining(folder, name) if module == "__main__" else module
    if home is None:
        return None
    try:
        return pickle.Unpickler(io.BytesIO()).find_class(home, name)  # it knows the old names that PyTorch writes
    except (Exception, SystemExit) as error:  # it is the user's code
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == home.partition(".")[0]
        if is_absent or (isinstance(error, AttributeError) and home in sys.modules):
            return None  # our own blocks may know it
        raise ModelError(
            f"Importing {home} for {name} failed ({type(error).__name__}: {error}). "
            f"Check that {folder} holds the training code, and install what that needs."
        ) from error


def _script_defining(folder: Path, name: str) -> str | None:
    definition = re.compile(rf"^(class|def) {re.escape(name)}\b".encode(), re.MULTILINE)
    scripts = [script.stem for script in sorted(folder.glob("*.py")) if definition.search(script.read_bytes())]
    if len(scripts) > 1:
        raise ModelError(f"{name} is defined in {'.py and '.join(scripts)}.py. Give --code a folder with only one.")
    return scripts[0] if scripts else None


def adopt(model: Any) -> tuple[nn.Module, tuple[int, ...]]:
    """The model as a module that gives boxes and scores, and its strides.

    Our head takes the place of its own where the two agree, since ours exports to a plainer and faster graph.
    """
    _check_structure(model)
    model = model.float().eval()
    for layer in model.modules():
        if isinstance(layer, nn.Upsample):
            layer.recompute_scale_factor = None  # on in old checkpoints, where it would bake in the traced size
    head = model.model[-1]
    strides = tuple(int(stride) for stride in head.stride)
    own = _OwnDecoding(model)
    images = torch.rand(1, 3, 2 * max(strides), 3 * max(strides), generator=torch.Generator().manual_seed(0))
    with torch.no_grad(), suppress(ModelError, RuntimeError, TypeError, ValueError):
        swapped = copy.deepcopy(model)
        swapped.model[-1] = _OurDecoding(rebuild_head(view(swapped.model[-1])), head).eval()
        if same_rows(own(images), swapped(images)):
            return swapped, strides
    return own, strides


def _check_structure(model: Any) -> None:
    missing = sorted({class_path(part) for part in walk(model) if isinstance(part, StandIn)})
    if missing:
        raise ModelError(f"Cannot find {', '.join(missing)}. Give --code the folder with the code that defines it.")
    if not isinstance(getattr(model, "model", None), nn.Sequential) or not hasattr(model.model[-1], "stride"):
        raise ModelError(
            f"The checkpoint's {class_path(model)} is not built like a YOLO detector: a Sequential named model that "
            "ends in a head with strides. Export it to ONNX with its own tools, and give that file."
        )


class _OurDecoding(nn.Module):
    def __init__(self, head: Head, replaced: Any) -> None:
        super().__init__()
        self.head = head
        self.f, self.i = replaced.f, replaced.i  # how a YOLO model wires its layers

    def forward(self, maps: list[Tensor]) -> Dense:
        return self.head.decode(self.head(maps[: len(self.head.strides)]))


class _OwnDecoding(nn.Module):
    """Reads the dense output of a YOLOv5 or YOLOv8 style of model."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        head = model.model[-1]
        head.dynamic = True
        if getattr(head, "end2end", False):
            head.end2end = False

    def forward(self, images: Tensor) -> Dense:
        head = self.model.model[-1]
        if isinstance(getattr(head, "grid", None), list):  # a cached grid would be exported as a constant
            head.grid = [torch.zeros(1) for _ in head.grid]
        rows = _first_tensor(self.model(images))
        if rows.ndim == 3 and hasattr(head, "na") and rows.shape[2] == 5 + head.nc:
            scores = rows[..., 4:5] if head.nc == 1 else rows[..., 4:5] * rows[..., 5:]
        elif rows.ndim == 3 and rows.shape[1] == 4 + head.nc:
            rows = rows.transpose(1, 2)
            scores = rows[..., 4:]
        else:
            raise ModelError(
                f"The model's head gives a tensor of shape {list(rows.shape)}. fruitjet reads [1, 4 + classes, N], as "
                "YOLOv8 gives, and [1, N, 5 + classes] from anchors, as YOLOv5 gives."
            )
        centres, halves = rows[..., :2], rows[..., 2:4] / 2
        return torch.cat([centres - halves, centres + halves], 2), scores


def _first_tensor(output: Any) -> Tensor:
    while not isinstance(output, Tensor):
        output = next(iter(output.values() if isinstance(output, dict) else output))
    return output
