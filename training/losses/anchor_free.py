"""The loss of YOLOv8: an object goes to the cells inside it that already name and place it best (Feng et al., 2021)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fruitjet.networks.heads import Head, Level
from fruitjet.training.losses.base import Loss, Objects, Targets, upload
from fruitjet.training.losses.overlap import complete_iou

BOX_GAIN, _CLASS_GAIN, _SIDES_GAIN = 7.5, 0.5, 1.5
_CELLS_PER_OBJECT = 10
_SCORE_POWER, _OVERLAP_POWER = 0.5, 6
_TINY = 1e-9


class _Matches(NamedTuple):
    """As long as the labels allow, whatever the network gave, so that its length need not be read from a GPU."""

    picture: Tensor
    cell: Tensor
    boxes: Tensor
    class_ids: Tensor
    quality: Tensor  # the score that the cell should give: 0 in the rows that only fill the list up


def anchor_free_loss(head: Head, raw: Sequence[Level], targets: Targets) -> Loss:
    sides, classes = (torch.cat([x.flatten(2).mT for x in branch], 1) for branch in zip(*raw, strict=True))
    sides = sides.unflatten(2, (4, -1))
    centres, strides = _grid(head, raw)
    with torch.no_grad():
        picture, cell, boxes, class_ids, quality = _match(head, raw, targets.objects())
    wanted_scores = torch.zeros_like(classes).index_put_((picture, cell, class_ids), quality, accumulate=True)

    [outwards] = upload(sides.device, torch.tensor([-1, -1, 1, 1]))
    wanted = (boxes - centres[cell].repeat(1, 2)) / strides[cell, None]
    logits = sides[picture, cell]
    overlap = complete_iou(_distances(logits) * outwards, wanted)
    sums = {
        "box": BOX_GAIN * (quality * (1 - overlap)).sum(),
        "classes": _CLASS_GAIN * F.binary_cross_entropy_with_logits(classes, wanted_scores, reduction="sum"),
        "sides": _SIDES_GAIN * (quality * _distribution_error(logits, wanted * outwards)).sum(),
    }
    total_quality = quality.sum().clamp(min=1)
    return Loss({name: term / total_quality for name, term in sums.items()}, len(classes), (quality > 0).sum())


def _grid(head: Head, raw: Sequence[Level]) -> tuple[Tensor, Tensor]:
    """Each cell's centre as x and y, and its stride."""
    levels = []
    for stride, (x, _) in zip(head.strides, raw, strict=True):
        rows, columns = ((torch.arange(count, device=x.device) + 0.5) * stride for count in x.shape[2:])
        levels.append(torch.cartesian_prod(x.new_full([1], stride), rows, columns))
    cells = torch.cat(levels)
    return cells[:, 1:].flip(1), cells[:, 0]


def _match(head: Head, raw: Sequence[Level], objects: Objects) -> _Matches:
    """Works on the list of cells that lie inside an object, which is far shorter than objects times cells."""
    boxes, scores = head.decode(raw)
    owner, cell = _cells_inside(objects.boxes, head.strides, [x.shape[2:] for x, _ in raw])
    most_matches = int(owner.bincount().clamp(max=_CELLS_PER_OBJECT).sum())
    owner, cell, *labels = upload(boxes.device, owner, cell, *objects)
    picture, wanted, class_ids = (column[owner] for column in labels)
    overlap = complete_iou(boxes[picture, cell], wanted).clamp(min=0)
    fitness = scores[picture, cell, class_ids] ** _SCORE_POWER * overlap**_OVERLAP_POWER

    claimed = _among_best(owner, fitness, _CELLS_PER_OBJECT) & (fitness > 0)
    places = picture * boxes.shape[1] + cell
    contested = overlap.new_zeros(boxes.shape[:2].numel()).scatter_add(0, places, claimed.float())[places] > 1
    chosen = torch.where(contested, _among_best(places, overlap, 1), claimed)
    best_overlap, best_fitness = (
        values.new_zeros(len(objects.boxes)).scatter_reduce(0, owner, values * chosen, "amax")[owner]
        for values in (overlap, fitness)
    )
    quality = chosen * fitness * best_overlap / (best_fitness + _TINY)
    rows = quality.topk(most_matches).indices
    return _Matches(*(column[rows] for column in (picture, cell, wanted, class_ids, quality)))


def _cells_inside(boxes: Tensor, strides: Sequence[int], grids: Sequence[torch.Size]) -> tuple[Tensor, Tensor]:
    """Pairs of a box and a cell. A thin box counts as two cells wide, or it could fall between their centres."""
    low, high = boxes[:, None].split(2, 2)
    middle, radii = (low + high) / 2, ((high - low) / 2).clamp(min=min(strides))
    steps, sizes = torch.tensor(strides)[:, None], torch.tensor(grids).flip(1)  # by level: x, then y
    first = ((middle - radii) / steps + 0.5).floor().long().clamp(min=0)
    spans = (((middle + radii) / steps - 0.5).ceil().long().minimum(sizes) - first).clamp(min=0)
    first, spans = first.flatten(0, 1), spans.flatten(0, 1)  # a block of cells for each box and level

    counts, level_cells = spans.prod(1), sizes.prod(1)
    block = torch.repeat_interleave(counts)
    within, level = torch.arange(len(block)) - (counts.cumsum(0) - counts)[block], block % len(strides)
    row, column = first[block, 1] + within // spans[block, 0], first[block, 0] + within % spans[block, 0]
    return block // len(strides), (level_cells.cumsum(0) - level_cells)[level] + row * sizes[level, 0] + column


def _among_best(groups: Tensor, values: Tensor, count: int) -> Tensor:
    """Whether each value is one of the `count` highest in its group."""
    order = values.argsort(descending=True, stable=True)
    groups, by_group = groups[order].sort(stable=True)
    rank = torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)
    return rank[order[by_group].argsort()] < count


def _distances(logits: Tensor) -> Tensor:
    return logits[..., 0] if logits.shape[2] == 1 else logits.softmax(2) @ _bins(logits)


def _distribution_error(logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy against the two bins around each true distance (Li et al., 2020). Zero where there is one bin."""
    bins = _bins(logits)
    shares = (1 - (distances.clamp(0, len(bins) - 1.01)[..., None] - bins).abs()).clamp(min=0)
    return -(shares * logits.log_softmax(2)).sum(2).mean(1)


def _bins(logits: Tensor) -> Tensor:
    return torch.arange(logits.shape[2], dtype=logits.dtype, device=logits.device)
