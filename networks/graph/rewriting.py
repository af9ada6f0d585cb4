"""Rewrites of a graph's steps that change no output, and leave it faster and easier to prune."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fruitjet.networks.blocks import ConvUnit
from fruitjet.networks.graph.layers import Operator, Select
from fruitjet.networks.graph.steps import Step, in_order
from fruitjet.networks.surgery import take_channels

_MOVING = {"Concat", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
_ACTIVATIONS = (nn.Hardswish, nn.LeakyReLU, nn.Mish, nn.ReLU, nn.SiLU)


def simplify(ends: Sequence[Step]) -> None:
    """Changes the steps that `ends` depend on, in place."""
    _find_selections(ends)
    _form_units(ends)
    _split_units(ends)


def _find_selections(ends: Sequence[Step]) -> None:
    """Exporters spell splits and shuffles in many ways, so each map's values are numbered and followed."""
    moved: dict[Step, tuple[Step, Tensor]] = {}  # for a step, the map that its values come from and their places there
    for step in in_order(ends):
        maps = [source for source in step.inputs if source.probes[0].is_meta]
        if not (isinstance(step.layer, Operator) and step.layer.name in _MOVING and maps):
            continue
        origins = {moved[source][0] if source in moved else source for source in maps}
        origin = next(iter(origins))
        if len(origins) == 1 and len(origin.shape) == 4:
            places = torch.arange(origin.shape.numel(), dtype=torch.int32).reshape(origin.shape)
            inputs = [moved[x][1] if x in moved else places if x is origin else x.probes[0] for x in step.inputs]
            moved[step] = origin, step.layer(inputs)
            if (channels := _channels_taken(places, moved[step][1])) and _grow_alike(step, origin):
                step.layer, step.inputs = Select(channels), [origin]


def _channels_taken(places: Tensor, taken: Tensor) -> list[int]:
    """Nothing, unless whole channels were taken as they lay."""
    if taken.ndim != 4 or taken.shape[2:] != places.shape[2:] or len(taken) != len(places):
        return []
    channels = taken[0, :, 0, 0] // places[0, 0].numel() % places.shape[1]
    return channels.tolist() if torch.equal(taken, places[:, channels]) else []


def _grow_alike(step: Step, origin: Step) -> bool:
    pairs = zip(step.probes, origin.probes, strict=True)
    return all(x.shape == (len(source), step.shape[1], *source.shape[2:]) for x, source in pairs)


def _form_units(ends: Sequence[Step]) -> None:
    """Joins each convolution with the BatchNorm and the activation that alone read it."""
    readers = _readers(ends)
    for step in in_order(ends):
        source = step.inputs[0] if step.inputs else step
        unit = source.layer
        if not (isinstance(unit, ConvUnit) and isinstance(unit.act, nn.Identity) and readers[source] == [step]):
            continue
        if isinstance(step.layer, nn.BatchNorm2d) and isinstance(unit.norm, nn.Identity):
            step.layer = ConvUnit(unit.conv, step.layer)
        elif isinstance(step.layer, _ACTIVATIONS):
            step.layer = ConvUnit(unit.conv, unit.norm, step.layer)
        else:
            continue
        step.inputs, step.label = source.inputs, source.label


def _split_units(ends: Sequence[Step]) -> None:
    """A convolution whose output is only cut into parts becomes one for each part, which saves the copies."""
    for step, readers in _readers(ends).items():
        unit, selections = step.layer, [x.layer for x in readers if x and isinstance(x.layer, Select)]
        taken = [channel for selection in selections for channel in selection.channels]
        is_partition = len(selections) == len(readers) and len(taken) == len(set(taken))
        if is_partition and isinstance(unit, ConvUnit) and unit.conv.groups == 1:
            for part, (reader, selection) in enumerate(zip(filter(None, readers), selections, strict=True)):
                reader.layer = take_channels(unit, torch.tensor(selection.channels))
                reader.inputs, reader.label = step.inputs, f"{step.label}.{part}"


def _readers(ends: Sequence[Step]) -> dict[Step, list[Step | None]]:
    """None stands for the head."""
    readers: dict[Step, list[Step | None]] = defaultdict(list, {step: [None] for step in ends})
    for step in in_order(ends):
        for source in step.inputs:
            readers[source].append(step)
    return readers
