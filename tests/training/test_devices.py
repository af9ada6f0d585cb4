"""The meta device stands in for a GPU: it rejects a stray CPU tensor, and any read of a value back to the host."""

import pytest
import torch

from fruitjet.networks.catalogue import build_network
from fruitjet.networks.checkpoint import Checkpoint
from fruitjet.training.distillation import Distillation, Teacher
from fruitjet.training.losses import NO_OBJECT, Targets, detection_loss
from fruitjet.training.optimization import update_average
from fruitjet.training.preparation import Tapped

META = torch.device("meta")
NAMES = ("ripe", "unripe")
TARGETS = Targets(torch.tensor([[[8.0, 8, 40, 50]], [[0, 0, 0, 0]]]), torch.tensor([[1], [NO_OBJECT]]))


@pytest.mark.parametrize(
    ("spec", "method"),
    [
        ("yolov8:width=0.05", "block-correlation"),
        ("yolov5:width=0.05", "response"),
        ("yolov5:width=0.05", "cross-task"),
    ],
)
def test_a_step_with_a_teacher_stays_on_the_device(spec, method):
    student, average = (build_network(spec, 2) for _ in range(2))
    lesson = Distillation(Checkpoint(build_network(spec, 2), 32, 2, NAMES, 64), method)
    teacher, images = Teacher(lesson, student.head, NAMES, META), torch.empty(2, 3, 64, 64, device=META)

    outputs = Tapped(student.to(META).train())(images)
    loss = teacher.add_terms(detection_loss(student.head, outputs.raw, TARGETS), outputs, teacher.answer(images))
    loss.total.backward()
    update_average(average.to(META), student, 0)

    assert len(loss.terms) > 3
    assert {parameter.grad.device for parameter in student.parameters()} == {META}
