"""Stops a network before it fills the memory. A few bytes of description can ask for a map of any size."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only


class MemoryLimit(TorchFunctionMode):
    """Tries each PyTorch call on the meta device first, which gives the result's size without allocating it."""

    def __init__(self, gigabytes: float) -> None:
        super().__init__()
        self._gigabytes = gigabytes
        self._held: list[tuple[weakref.ref[Tensor], int]] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._held = [(tensor, size) for tensor, size in self._held if tensor() is not None]
        if sum(size for _, size in self._held) + _result_bytes(func, args, kwargs or {}) > self._gigabytes * 2**30:
            raise MemoryError(f"it needs over {self._gigabytes:g} GB for one picture")
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self._held.append((weakref.ref(result), result.nbytes))
        return result


def _result_bytes(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> int:
    args, kwargs = tree_map_only(Tensor, lambda x: x.to("meta"), (args, kwargs))
    try:
        with torch.device("meta"):
            return sum(x.nbytes for x in tree_leaves(func(*args, **kwargs)) if isinstance(x, Tensor))
    except RuntimeError:  # the call reads values, as `tolist` does, or the real one will fail too
        return 0
