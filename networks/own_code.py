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
from fruitjet.networks.checkpoints.rebuilding import find_head, view, walk
from fruitjet.networks.checkpoints.stock_heads import main_inputs, rebuild_head
from fruitjet.networks.heads import Dense, same_rows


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


def adopt(model: Any) -> tuple[nn.Module, int]:
    """The model as a module that gives boxes and scores, and its head's largest stride."""
    missing = sorted({class_path(part) for part in walk(model) if isinstance(part, StandIn)})
    if missing:
        raise ModelError(f"Cannot find {', '.join(missing)}. Give --code the folder with the code that defines it.")
    model = model.float().eval()
    for layer in model.modules():
        if isinstance(layer, nn.Upsample):
            layer.recompute_scale_factor = None  # on in old checkpoints, where it would bake in the traced size
    head = find_head(model)
    return OwnDecoding(model, head).eval(), int(max(head.stride))


@torch.no_grad()
def with_our_head(own: "OwnDecoding", images: Tensor) -> nn.Module:
    """Our head takes the place of the model's where the two agree, since ours exports to a plainer, faster graph."""
    with suppress(AttributeError, ModelError, RuntimeError, TypeError, ValueError):
        swapped = copy.deepcopy(own.model)
        swapped.model[-1] = _OurDecoding(swapped.model[-1]).eval()
        if same_rows(own(images), swapped(images), exact=True):
            return swapped
    return own


class _OurDecoding(nn.Module):
    def __init__(self, replaced: Any) -> None:
        super().__init__()
        self.head = rebuild_head(view(replaced))
        self.f, self.i = main_inputs(view(replaced), replaced.f), replaced.i  # how a YOLO model wires its layers

    def forward(self, maps: list[Tensor]) -> Dense:
        return self.head.decode(self.head(maps))


class OwnDecoding(nn.Module):
    """Reads the dense output of a model in the style of YOLOv5, v6 or v8."""

    def __init__(self, model: Any, head: Any) -> None:
        super().__init__()
        self.model = model
        self._head = (head,)  # not a child, since it is one of the model's
        head.dynamic = True
        if getattr(head, "end2end", False):
            head.end2end = False

    def forward(self, images: Tensor) -> Dense:
        (head,) = self._head
        if isinstance(getattr(head, "grid", None), list):  # a cached grid would be exported as a constant
            head.grid = [torch.zeros(1) for _ in head.grid]
        rows = _table(self.model(images))
        classes, spare = head.nc, getattr(head, "nm", 0) + getattr(head, "nk", 0)  # masks and key points come last
        has_objectness = hasattr(head, "na") or getattr(head, "no", None) == 5 + classes
        if rows.ndim == 3 and has_objectness and rows.shape[2] == 5 + classes + spare:
            is_untrained = classes == 1 and getattr(head, "na", 1) > 1  # YOLOv5 and v7 never train a lone class
            scores = rows[..., 4:5] if is_untrained else rows[..., 4:5] * rows[..., 5 : 5 + classes]
        elif rows.ndim == 3 and rows.shape[1] == 4 + classes + spare:
            rows = rows.transpose(1, 2)
            scores = rows[..., 4 : 4 + classes]
        else:
            raise ModelError(
                f"The model's head gives a tensor of shape {list(rows.shape)}. fruitjet reads [1, 4 + classes, N], as "
                "YOLOv8 gives, and [1, N, 5 + classes], as YOLOv5 and v6 give. "
                "Export it to ONNX with its own tools, and give that file."
            )
        centres, halves = rows[..., :2], rows[..., 2:4] / 2
        return torch.cat([centres - halves, centres + halves], 2), scores


def _table(output: Any) -> Tensor:
    """The first tensor, except that YOLOv9 lists tables of one shape, and the main head's comes last."""
    while not isinstance(output, Tensor):
        parts = list(output.values() if isinstance(output, dict) else output)
        are_tables = all(isinstance(part, Tensor) and part.ndim == 3 and part.shape == parts[0].shape for part in parts)
        output = parts[-1 if are_tables and isinstance(output, list) else 0]
    return output
