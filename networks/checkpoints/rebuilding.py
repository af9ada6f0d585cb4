"""Turns the module tree in a checkpoint into a `Network`."""

import re
from collections.abc import Iterator
from typing import Any

from torch import nn

from fruitjet.core.errors import ModelError
from fruitjet.networks.checkpoints.pickle_file import StandIn, class_path
from fruitjet.networks.checkpoints.saved_modules import CODE_ADVICE, LAYERS, Saved, rebuild_layer
from fruitjet.networks.checkpoints.stock_blocks import BLOCKS
from fruitjet.networks.checkpoints.stock_heads import HEADS, rebuild_head
from fruitjet.networks.network import Network

_MODELS = {"Model", "DetectionModel", "YOLOv10DetectionModel"}
_CONTAINERS = {"Sequential", "ModuleList"}
# Parts that their owner's recipe reads.
_INNER = {"DFL", "ImplicitA", "ImplicitM", "MultiheadAttention", "NonDynamicallyQuantizableLinear", "_LinearWithBias"}
_STOCK_MODULE = re.compile(
    r"(yolov[57]\.)?models\.(common|experimental|yolo)|ultralytics\.nn\.(tasks|modules(\.(block|conv|head|transformer))?)"
)


def is_module(value: Any) -> bool:
    return isinstance(value, StandIn | nn.Module) and "_modules" in vars(value)


def walk(module: Any) -> Iterator[Any]:
    yield module
    for child in vars(module)["_modules"].values():
        if is_module(child):
            yield from walk(child)


def _can_run(module: Any) -> bool:
    """Whether its own code was loaded, and that of everything in it."""
    return not any(isinstance(part, StandIn) for part in walk(module))


def rebuild_network(model: Any) -> Network:
    _refuse_unknown([part for part in walk(model) if not _can_run(part)])
    if stock_name(model) not in _MODELS:
        raise ModelError(f"The checkpoint's {class_path(model)} is not a stock YOLO detector. {CODE_ADVICE}")
    saved = view(model)
    stack = saved.view("model")
    *layers, last = (stack.view(name) for name in stack.child_names())
    if stock_name(last.module) not in HEADS:
        raise saved.modified(f"it ends in {class_path(last.module)}")
    saved.ignore("criterion")
    saved.ignore_settings()
    saved.check_all_read()
    head = rebuild_head(last)
    taps = last.value("f")[: len(head.strides)]  # any others feed an auxiliary head
    return Network([_rebuild(layer.module) for layer in layers], [layer.value("f") for layer in layers], head, taps)


def view(module: Any) -> Saved:
    return Saved(module, _rebuild)


def stock_name(module: Any) -> str | None:
    """The class's name, if it comes from where the stock class of that name does."""
    home, name = type(module).__module__, type(module).__name__
    if home.startswith("torch.nn.modules."):
        return "BatchNorm2d" if name == "SyncBatchNorm" else name
    if name == "C2f_v2":  # Torch-Pruning's recipe, which users paste into their own scripts
        return name
    return name if _STOCK_MODULE.fullmatch(home) and name not in LAYERS else None


def _refuse_unknown(modules: list[Any]) -> None:
    known = {*_MODELS, *_CONTAINERS, *_INNER, *LAYERS, *BLOCKS, *HEADS}
    unknown = sorted({class_path(module) for module in modules if stock_name(module) not in known})
    if unknown:
        raise ModelError(
            f"The checkpoint uses classes that fruitjet does not know: {', '.join(unknown)}. {CODE_ADVICE}"
        )


def _rebuild(module: Any) -> nn.Module:
    name, saved = stock_name(module), view(module)
    if name in _CONTAINERS:
        rebuilt: nn.Module = nn.Sequential(*(saved[child] for child in saved.child_names()))
    elif name in LAYERS:
        rebuilt = rebuild_layer(saved, LAYERS[name])
    elif _can_run(module):
        return module.float()
    elif name in BLOCKS:
        rebuilt = BLOCKS[name](saved)
    else:
        raise saved.modified("it stands where no stock network has it")
    saved.check_all_read()
    return rebuilt
