"""Turns the module tree in a checkpoint into a `Network`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from torch import nn

from fruitjet.core.errors import ModelError
from fruitjet.networks.checkpoints.pickle_file import StandIn, class_path
from fruitjet.networks.checkpoints.saved_modules import CODE_ADVICE, LAYERS, Saved, rebuild_layer
from fruitjet.networks.checkpoints.stock_blocks import BLOCKS
from fruitjet.networks.checkpoints.stock_heads import HEADS, extra_branches, main_inputs, rebuild_head
from fruitjet.networks.network import Network, Source, indices_in

_MODELS = {"Model", "DetectionModel", "YOLOv10DetectionModel", "SegmentationModel", "PoseModel"}
_CONTAINERS = {"Sequential", "ModuleList"}
# Parts that their owner's builder reads.
_INNER = {"DFL", "ImplicitA", "ImplicitM", "MultiheadAttention", "NonDynamicallyQuantizableLinear", "_LinearWithBias"}
_STOCK_MODULE = re.compile(
    r"(yolov[579]\.)?models\.(common|experimental|yolo)|ultralytics\.nn\.(tasks|modules(\.(block|conv|head|transformer))?)"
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


def find_head(model: Any) -> Any:
    """Every YOLO's head records its strides, and its number of levels or of classes."""
    parts = ((part, view(part).names()) for part in walk(model) if part is not model)
    heads = [part for part, names in parts if "stride" in names and names & {"nl", "nc"}]
    if not heads:
        raise ModelError(
            f"The checkpoint's {class_path(model)} is not built like a YOLO detector: no part of it is a head with "
            "strides. Export it to ONNX with its own tools, and give that file."
        )
    return heads[-1]


def rebuild_network(model: Any) -> Network:
    head_view = view(find_head(model))
    extras = {id(part) for name in extra_branches(head_view) for part in walk(head_view.value(name))}
    _refuse_unknown([part for part in walk(model) if id(part) not in extras and not _can_run(part)])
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
    head, taps = rebuild_head(last), main_inputs(last, last.value("f"))
    sources = [layer.value("f") for layer in layers]
    used = _used_layers(sources, taps)
    # Layers that only feed an auxiliary head keep their places, so that the others keep their numbers.
    rebuilt = [_rebuild(layer.module) if number in used else nn.Identity() for number, layer in enumerate(layers)]
    return Network(rebuilt, [source if number in used else -1 for number, source in enumerate(sources)], head, taps)


def _used_layers(sources: Sequence[Source], taps: Source) -> set[int]:
    used = {0, *(index % len(sources) for index in indices_in(taps))}
    for number in range(len(sources) - 1, 0, -1):
        if number in used:
            used.update(index % number for index in indices_in(sources[number]))
    return used


def view(module: Any) -> Saved:
    return Saved(module, _rebuild)


def stock_name(module: Any) -> str | None:
    """The class's name, if it comes from where the stock class of that name does."""
    home, name = type(module).__module__, type(module).__name__
    if home.startswith("torch.nn.modules."):
        return "BatchNorm2d" if name == "SyncBatchNorm" else name
    if name == "C2f_v2":  # from Torch-Pruning's example, which users paste into their own scripts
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
