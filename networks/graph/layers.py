"""The layers that a graph needs beside convolutions, BatchNorm and activations."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fruitjet.networks.graph.functions import FUNCTIONS, NUMBERS_FROM

READ = "read"


class Operator(nn.Module):
    """One ONNX operator. Each of its `inputs` is a small constant, None, or READ for the next layer that it reads.

    Shapes and the arithmetic on them stay on the CPU, so that a GPU is never asked for a size.
    """

    def __init__(self, name: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
        super().__init__()
        self.name = name
        self.inputs = tuple(inputs)
        self.attributes = dict(attributes)

    def extra_repr(self) -> str:
        return self.name

    def forward(self, tensors: Sequence[Tensor]) -> Tensor:
        device = next((x.device for x in tensors if not x.is_cpu), None)
        unread, first_list = iter(tensors), NUMBERS_FROM.get(self.name, len(self.inputs))
        values = [next(unread) if entry == READ else entry for entry in self.inputs]
        arguments = [*(_tensor(value, device) for value in values[:first_list]), *map(_numbers, values[first_list:])]
        return FUNCTIONS[self.name](*arguments, **self.attributes)


def _tensor(value: Any, device: torch.device | None) -> Tensor | None:
    x = value if value is None or isinstance(value, Tensor) else torch.tensor(value)
    return x if x is None or device is None or x.ndim == 0 else x.to(device, non_blocking=True)


def _numbers(value: Any) -> Sequence[Any] | None:
    if not isinstance(value, Tensor):
        return value if value is None or isinstance(value, Sequence) else [value]
    if value.ndim == 0:
        return [value]
    return [value[index] for index in range(len(value))] if torch.jit.is_tracing() else value.tolist()


class PerPicture(Operator):
    """An operator of a graph that was exported for one picture, which runs on each picture of a batch by itself.

    The batch is the outermost factor of the first axis, in each input that is `batched`. The last input is the shape of
    the network's input.
    """

    def __init__(
        self, name: str, inputs: Sequence[Any], attributes: Mapping[str, Any], batched: Sequence[bool]
    ) -> None:
        super().__init__(name, inputs, attributes)
        self.batched = tuple(batched)

    def forward(self, tensors: Sequence[Tensor]) -> Tensor:
        *tensors, shape = tensors
        count, run = int(shape[0]), super().forward
        if count == 1:
            return run(tensors)
        apart = [x.unflatten(0, (count, -1)) if flag else x for x, flag in zip(tensors, self.batched, strict=True)]
        if self.name == "Shape":
            return run([apart[0][0]])
        return torch.vmap(run, ([0 if flag else None for flag in self.batched],))(apart).flatten(0, 1)


class Constant(nn.Module):
    """A stored tensor, which training changes if it is `learned`.

    It is kept flat, because a network with a weight of five axes cannot be moved to the channels-last layout.
    """

    flat: Tensor

    def __init__(self, value: Tensor, learned: bool, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = tuple(shape)
        flat = value.flatten().nan_to_num()  # a mask's infinities would become NaN in the average of the weights
        if learned:
            self.flat = nn.Parameter(flat)
        else:
            self.register_buffer("flat", flat)

    def forward(self, _: Sequence[Tensor]) -> Tensor:
        return self.flat.view(self.shape)


class Select(nn.Module):
    """Picks channels by number. It stands for splits and shuffles, which pruning could not otherwise follow."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.channels = tuple(channels)

    def forward(self, x: Tensor) -> Tensor:
        first, count = self.channels[0], len(self.channels)
        if self.channels == tuple(range(first, first + count)):
            return x[:, first : first + count]
        return x.index_select(1, torch.tensor(self.channels).to(x.device, non_blocking=True))


class CentreToSides(nn.Module):
    """YOLOX's box, a centre and the logarithm of a size, as distances from the cell's centre to the four sides."""

    def forward(self, box: Tensor) -> Tensor:
        shift, radius = box[:, :2].float() - 0.5, box[:, 2:].float().exp() / 2
        return torch.cat([radius - shift, radius + shift], 1)


class JointScore(nn.Module):
    """The logit of objectness times class score, each from its own map."""

    def __init__(self, objectness: nn.Module, classes: nn.Module) -> None:
        super().__init__()
        self.objectness = objectness
        self.classes = classes

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        a, b = (-self.objectness(maps[0]).float()).clamp(-40, 40), (-self.classes(maps[1]).float()).clamp(-40, 40)
        return -(a.exp() + b.exp() + (a + b).exp()).log()
