"""How far a student's outputs are from a teacher's, by three published measures."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fruitjet.networks.heads import AnchorHead, Head, Level
from fruitjet.training.losses import anchor_based, anchor_free
from fruitjet.training.losses.overlap import generalised_iou

_CROSS_TASK_BOX_GAIN = 4
_BLOCK_GAIN = 100  # gives 1% of the detection loss for a pruned student, and a quarter for an untrained one
_BLOCK_SIDE = 20  # every map is pooled to this, so that any picture size will do


def response_term(head: AnchorHead, student: Sequence[Level], teacher: Sequence[Level], temperature: float) -> Tensor:
    """The passion-fruit paper's: errors in raw outputs, counted where the teacher sees an object."""
    terms = []
    for index, levels in enumerate(zip(student, teacher, strict=True)):
        boxes, objectness, classes = zip(*map(anchor_based.by_anchor, levels), strict=True)
        errors = [(boxes[0] - boxes[1]).square(), *(_softened(x[0], x[1], temperature) for x in (objectness, classes))]
        gains, attention = anchor_based.level_gains(head, student, index), objectness[1].sigmoid()
        terms += [gain * (attention * error).mean() for gain, error in zip(gains, errors, strict=True)]
    return torch.stack(terms).sum()


def _softened(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """The divergence of two yes-or-no answers. A softmax over classes would be constant where there is one class."""
    wanted = (teacher / temperature).sigmoid()
    cross_entropy, entropy = (
        F.binary_cross_entropy_with_logits(x / temperature, wanted, reduction="none") for x in (student, teacher)
    )
    return temperature**2 * (cross_entropy - entropy)


def cross_task_terms(
    head: Head, student: Sequence[Level], teacher: Sequence[Level], positives: Tensor
) -> dict[str, Tensor]:
    """Yang et al., 2023: errors in scores and boxes, counted where the two disagree on the score."""
    (boxes, scores), (wanted_boxes, wanted_scores) = head.decode(student), head.decode(teacher)
    disagreement = (wanted_scores - scores).abs()
    score_error = disagreement * F.binary_cross_entropy(scores.nan_to_num(), wanted_scores, reduction="none")
    box_error = disagreement.detach().amax(2) * (1 - generalised_iou(boxes, wanted_boxes))
    gain = _loss_scale(head) / positives.clamp(min=1)
    return {"taught scores": gain * score_error.sum(), "taught boxes": gain * _CROSS_TASK_BOX_GAIN * box_error.sum()}


class BlockCorrelation(nn.Module):
    """Wang et al., 2023: compares how each backbone stage's map correlates with the next one's."""

    def __init__(self) -> None:
        super().__init__()
        # Never trained: one that both sides share could learn to give a constant.
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            first, second = nn.Linear(_BLOCK_SIDE**2, 256, bias=False), nn.Linear(256, 128, bias=False)
        self.embedding = nn.Sequential(first, nn.ReLU(), second).requires_grad_(False)

    def term(self, head: Head, student: Sequence[Tensor], teacher: Sequence[Tensor]) -> Tensor:
        distances = F.huber_loss(self(student), self(teacher), reduction="none").sum(2)
        return _BLOCK_GAIN * _loss_scale(head) * distances.mean()

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        """Unit vectors, as [batch, correlations, 128]."""
        maps = [F.adaptive_avg_pool2d(x.mean(1, dtype=torch.float32), _BLOCK_SIDE) for x in stages]
        products = torch.stack([product for a, b in pairwise(maps) for product in (a @ b.mT, a.mT @ b)], 1)
        return F.normalize(self.embedding((products / _BLOCK_SIDE**0.5).softmax(3).flatten(2)), dim=2)


def _loss_scale(head: Head) -> float:
    """The published gains suit the anchor-free loss. The anchor-based one is some fifty times smaller."""
    return len(head.strides) * anchor_based.BOX_GAIN / anchor_free.BOX_GAIN if isinstance(head, AnchorHead) else 1
