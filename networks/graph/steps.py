"""A network while it is being put together: steps that read other steps, each tried on probes as it is added."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fruitjet.networks.graph.functions import NUMBERS_FROM
from fruitjet.networks.graph.layers import READ, Constant, Operator

FREE_AXES = BATCH, HEIGHT, WIDTH = 0, 2, 3  # of the input
_MOST_INLINE = 16  # values of a constant that is kept in the description


class Stored(NamedTuple):
    """A value that does not depend on the picture."""

    tensor: Tensor
    learned: bool = False


@dataclass(eq=False)
class Step:
    layer: nn.Module
    inputs: list["Step"]
    label: str  # where it was in the source, for people
    # Its output for a picture, then for that picture doubled along each of FREE_AXES. Maps have a shape and no values.
    probes: list[Tensor]

    @property
    def shape(self) -> torch.Size:
        return self.probes[0].shape

    @property
    def reads_list(self) -> bool:
        return isinstance(self.layer, Operator | Constant)

    def is_operator(self, name: str) -> bool:
        return isinstance(self.layer, Operator) and self.layer.name == name


Value = Step | Stored | None


@torch.no_grad()
def add_step(layer: nn.Module, inputs: Sequence[Step], label: str) -> Step:
    step = Step(layer.eval(), list(inputs), label, [])
    trial = copy.deepcopy(layer).to("meta")
    for probes in zip(*(source.probes for source in inputs), strict=True):
        step.probes.append(trial(probes if step.reads_list else probes[0]))
    return step


def add_operator(name: str, inputs: Sequence[Value], label: str, **attributes: Any) -> Step:
    entries, steps = wiring(name, inputs, label)
    return add_step(Operator(name, entries, attributes), steps, label)


def wiring(name: str, inputs: Sequence[Value], label: str) -> tuple[list[Any], list[Step]]:
    """An operator's `inputs`, and the steps that it reads."""
    lists = NUMBERS_FROM.get(name, len(inputs))
    values = [*(as_step(x, label) if _needs_layer(x) else x for x in inputs[:lists]), *inputs[lists:]]
    entries = [READ if isinstance(value, Step) else value and value.tensor.tolist() for value in values]
    return entries, [value for value in values if isinstance(value, Step)]


def _needs_layer(value: Value) -> bool:
    return isinstance(value, Stored) and (value.learned or value.tensor.numel() > _MOST_INLINE)


def as_step(value: Any, label: str) -> Step:
    if isinstance(value, Step):
        return value
    return Step(
        Constant(value.tensor, value.learned, value.tensor.shape),
        [],
        label,
        [value.tensor.to("meta")] * (1 + len(FREE_AXES)),
    )


def numbers(*values: int) -> Stored:
    return Stored(torch.tensor(values))


def in_order(ends: Iterable[Step]) -> list[Step]:
    """The steps that `ends` depend on, each after those that it reads."""
    ordered: dict[Step, None] = {}
    pending = [(step, False) for step in reversed(list(ends))]
    while pending:
        step, inputs_are_ready = pending.pop()
        if inputs_are_ready:
            ordered[step] = None
        elif step not in ordered:
            pending += [(step, True), *((source, False) for source in reversed(step.inputs))]
    return list(ordered)
