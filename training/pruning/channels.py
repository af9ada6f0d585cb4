"""Follows every channel through a forward pass, to find those that must leave together.

Each tensor carries a name for each of its channels. An operation that joins tensors value by value makes their names
one. An operation that is not known to treat channels apart fixes those that it reads: no guess is ever made.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from fruitjet.networks.graph.layers import Select
from fruitjet.networks.network import Network
from fruitjet.training.pruning.groups import Group, Side, Slice, is_dense, is_depthwise

_FIXED = 0  # the name of every channel that must stay

_VALUE_BY_VALUE = """
    abs add clamp clone contiguous div double dropout dropout2d elu erf exp expand float gelu hardsigmoid hardswish
    hardtanh leaky_relu log maximum minimum mish mul neg pow reciprocal relu relu6 selu sigmoid silu softplus sqrt sub
    tanh to
"""
_SPATIAL = "adaptive_avg_pool2d avg_pool2d flatten interpolate max_pool2d pad"
_ALONG_AXES = "amax amin mean select softmax sum unsqueeze"


@torch.no_grad()
def traced_groups(network: Network) -> list[Group]:
    """The network is in eval mode, and keeps hooks afterwards: give a copy."""
    tracer = _Tracer()
    for name, layer in network.named_modules():
        if _can_narrow(layer):
            tracer.watch(name, layer)
    with tracer:
        raw = network.raw(network.probe()[:1])
    for level in raw:
        tracer.fix(level)
    return tracer.groups()


class _Tracer(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._names = WeakIdKeyDictionary()
        self._parents = [_FIXED]  # a forest of the names that have been made one
        self._sides: dict[tuple[str, Side], list[int]] = {}
        self._selects: set[str] = set()
        self._in_layer = False

    def watch(self, name: str, layer: nn.Module) -> None:
        def enter(*_: Any) -> None:
            self._in_layer = True

        def leave(_: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            self._names[output] = self._through_layer(name, layer, self._of(inputs[0]), output.shape[1])
            self._in_layer = False

        layer.register_forward_pre_hook(enter)
        layer.register_forward_hook(leave)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        inputs, name = list(_tensors([args, list((kwargs or {}).values())])), func.__name__.strip("_")
        if self._in_layer or name == "shape_as_tensor" or not list(_tensors([result])):
            return result
        names = self._through_function(name, args, kwargs or {}, inputs, result)
        if names is None:
            self.fix(inputs)
        else:
            self._names[result] = names
        return result

    def fix(self, tensors: Sequence[Tensor]) -> None:
        for x in tensors:
            for name in self._names.get(x, ()):
                self._join(name, _FIXED)

    def groups(self) -> list[Group]:
        """Channels that the same layers hold are one group."""
        places: dict[int, dict[tuple[str, Side], list[int]]] = defaultdict(lambda: defaultdict(list))
        for side, names in self._sides.items():
            for index, name in enumerate(names):
                places[self._root(name)][side].append(index)
        places.pop(_FIXED, None)
        alike = defaultdict(list)
        for held in places.values():
            alike[tuple((side, len(indices)) for side, indices in held.items())].append(held)
        return [self._group(channels) for channels in alike.values() if len(channels) > 1]

    def _group(self, channels: Sequence[dict[tuple[str, Side], list[int]]]) -> Group:
        slices = []
        for side in channels[0]:
            pairs = [(index, channel) for channel, held in enumerate(channels) for index in held[side]]
            slices.append(Slice(*side, *torch.tensor(sorted(pairs)).T))
        selections = tuple(part for part in slices if part.layer in self._selects and part.side == "in")
        return Group(len(channels), tuple(part for part in slices if part.layer not in self._selects), selections)

    def _through_layer(self, name: str, layer: nn.Module, inputs: list[int], width: int) -> list[int]:
        outputs = inputs
        if isinstance(layer, Select):
            self._selects.add(name)
            outputs = [inputs[channel] for channel in layer.channels]
        elif is_dense(layer):
            outputs = list(range(len(self._parents), len(self._parents) + width))
            self._parents += outputs
        if outputs is not inputs:
            self._hold(name, "in", inputs)
        self._hold(name, "out", outputs)
        return outputs

    def _hold(self, layer: str, side: Side, names: list[int]) -> None:
        for earlier, name in zip(self._sides.setdefault((layer, side), names), names, strict=True):
            self._join(earlier, name)  # a layer may run twice

    def _through_function(self, name: str, args: Any, kwargs: Any, inputs: list[Tensor], result: Any) -> Any:
        """The names of the result's channels, or None where they are unknown."""
        if not (inputs and isinstance(result, Tensor) and result.ndim > 1):
            return None
        if name == "cat" and (args[1] if len(args) > 1 else kwargs.get("dim", 0)) % result.ndim == 1:
            return [channel for x in inputs for channel in self._of(x)]
        if name == "cat" or name in _VALUE_BY_VALUE.split():
            return self._joined(inputs, result)
        keeps_channels = inputs[0].shape[:2] == result.shape[:2] and _spares_channels(name, args, kwargs)
        return self._of(inputs[0]) if keeps_channels else None

    def _joined(self, inputs: Sequence[Tensor], result: Tensor) -> list[int]:
        """An input with one channel is spread over the others, and ties none."""
        sources = []
        for x in inputs:
            axis = x.ndim - result.ndim + 1
            if axis >= 0 and x.shape[axis] == result.shape[1]:
                sources.append(self._of(x) if axis == 1 else [_FIXED] * result.shape[1])
            if x.ndim != result.ndim:
                self.fix([x])
        for names in sources[1:]:
            for first, other in zip(sources[0], names, strict=True):
                self._join(first, other)
        return sources[0] if sources else [_FIXED] * result.shape[1]

    def _of(self, x: Tensor) -> list[int]:
        return self._names.get(x) or [_FIXED] * x.shape[1]

    def _root(self, name: int) -> int:
        while self._parents[name] != name:
            self._parents[name] = name = self._parents[self._parents[name]]
        return name

    def _join(self, first: int, second: int) -> None:
        low, high = sorted((self._root(first), self._root(second)))
        self._parents[high] = low


def _spares_channels(name: str, args: Any, kwargs: Any) -> bool:
    """Whether a function of one tensor works along later axes only."""
    second = args[1] if len(args) > 1 else kwargs.get("dim")
    if name in _ALONG_AXES.split():
        rank = args[0].ndim + (name == "unsqueeze")
        return second is not None and all(axis % rank > 1 for axis in ([second] if isinstance(second, int) else second))
    if name == "getitem":
        return isinstance(second, tuple) and all(isinstance(x, slice) and x == slice(None) for x in second[:2])
    if name == "permute":
        return list(second if isinstance(second, Sequence) else args[1:])[:2] == [0, 1]
    return name in _SPATIAL.split()


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _can_narrow(layer: nn.Module) -> bool:
    is_norm = isinstance(layer, nn.BatchNorm2d) and layer.affine
    return is_norm or is_dense(layer) or is_depthwise(layer) or isinstance(layer, Select)
