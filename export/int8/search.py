"""Chooses, for one back end, the ranges to use and the layers to keep in float."""

from typing import Callable, Container, Iterator, List, NamedTuple, Sequence

import onnx

from fruitjet.engines.int8.model import Plan
from fruitjet.export.int8.budget import Judge
from fruitjet.export.int8.trials import Photos, distortion

_RANGE_PHOTOS = 32
_SENSITIVITY_PHOTOS = 8
_FLOAT_SHARES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)  # of the layers; with more in float, INT8 gains nothing
_AIM = 0.5  # of the budget. The rest is for chance: on 90 photos, a measured drop is 0.4 points off as a rule.


class Form(NamedTuple):
    title: str
    build: Callable[[Plan], onnx.ModelProto]
    layers: Container[str]  # those that it may round


class Choice(NamedTuple):
    plan: Plan
    expected_drop: float


def choose(model: onnx.ModelProto, form: Form, plans: Sequence[Plan], judge: Judge, max_drop: float) -> Choice:
    """The fastest plan that is well inside the budget on the judge's photos; failing that, the most careful."""
    best = _least_distorting(model, form, [plan.only(form.layers) for plan in plans], judge.last(_RANGE_PHOTOS))
    for plan in _ever_more_careful(model, form, best, judge.last(_SENSITIVITY_PHOTOS)):
        stage = f"Trying {form.title} with {len(plan.layers)} layers in INT8"
        marks = judge.mark(form.build(plan), stage)
        if judge.expected_drop(marks) <= _AIM * max_drop and judge.drop(marks) <= max_drop:
            break
    return Choice(plan, judge.expected_drop(marks))


def _least_distorting(model: onnx.ModelProto, form: Form, plans: Sequence[Plan], photos: Photos) -> Plan:
    errors = _distortions(model, form, plans, photos, f"Choosing ranges for {form.title}")
    return plans[errors.index(min(errors))]


def _ever_more_careful(model: onnx.ModelProto, form: Form, plan: Plan, photos: Photos) -> Iterator[Plan]:
    """The plan as it is, then with more and more of its most sensitive layers left in float."""
    yield plan
    alone = [plan.only([layer]) for layer in plan.layers]
    errors = _distortions(model, form, alone, photos, f"Finding the sensitive layers of {form.title}")
    by_sensitivity = [layer for _, layer in sorted(zip(errors, plan.layers), reverse=True)]
    for count in sorted({int(share * len(alone)) for share in _FLOAT_SHARES} - {0}):
        yield plan.only(by_sensitivity[count:])


def _distortions(model: onnx.ModelProto, form: Form, plans: Sequence[Plan], photos: Photos, stage: str) -> List[float]:
    exact = photos.outputs(model)
    errors = []
    for plan in plans:
        errors.append(distortion(exact, photos.outputs(form.build(plan))))
        photos.progress(stage, len(errors), len(plans))
    return errors
