"""Distillation: further loss terms that pull a student's predictions towards a teacher's."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fruitjet.core.errors import FruitjetError, ModelError
from fruitjet.evaluation.names import are_neutral, name_key
from fruitjet.networks.checkpoint import Checkpoint
from fruitjet.networks.heads import AnchorHead, Head
from fruitjet.training.losses import Loss
from fruitjet.training.losses.imitation import BlockCorrelation, cross_task_terms, response_term
from fruitjet.training.preparation import Outputs, Tapped, network_for

METHODS = ("cross-task", "block-correlation", "response")


@dataclass(frozen=True)
class Distillation:
    teacher: Checkpoint
    method: str = "cross-task"
    temperature: float = 20.0  # for "response" only
    weight: float = 1.0  # of those terms, where the detection loss has 1

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise FruitjetError(f"The method must be one of {', '.join(METHODS)}, not {self.method}.")
        for name in ("temperature", "weight"):
            if not 0 < getattr(self, name) < math.inf:
                raise FruitjetError(f"The {name} must be above 0, not {getattr(self, name)}.")


class Teacher:
    """Frozen, and no part of the student, so that it is neither averaged nor saved."""

    def __init__(self, distillation: Distillation, student: Head, names: Sequence[str], device: torch.device) -> None:
        _check_classes(distillation.teacher, names)
        network = network_for(distillation.teacher, names)
        _check_heads(network.head, student, distillation.method)
        self._settings = distillation
        self._head = copy.deepcopy(student).to(device)  # the same cells and anchors, so it decodes both
        self._tapped = Tapped(network).to(device).eval().requires_grad_(False)
        self._correlation = BlockCorrelation().to(device)

    def answer(self, images: Tensor) -> Outputs:
        return self._tapped(images)

    def add_terms(self, loss: Loss, student: Outputs, teacher: Outputs) -> Loss:
        head, method = self._head, self._settings.method
        if isinstance(head, AnchorHead) and method == "response":
            terms = {"response": response_term(head, student.raw, teacher.raw, self._settings.temperature)}
        else:
            terms = cross_task_terms(head, student.raw, teacher.raw, loss.positives)
        if method == "block-correlation":
            terms["blocks"] = self._correlation.term(head, student.stages, teacher.stages)
        return loss._replace(terms=loss.terms | {name: self._settings.weight * term for name, term in terms.items()})


def _check_classes(teacher: Checkpoint, names: Sequence[str]) -> None:
    if are_neutral(teacher.names) and teacher.classes == len(names):
        return
    unknown = [name for name in names if name_key(name) not in map(name_key, teacher.names)]
    if unknown:
        raise ModelError(f"The teacher does not know {', '.join(unknown)}. Train it on this data first.")


def _check_heads(teacher: Head, student: Head, method: str) -> None:
    if type(teacher) is not type(student) or teacher.strides != student.strides:
        raise ModelError(
            "Teacher and student must both be anchor-based or both anchor-free, with the same strides. "
            "Take a teacher of the student's family, or give a YOLOv5 or v7 student --anchor-free."
        )
    if isinstance(teacher, AnchorHead) and isinstance(student, AnchorHead):
        if teacher.anchors.shape != student.anchors.shape or not teacher.anchors.allclose(student.anchors, rtol=0.01):
            raise ModelError("Teacher and student have different anchors. Take a teacher that has the student's.")
    elif method == "response":
        raise ModelError("Response distillation needs objectness, which these networks lack. Use cross-task.")
