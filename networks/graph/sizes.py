"""Frees a graph that was exported for one input shape, since training takes batches and photos of any aspect.

Such a graph holds plain numbers where the network had the batch, the height or the width. Which numbers those are
follows from the shapes around them. That is an inference, so whoever reads a graph must try the result.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import mul

import torch
from torch import nn

from fruitjet.networks.graph.steps import FREE_AXES, Step, Stored, Value, add_operator, numbers

END = 2**62  # past the end of any axis
_BATCH, _HEIGHT, _WIDTH = FREE_AXES

Growth = list[set[int]]  # for each of some numbers, the input's axes that it is proportional to


class Sizes:
    def __init__(self, shape: Sequence[int], fixed_axes: Sequence[int]) -> None:
        """`shape` is the input's, and `fixed_axes` are those that the graph has no way of its own to follow."""
        doubled = ([side * (1 + (index == axis)) for index, side in enumerate(shape)] for axis in (None, *FREE_AXES))
        self.images = Step(nn.Identity(), [], "input", [torch.empty(sides, device="meta") for sides in doubled])
        self._fixed_axes = fixed_axes
        self._shape = add_operator("Shape", [self.images], "input")

    def freed(self, name: str, inputs: list[Value]) -> list[Value]:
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
                values[index] = END
            # Coordinate attention lays a column and a row end to end, and cuts them apart again.
            is_sum = x.probes[2].shape[axis] < 2 * x.shape[axis] and {_HEIGHT, _WIDTH} <= grows
            growth.append(set() if not 1 < values[index] < END else {_HEIGHT} if is_sum else grows)
        return self._stretched(numbers(*values), growth)

    def _stretched(self, values: Value, growth: Growth) -> Value:
        known = _known(values)
        for axis in self._fixed_axes:
            where = [int(axis in axes and value > 0) for axes, value in zip(growth, known, strict=True)]
            if any(where):
                base = self.images.shape[axis]
                values = add_operator("Stretch", [values, self._shape], "sizes", axis=axis, base=base, where=where)
        return values


def _known(value: Value) -> list[int]:
    return [] if value is None else (value.probes[0] if isinstance(value, Step) else value.tensor).tolist()


def _growth(x: Step) -> Growth:
    doubled = dict(zip(FREE_AXES, x.probes[1:], strict=True))
    return [{axis for axis in doubled if doubled[axis].shape[index] > side} for index, side in enumerate(x.shape)]


def _growth_after_reshape(x: Step, shape: Sequence[int], picture: Sequence[int]) -> Growth:
    """Each axis of `x` hands its growth to one of the new axes that take its values."""
    spans = list(pairwise(accumulate(shape, mul, initial=1)))
    growth: Growth = [set() for _ in shape]
    for axes, (low, high) in zip(_growth(x), pairwise(accumulate(x.shape, mul, initial=1)), strict=True):
        heirs = [index for index, (start, end) in enumerate(spans) if start < high and low < end and start < end]
        if _BATCH in axes:  # it is the outermost factor, and may be 1
            growth[next(index for index, (start, end) in enumerate(spans) if start == low or end > low)].add(_BATCH)
        largest = sorted(sorted(heirs, key=lambda index: shape[index])[-2:])
        has_aspect = len(largest) == 2 and shape[largest[0]] * picture[1] == shape[largest[1]] * picture[0]
        if {_HEIGHT, _WIDTH} <= axes and has_aspect:
            growth[largest[0]].add(_HEIGHT)
            growth[largest[1]].add(_WIDTH)
        elif heirs:  # a count of windows or areas is smaller than what each holds
            growth[max(heirs, key=lambda index: shape[index])] |= axes - {_BATCH}
    return growth
