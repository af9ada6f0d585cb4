"""Frees a graph that was exported for one input shape, since training takes batches and photos of any aspect.

Such a graph runs on each picture of a batch by itself, wherever that matters. It also holds plain numbers where the
network had the height or the width. Which numbers those are is inferred from the shapes around them, so whoever reads
a graph must try the result.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, combinations, pairwise
from operator import mul
from typing import Any

import torch
from torch import nn

from fruitjet.networks.graph.layers import Operator, PerPicture
from fruitjet.networks.graph.steps import (
    BATCH,
    FREE_AXES,
    HEIGHT,
    WIDTH,
    Step,
    Stored,
    Value,
    add_operator,
    add_step,
    numbers,
    wiring,
)

_END = 2**62  # past the end of any axis

Growth = list[set[int]]  # for each of some numbers, the input's axes that it is proportional to


class Sizes:
    def __init__(self, shape: Sequence[int], fixed_axes: Sequence[int], varying_axes: Sequence[int]) -> None:
        """`shape` is the input's. Of the axes that are to vary, the graph cannot follow the fixed ones by itself."""
        grown = (None, *(axis if axis in varying_axes else None for axis in FREE_AXES))
        doubled = ([side * (1 + (index == axis)) for index, side in enumerate(shape)] for axis in grown)
        self.images = Step(nn.Identity(), [], "input", [torch.empty(sides, device="meta") for sides in doubled])
        self._is_for_one_picture = BATCH in fixed_axes
        self._fixed_axes = [axis for axis in (HEIGHT, WIDTH) if axis in fixed_axes and axis in varying_axes]
        self._shape = add_operator("Shape", [self.images], "input")

    def add_operator(self, name: str, inputs: list[Value], label: str, attributes: dict[str, Any]) -> Step:
        """The step for one of the graph's operators, for any batch and size."""
        entries, steps = wiring(name, self._freed(name, inputs), label)
        batched = [step.probes[1].shape != step.shape for step in steps]
        if not (self._is_for_one_picture and any(batched)):
            return add_step(Operator(name, entries, attributes), steps, label)
        with suppress(IndexError, RuntimeError):  # most operators take a batch as they are
            step = add_step(Operator(name, entries, attributes), steps, label)
            if step.probes[1].shape == (2, *step.shape[1:]) and step.shape[0] == 1:
                return step
        return add_step(PerPicture(name, entries, attributes, batched), [*steps, self._shape], label)

    def _freed(self, name: str, inputs: list[Value]) -> list[Value]:
        """An operator's inputs, with the sizes among them following the picture's."""
        x = inputs[0]
        if not (self._fixed_axes and isinstance(x, Step)):
            return inputs
        if name == "Reshape":
            target = _known(inputs[1])
            shape = x.probes[0].reshape([size or x.shape[axis] for axis, size in enumerate(target)]).shape
            return [x, self._stretched(inputs[1], _growth_after_reshape(x, shape, self.images.shape[2:]))]
        if name in ("Resize", "Expand") and len(inputs) in (2, 4) and len(_known(inputs[-1])) == 4:
            sides = [set() if side == 1 else {axis} for axis, side in enumerate(_known(inputs[-1]))]
            return [*inputs[:-1], self._stretched(inputs[-1], [set(), set(), *sides[2:]])]
        if name == "Slice" and all(isinstance(value, Stored) for value in inputs[1:]):
            axes = _known(inputs[3]) if len(inputs) > 3 else range(len(_known(inputs[1])))
            return [x, self._bounds(x, inputs[1], axes), self._bounds(x, inputs[2], axes), *inputs[3:]]
        return inputs

    def pooled_axes(self, x: Step, kernel: Sequence[int]) -> list[int]:
        """The axes that a pool covers whole, if it does nothing else: that is how an adaptive pool is exported."""
        covered = [axis for axis, side in enumerate(kernel, 2) if side > 1]
        is_whole = all(axis in self._fixed_axes and kernel[axis - 2] == x.shape[axis] for axis in covered)
        return covered if is_whole else []

    def _bounds(self, x: Step, bounds: Value, axes: Sequence[int]) -> Value:
        values, growth = _known(bounds), []
        for index, axis in enumerate(axes):
            grows = _growth(x)[axis]
            if grows and values[index] >= x.shape[axis]:
                values[index] = _END
            # Coordinate attention lays a column and a row end to end, and cuts them apart again.
            is_sum = x.probes[2].shape[axis] < 2 * x.shape[axis] and {HEIGHT, WIDTH} <= grows
            growth.append(set() if not 1 < values[index] < _END else {HEIGHT} if is_sum else grows)
        return self._stretched(numbers(*values), growth)

    def _stretched(self, values: Value, growth: Growth) -> Value:
        known, given = _known(values), values
        for axis in self._fixed_axes:
            # A size that the graph computes may follow already.
            doubled = given.probes[1 + FREE_AXES.index(axis)].tolist() if isinstance(given, Step) else known
            where = [int(axis in axes and 0 < a == b) for axes, a, b in zip(growth, known, doubled, strict=True)]
            if any(where):
                base = self.images.shape[axis]
                values = add_operator("Stretch", [values, self._shape], "sizes", axis=axis, base=base, where=where)
        return values


def _known(value: Value) -> list[int]:
    return [] if value is None else (value.probes[0] if isinstance(value, Step) else value.tensor).tolist()


def _growth(x: Step) -> Growth:
    doubled = {HEIGHT: x.probes[2], WIDTH: x.probes[3]}
    return [{axis for axis in doubled if doubled[axis].shape[index] > side} for index, side in enumerate(x.shape)]


def _growth_after_reshape(x: Step, shape: Sequence[int], picture: Sequence[int]) -> Growth:
    """Each axis of `x` hands its growth to one of the new axes that take its values."""
    spans = list(pairwise(accumulate(shape, mul, initial=1)))
    growth: Growth = [set() for _ in shape]
    for axes, (low, high) in zip(_growth(x), pairwise(accumulate(x.shape, mul, initial=1)), strict=True):
        heirs = [index for index, (start, end) in enumerate(spans) if start < high and low < end and start < end]
        pairs = [(a, b) for a, b in combinations(heirs, 2) if shape[a] * picture[1] == shape[b] * picture[0]]
        if {HEIGHT, WIDTH} <= axes and pairs:
            growth[pairs[-1][0]].add(HEIGHT)
            growth[pairs[-1][1]].add(WIDTH)
        elif heirs:  # a count of windows or areas is smaller than what each holds
            growth[max(heirs, key=lambda index: shape[index])] |= axes
    return growth
