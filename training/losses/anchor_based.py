"""The loss of YOLOv5 and v7: an object goes to the anchors of about its shape, in the three cells nearest to it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fruitjet.networks.heads import AnchorHead, Level
from fruitjet.training.losses.base import Loss, Objects, Targets, upload
from fruitjet.training.losses.overlap import complete_iou

BOX_GAIN = 0.05
_LEVEL_WEIGHTS = (4.0, 1.0, 0.4, 0.1, 0.025)  # of objectness, finest level first
_MAX_SIZE_RATIO = 4  # the most that decoding can stretch an anchor


class Gains(NamedTuple):
    box: float
    objectness: float
    classes: float


class _Matches(NamedTuple):
    """Every object's three cells with every anchor, so that the length need not be read from a GPU."""

    place: tuple[Tensor, ...]  # picture, row, column and anchor
    boxes: Tensor  # in strides, from the cell's corner
    class_ids: Tensor
    fits: Tensor  # whether the anchor has about the object's shape. Other rows do not count


def anchor_based_loss(head: AnchorHead, raw: Sequence[Level], targets: Targets) -> Loss:
    objects, errors, positives = targets.objects(), [], []
    for index, level in enumerate(raw):
        box, objectness, classes = by_anchor(level)
        anchors = head.anchors[index] / head.strides[index]
        place, wanted, class_ids, fits = _match(objects, head.strides[index], anchors, box.shape[1:3])
        overlap = complete_iou(_decode(box[place], anchors[place[3]]), wanted)
        quality = _best_at_each_place(overlap.detach() * fits, place, objectness.shape[:4])
        one_hot = F.one_hot(class_ids, classes.shape[4]).float()
        level_errors = (
            _mean(1 - overlap, fits),
            F.binary_cross_entropy_with_logits(objectness[..., 0], quality),
            _mean(F.binary_cross_entropy_with_logits(classes[place], one_hot, reduction="none").mean(1), fits),
        )
        gains = level_gains(head, raw, index)
        errors.append(torch.stack([gain * error for gain, error in zip(gains, level_errors, strict=True)]))
        positives.append(fits.sum())
    terms = dict(zip(Gains._fields, torch.stack(errors).sum(0), strict=True))
    return Loss(terms, len(targets.boxes), torch.stack(positives).sum())


def by_anchor(level: Level) -> list[Tensor]:
    """Box, objectness and classes, each as [batch, rows, columns, anchors, fields]."""
    return [x.permute(0, 2, 3, 1).unflatten(3, (level[1].shape[1], -1)) for x in level]


def level_gains(head: AnchorHead, raw: Sequence[Level], index: int) -> Gains:
    """The usual gains were tuned at 640x640 on 80 classes. A lone class is not trained: its score is objectness."""
    _, objectness, classes = raw[index]
    pixels = objectness[0, 0].numel() * head.strides[index] ** 2
    class_count = classes.shape[1] // objectness.shape[1]
    return Gains(BOX_GAIN, _LEVEL_WEIGHTS[index] * pixels / 640**2, 0.5 * class_count / 80 if class_count > 1 else 0)


def _match(objects: Objects, stride: int, anchors: Tensor, grid: Sequence[int]) -> _Matches:
    boxes = objects.boxes / stride
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    towards_nearer = (centres.frac() - 0.5).sign()
    steps = towards_nearer[:, None] * torch.tensor([[0, 0], [1, 0], [0, 1]])
    cells = (centres.floor()[:, None] + steps).long()
    usable = ((cells >= 0) & (cells < torch.tensor([grid[1], grid[0]]))).all(2)
    usable[:, 1:] &= towards_nearer != 0
    rows, step, anchor = usable[..., None].expand(-1, -1, len(anchors)).nonzero(as_tuple=True)
    cells = cells[rows, step]

    place = upload(anchors.device, objects.picture[rows], cells[:, 1], cells[:, 0], anchor)
    wanted, class_ids = upload(anchors.device, boxes[rows] - cells.repeat(1, 2), objects.class_ids[rows])
    ratios = (wanted[:, 2:] - wanted[:, :2]) / anchors[place[3]]
    return _Matches(tuple(place), wanted, class_ids, torch.maximum(ratios, 1 / ratios).amax(1) < _MAX_SIZE_RATIO)


def _decode(logits: Tensor, anchors: Tensor) -> Tensor:
    """As the head does, for the few matched places only."""
    doubled = 2 * logits.sigmoid()
    centres, radii = doubled[:, :2] - 0.5, doubled[:, 2:].square() * anchors / 2
    return torch.cat([centres - radii, centres + radii], 1)


def _best_at_each_place(values: Tensor, place: tuple[Tensor, ...], shape: Sequence[int]) -> Tensor:
    """A map that is never below 0. Two objects can share a place."""
    best = values.new_zeros(shape)
    flat_place = torch.stack([index * step for index, step in zip(place, best.stride(), strict=True)]).sum(0)
    return best.flatten().scatter_reduce(0, flat_place, values, "amax").view(shape)


def _mean(errors: Tensor, counted: Tensor) -> Tensor:
    return (errors * counted).sum() / counted.sum().clamp(min=1)
