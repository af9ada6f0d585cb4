"""Finds which of our heads a graph's last convolutions make, by trying each against the graph's own boxes.

A loss needs to know what the raw maps mean. Reading that from the decoding's nodes would fail at every new exporter.
"""

import copy
from collections.abc import Iterator, Sequence
from itertools import groupby, permutations
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fruitjet.core.errors import ModelError
from fruitjet.networks.blocks import Concat
from fruitjet.networks.graph.layers import CentreToSides, JointScore
from fruitjet.networks.heads import AnchorHead, Dense, DistanceHead, Head, same_rows
from fruitjet.networks.network import Source, read_source
from fruitjet.networks.surgery import with_weights

_MOST_BRANCHES = 4


class Output(NamedTuple):
    """One of the last convolutions."""

    conv: nn.Conv2d
    tap: int  # the layer that it reads
    features: Tensor  # what that layer gave


class _Branch(NamedTuple):
    layer: nn.Module
    tap: Source


_Level = Sequence[Output]


def find_head(outputs: Sequence[Output], width: int, answer: Dense) -> tuple[Head, list[Any]]:
    """The head and its taps. `answer` is the graph's for the picture, of that `width`, which gave the features."""

    def stride_of(output: Output) -> int:
        return round(width / output.conv(output.features).shape[3])

    levels = {stride: list(level) for stride, level in groupby(sorted(outputs, key=stride_of), stride_of)}
    features = {output.tap: output.features for output in outputs}
    for head, taps in _candidates(levels, answer, features):
        if same_rows(head.decode(head(read_source(features, taps))), answer):
            return head, taps
    widths = ", ".join(str(output.conv.out_channels) for output in next(iter(levels.values())))
    raise ModelError(
        f"its head (convolutions of {widths} channels) decodes neither as YOLOv5's, nor as YOLOv8's, nor as YOLOX's, "
        "or one of its layers computes something else in PyTorch"
    )


def _candidates(levels: dict[int, list[Output]], answer: Dense, features: Any) -> Iterator[tuple[Head, list[Any]]]:
    """Each way to give roles to the convolutions, which is the same at every level."""
    count, (rows, classes) = min(map(len, levels.values())), answer[1].shape[1:]
    cells = [level[0].conv(level[0].features)[0, 0].numel() for level in levels.values()]
    anchors = rows // sum(cells)
    for length in range(1, min(count, _MOST_BRANCHES) + 1):
        for roles in permutations(range(count), length):
            chosen = [[level[role] for role in roles] for level in levels.values()]
            for reading in (_distances, _centres, _anchored, _anchored_in_turn):
                found = [reading(level, anchors, classes) for level in chosen]
                if all(found):
                    layers = list(zip(*([branch.layer for branch in level] for level in found), strict=True))
                    taps = [tuple(branch.tap for branch in level) for level in found]
                    if len(layers) == 2:
                        yield DistanceHead(list(levels), *layers), taps
                        continue
                    logits = [box(x[0]) for box, x in zip(layers[0], read_source(features, taps), strict=True)]
                    for sizes in _anchor_sizes(logits, answer[0]):
                        yield AnchorHead(list(levels), sizes, *layers), taps


def _distances(level: _Level, anchors: int, classes: int) -> list[_Branch]:
    """YOLOv6, v8 and later: box sides and classes, from two convolutions or from one."""
    widths = _widths(level)
    if anchors == 1 and len(level) == 1 and widths[0] > classes and (widths[0] - classes) % 4 == 0:
        return [_rows_of(level, rows) for rows in torch.arange(widths[0]).split([widths[0] - classes, classes])]
    return _apart(level) if anchors == 1 and widths[1:] == [classes] and widths[0] % 4 == 0 else []


def _centres(level: _Level, anchors: int, classes: int) -> list[_Branch]:
    """YOLOX: a centre and a size, objectness and classes."""
    if anchors != 1 or _widths(level) != [4, 1, classes]:
        return []
    box, objectness, scores = level
    joint = _Branch(JointScore(objectness.conv, scores.conv), (objectness.tap, scores.tap))
    return [_Branch(nn.Sequential(box.conv, CentreToSides()), box.tap), joint]


def _anchored(level: _Level, anchors: int, classes: int) -> list[_Branch]:
    """A convolution each for boxes, objectness and classes. With one class, the third is never read."""
    if classes == 1 and _widths(level) == [4 * anchors, anchors]:
        # Random weights here would give every run another hash, and it could not resume.
        return _apart([*level, level[1]._replace(conv=copy.deepcopy(level[1].conv))])
    return _apart(level) if _widths(level) == [4 * anchors, anchors, classes * anchors] else []


def _anchored_in_turn(level: _Level, anchors: int, classes: int) -> list[_Branch]:
    """YOLOv5 and v7: the channels, joined end to end, give one anchor after another. Masks may follow the classes."""
    total = sum(_widths(level))
    if not anchors or total % anchors or total // anchors < 5 + classes:
        return []
    if len({output.conv.weight.shape[2:] for output in level}) > 1 or any(x.conv.groups > 1 for x in level):
        return []
    fields = torch.arange(total).reshape(anchors, -1)[:, : 5 + classes]
    return [_rows_of(level, rows.flatten()) for rows in fields.split([4, 1, classes], 1)]


def _rows_of(level: _Level, rows: Tensor) -> _Branch:
    """Some of the channels that the convolutions give together, as one convolution of all their inputs."""
    flat = torch.block_diag(*(output.conv.weight.flatten(1) for output in level))
    weight = flat.unflatten(1, (-1, *level[0].conv.kernel_size))
    conv = with_weights(level[0].conv, weight[rows], torch.cat([x.conv.get_parameter("bias") for x in level])[rows])
    conv.in_channels = weight.shape[1]
    if len(level) == 1:
        return _Branch(conv, level[0].tap)
    return _Branch(nn.Sequential(Concat(), conv), tuple(output.tap for output in level))


def _anchor_sizes(logits: Sequence[Tensor], boxes: Tensor) -> Iterator[Tensor]:
    """The anchors, if a level's rows run anchor by anchor, then if they run cell by cell."""
    growth = [(2 * x[0].unflatten(0, (-1, 4))[:, 2:].flatten(2).sigmoid()).square().mT for x in logits]
    counts = [x[..., 0].numel() for x in growth]  # each is [anchors, cells, 2]
    if sum(counts) == boxes.shape[1]:
        sizes = (boxes[0, :, 2:] - boxes[0, :, :2]).split(counts)
        for arrange in (lambda x, count: x.view(count, -1, 2), lambda x, count: x.view(-1, count, 2).transpose(0, 1)):
            yield torch.stack([arrange(x, len(y)).sum(1) / y.sum(1) for x, y in zip(sizes, growth, strict=True)])


def _widths(level: _Level) -> list[int]:
    return [output.conv.out_channels for output in level]


def _apart(level: _Level) -> list[_Branch]:
    return [_Branch(output.conv, output.tap) for output in level]
