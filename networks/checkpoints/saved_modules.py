"""A module as a checkpoint stores it, and the rebuilding of PyTorch's own layers from that."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fruitjet.core.errors import ModelError
from fruitjet.networks.checkpoints.pickle_file import class_path

CODE_ADVICE = (
    "If you trust the checkpoint, add --code DIR, where DIR holds the code that trained it. For a command without "
    "that option, export it first: fruitjet export CHECKPOINT --code DIR -o model.onnx"
)

_LAYER_NAMES = """
    AdaptiveAvgPool2d AvgPool2d BatchNorm2d Conv2d ConvTranspose2d Dropout Dropout2d ELU GELU Hardsigmoid Hardswish
    Identity LeakyReLU Linear MaxPool2d Mish PReLU ReLU ReLU6 SiLU Sigmoid Upsample ZeroPad2d
"""
LAYERS: dict[str, type[nn.Module]] = {name: getattr(nn, name) for name in _LAYER_NAMES.split()}

# Left on modules by the YOLO model builders and by the thop profiler.
_BOOKKEEPING = {"training", "i", "f", "type", "np", "inplace", "total_ops", "total_params"}
_STOCK_FORWARDS = {"forward_fuse", "fuseforward", "forward_split"}
# In turn: a tensor; would write into a map that another branch reads; would bake the traced size into an export.
_NOT_COPIED = {"bias", "inplace", "recompute_scale_factor"}
_REQUIRED = object()


class Saved:
    """Notes which parts a builder reads. A part left over shows that the class only shares a stock class's name."""

    def __init__(self, module: Any, rebuild: Callable[[Any], nn.Module]) -> None:
        self.module = module
        self._rebuild = rebuild
        state = vars(module)
        members = {**state["_modules"], **state["_parameters"], **state["_buffers"]}
        self._parts = {name: part for name, part in {**state, **members}.items() if part is not None}
        self._members = set(members)
        self._read = set(_BOOKKEEPING)

    def __contains__(self, name: str) -> bool:
        return name in self._parts

    def __getitem__(self, name: str) -> Any:
        """A child, rebuilt."""
        return self._rebuild(self.value(name))

    def optional(self, name: str) -> nn.Module:
        """A child, rebuilt, or one that changes nothing."""
        return self._rebuild(self.value(name)) if name in self else nn.Identity()

    def value(self, name: str, default: Any = _REQUIRED) -> Any:
        self._read.add(name)
        if name not in self and default is _REQUIRED:
            raise self.modified(f"it has no {name}")
        return self._parts.get(name, default)

    def tensor(self, name: str) -> Tensor:
        if f"{name}_mask" in self:  # as torch.nn.utils.prune leaves it
            self.ignore(name)
            return self.tensor(f"{name}_orig") * self.tensor(f"{name}_mask")
        return self.value(name).detach().float().clone()

    def view(self, name: str) -> "Saved":
        """A child, as stored."""
        return Saved(self.value(name), self._rebuild)

    def names(self) -> set[str]:
        return set(self._parts)

    def child_names(self) -> list[str]:
        return [name for name in vars(self.module)["_modules"] if name in self]

    def ignore(self, *names: str) -> None:
        self._read.update(names)

    def ignore_settings(self) -> None:
        """For classes whose plain attributes change from release to release."""
        self._read.update(set(self._parts) - self._members)

    def is_buffer(self, name: str) -> bool:
        return name in vars(self.module)["_buffers"]

    def check_all_read(self) -> None:
        unread = [name for name in self._parts if name not in self._read and name != "forward"]
        extra = [name for name in unread if name in self._members or not name.startswith("_")]
        if extra:
            raise self.modified(f"it also holds {', '.join(extra)}")
        forward = self.value("forward", None)
        if forward is not None and _method_name(forward) not in _STOCK_FORWARDS:
            raise self.modified("its forward method was replaced")
        for hook in (*self.value("_forward_pre_hooks", {}).values(), *self.value("_forward_hooks", {}).values()):
            if not class_path(hook).startswith("torch.nn.utils.prune."):
                raise self.modified("it has a forward hook")

    def modified(self, evidence: str) -> ModelError:
        name = class_path(self.module)
        return ModelError(f"The checkpoint's {name} is not the stock class: {evidence}. {CODE_ADVICE}")


def _method_name(method: Any) -> Any:
    """A bound method is pickled as a call of getattr."""
    arguments = getattr(method, "arguments", ())
    return arguments[-1] if arguments else getattr(method, "__name__", None)


def setting_names(kind: type[nn.Module]) -> set[str]:
    return inspect.signature(kind).parameters.keys() - _NOT_COPIED


def rebuild_layer(saved: Saved, kind: type[nn.Module]) -> nn.Module:
    """A new FP32 layer. Its widths come from the weights, since some pruning scripts leave the stored ones stale."""
    settings = {name: saved.value(name) for name in setting_names(kind) if name in saved} | _widths(saved, kind)
    with torch.device("meta"):
        layer = kind(**settings)
    layer.load_state_dict(
        {name: saved.tensor(name).to(blank.dtype) for name, blank in layer.state_dict().items()}, assign=True
    )
    saved.ignore_settings()
    return layer


def _widths(saved: Saved, kind: type[nn.Module]) -> dict[str, Any]:
    if kind is nn.BatchNorm2d:
        return {"num_features": len(saved.value("running_mean"))}
    if kind not in (nn.Conv2d, nn.ConvTranspose2d, nn.Linear):
        return {}
    first, second = saved.tensor("weight").shape[:2]
    second *= saved.value("groups", 1)
    names = ("in_features", "out_features") if kind is nn.Linear else ("in_channels", "out_channels")
    widths = (first, second) if kind is nn.ConvTranspose2d else (second, first)
    return {**dict(zip(names, widths, strict=True)), "bias": "bias" in saved or "bias_mask" in saved}
