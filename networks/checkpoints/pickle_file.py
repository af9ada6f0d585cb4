"""Reads a PyTorch checkpoint without running it.

A pickle names functions to call. Only those that rebuild tensors and plain containers are; every other name, PyTorch's
own layers included, becomes a `StandIn` that keeps what it was given and does nothing.
"""

import collections
import functools
import pickle
import types
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from fruitjet.core.errors import FruitjetError, ModelError

Finder = Callable[[str, str], Any]  # from a module's and a member's name to the member, or to None


class StandIn:
    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)

    def __call__(self, *arguments: Any) -> "StandIn":
        return StandIn(*arguments)

    def __setitem__(self, key: Any, value: Any) -> None:
        """Pickle fills a subclass of dict through this."""

    def extend(self, values: Any) -> None:
        """Pickle fills a subclass of list through this."""


@functools.cache
def stand_in_class(module: str, name: str) -> type[StandIn]:
    return type(name, (StandIn,), {"__module__": module})


_ALLOWED = {
    "collections.OrderedDict": collections.OrderedDict,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_parameter": torch._utils._rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "dill._dill._create_type": lambda _, name, *__: stand_in_class("__main__", name),  # a script's class, by value
}


def class_path(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"


def unpickle(path: Path, find_trusted: Finder | None = None) -> Any:
    """`find_trusted` supplies real classes in place of stand-ins, and so lets the file run any code."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = _ALLOWED.get(f"{module}.{name}") or (find_trusted and find_trusted(module, name))
            return stand_in_class(module, name) if found is None else found

    restricted = types.SimpleNamespace(__name__=__name__, Unpickler=Unpickler)
    try:
        _check_archive(path)
        with path.open("rb") as file:  # given a path, PyTorch would choose a reader by its suffix
            return torch.load(file, map_location="cpu", pickle_module=restricted, weights_only=False)
    except FruitjetError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise ModelError(f"{path} is damaged or cut short ({error}). Copy it again.") from error


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = {name.partition("/")[2] for name in archive.namelist()}
        damaged = "data.pkl" in members and archive.testzip()  # PyTorch skips the checksums
    if "constants.pkl" in members:  # torch.load would run it
        raise ModelError(f"{path} is a TorchScript export. Give the checkpoint that training wrote, such as best.pt.")
    if "data.pkl" not in members:
        raise ModelError(f"{path} is a zip archive, not a checkpoint. Unpack it, and give the .pt or .onnx file in it.")
    if damaged:
        raise zipfile.BadZipFile(f"wrong checksum for {damaged}")
