"""Each lesson against a value worked out from its formula."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from fruitjet.core.errors import FruitjetError
from fruitjet.networks.heads import AnchorHead, DistanceHead
from fruitjet.training.distillation import Distillation, Teacher
from fruitjet.training.losses import Loss
from fruitjet.training.losses.imitation import BlockCorrelation, cross_task_terms, response_term
from fruitjet.training.preparation import Tapped, anchor_free
from tests.training.fruit import NAMES, TINY, untrained

UNUSED = [nn.Identity()]
ANCHOR_FREE = "yolov8:width=0.125"


def one_cell(*branches):
    return [tuple(torch.tensor(values).float().reshape(1, -1, 1, 1) for values in branches)]


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def divergence(student, teacher, temperature):
    p, q = sigmoid(teacher / temperature), sigmoid(student / temperature)
    return temperature**2 * (p * math.log(p / q) + (1 - p) * math.log((1 - p) / (1 - q)))


def lesson(student, teacher, method, **settings):
    images = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    tutor = Teacher(Distillation(teacher, method, **settings), student.network.head, student.names, images.device)
    return tutor.add_terms(Loss({}, 2, torch.tensor(5)), Tapped(student.network)(images), tutor.answer(images))


@pytest.mark.parametrize("temperature", [1, 20])
def test_response(temperature):
    head = AnchorHead([640], torch.ones(1, 1, 2), UNUSED, UNUSED, UNUSED)
    student, teacher = one_cell([0, 0, 0, 0], [-2], [1, 0]), one_cell([2, 0, 0, 0], [1], [-3, 0])
    errors = 0.05 * 4 / 4 + 4 * divergence(-2, 1, temperature) + 0.5 * 2 / 80 * divergence(1, -3, temperature) / 2
    assert float(response_term(head, student, teacher, temperature)) == pytest.approx(sigmoid(1) * errors, rel=1e-3)


def test_cross_task():
    student, teacher = one_cell([1, 1, 1, 1], [0, -1]), one_cell([2, 0, 1, 1], [2, -1])
    terms = cross_task_terms(DistanceHead([8], UNUSED, UNUSED), student, teacher, positives=torch.tensor(2))
    disagreement = sigmoid(2) - 0.5
    giou = 2 / 5 - 1 / 6  # boxes of 2x2 and 3x1 share 2 of 5, within 3x2
    assert float(terms["taught scores"]) == pytest.approx(disagreement * math.log(2) / 2)
    assert float(terms["taught boxes"]) == pytest.approx(4 * disagreement * (1 - giou) / 2)


def test_block_correlation_embeds_both_products_of_neighbouring_stages():
    torch.manual_seed(1)
    a, b = torch.randn(2, 20, 20)
    earlier = torch.stack([a - 1, a + 1]).repeat_interleave(2, 1).repeat_interleave(2, 2)  # pools and averages to `a`
    correlation = BlockCorrelation()
    products = torch.einsum("ik,jk->ij", a, b), torch.einsum("ki,kj->ij", a, b)
    for product, actual in zip(products, correlation([earlier[None], b[None, None]])[0], strict=True):
        expected = correlation.embedding((product / math.sqrt(20)).softmax(1).flatten())
        torch.testing.assert_close(actual, expected / expected.norm())


@pytest.mark.parametrize("spec", [TINY, "melon:width=0.125", "pineapple:width=0.25"])
def test_the_stages_are_the_backbones_at_strides_4_to_32(spec):
    stages = Tapped(untrained(spec).network)(torch.zeros(1, 3, 64, 64)).stages
    assert [64 // x.shape[3] for x in stages] == [4, 8, 16, 32]


@pytest.mark.parametrize(
    ("spec", "method"), [(TINY, "response"), (TINY, "cross-task"), (ANCHOR_FREE, "block-correlation")]
)
def test_a_twin_teaches_nothing_and_another_network_does(spec, method):
    student, other = untrained(spec), untrained(spec, seed=1)
    assert float(lesson(student, student, method).total.detach()) == pytest.approx(0, abs=1e-9)
    once, thrice = (lesson(student, other, method, weight=weight).total for weight in (1, 3))
    torch.testing.assert_close(thrice, 3 * once)
    once.backward()
    assert next(student.network.parameters()).grad.any()
    assert all(parameter.grad is None for parameter in other.network.parameters())


def test_a_teachers_classes_are_matched_by_name():
    student = untrained(ANCHOR_FREE, ("half ripe", "ripe"))
    teacher = untrained(ANCHOR_FREE, ("Ripe", "half_ripe"))
    for *_, conv in teacher.network.head.output_convs():
        conv.weight.data, conv.bias.data = conv.weight.flip(0), conv.bias.flip(0)
    assert float(lesson(student, teacher, "cross-task").total.detach()) == pytest.approx(0, abs=1e-9)


def test_a_teacher_that_does_not_fit_is_refused():
    student, other_anchors = untrained(TINY), untrained(TINY)
    other_anchors.network.head.anchors *= 2
    for teacher, cause in (
        (untrained(ANCHOR_FREE), "both be anchor-based"),
        (other_anchors, "different anchors"),
        (replace(student, names=(NAMES[0], "blue")), "does not know green"),
    ):
        with pytest.raises(FruitjetError, match=cause):
            lesson(student, teacher, "cross-task")
    with pytest.raises(FruitjetError, match="needs objectness"):
        lesson(untrained(ANCHOR_FREE), untrained(ANCHOR_FREE), "response")


@pytest.mark.parametrize("spec", [TINY, "yolov7-tiny:width=0.25,head=decoupled"])
def test_a_new_head_keeps_the_layers_and_suits_an_anchor_free_teacher(spec):
    before = untrained(spec)
    after, images = anchor_free(before), torch.rand(1, 3, 64, 64)
    assert torch.equal(after.network.maps(images)[-1], before.network.maps(images)[-1])
    boxes, scores = after.network(images)
    assert scores.shape == (1, 8 * 8 + 4 * 4 + 2 * 2, len(NAMES))
    assert scores.max() < 0.05
    assert 2 * 8 < boxes[0, 0, 2] - boxes[0, 0, 0] < 6 * 8
    assert lesson(after, untrained(ANCHOR_FREE), "cross-task")
