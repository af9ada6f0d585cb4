"""From a model file and photos to an INT8 model file that keeps its accuracy."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Dict, Optional

import onnx

from fruitjet.core.card import ModelCard, read_card
from fruitjet.core.errors import FruitjetError, ModelError
from fruitjet.core.images import read_header
from fruitjet.core.progress import Progress, no_progress
from fruitjet.engines.base import EngineRequest
from fruitjet.engines.box_head import split_box_head
from fruitjet.engines.forms import box_head_trial
from fruitjet.engines.int8.cpu_form import cpu_form
from fruitjet.engines.int8.model import Plan, with_plan
from fruitjet.evaluation.metrics import SCORING_THRESHOLDS
from fruitjet.export.graph_facts import opset_of
from fruitjet.export.int8.budget import Judge, Marks
from fruitjet.export.int8.calibration import calibrate
from fruitjet.export.int8.data import divide
from fruitjet.export.int8.search import Form, choose
from fruitjet.export.int8.tensorrt_form import tensorrt_form, unbuildable_layers
from fruitjet.export.model_file import OPSET, write_model_file
from fruitjet.runtime.tiling import inferences, resolve_tile

_CALIBRATION_PHOTOS = 64
_CHOICE_INFERENCES, _FEWEST_CHOICE_PHOTOS = 300, 16  # a tiled photo takes many inferences
_REMEDY = "Nothing was written. Raise --max-drop, or use the float model."


class OverBudgetError(FruitjetError):
    """INT8 would lose more accuracy than was allowed."""


def quantize(
    source: Path,
    data: Path,
    output: Path,
    *,
    max_drop: float = 1,
    size: Optional[int] = None,
    tile: Optional[int] = None,
    progress: Progress = no_progress,
) -> ModelCard:
    """`max_drop` is in points of mAP50 and of mAP50-95, and holds for both forms. The card has the measurements."""
    if not 0 <= max_drop <= 100:
        raise FruitjetError(f"--max-drop must be from 0 to 100 points, not {max_drop}.")
    card = read_card(source)
    tile = resolve_tile(tile, card.tile)
    shape_for = EngineRequest(source, card, size=size).shape_for
    model, card = _load_float(source, card), replace(card, size=size or card.size)
    progress("Reading labels", 0, 0)
    training, validation = divide(data, card.names)
    photos = max(_CHOICE_INFERENCES // inferences(read_header(training.paths[0]).upright, tile), _FEWEST_CHOICE_PHOTOS)
    chooser = Judge(model, training.rows(slice(photos)), shape_for, tile, progress)
    examiner = Judge(model, validation, shape_for, tile, progress)
    candidates = calibrate(model, chooser.first(_CALIBRATION_PHOTOS))

    accuracy: Dict[str, Any] = {
        "against": "labels" if validation.labels else "FP32",
        "data": validation.title,
        "photos": len(validation.paths),
        **_prefixed("fp32", _maps(examiner.exact)),
    }
    plans = {}
    for key, form in (("cpu", _cpu_form(model, card)), ("tensorrt", _tensorrt_form(model))):
        plans[key], expected_drop = choose(model, form, candidates, chooser, max_drop)
        if not expected_drop <= max_drop:
            raise OverBudgetError(
                f"Even with most layers in float, {form.title} is expected to lose {expected_drop:.2f} points of mAP "
                f"on {training.title}, and --max-drop allows {max_drop:g}. {_REMEDY}"
            )
        accuracy.update(_prefixed(key, _examine(form, plans[key], examiner, max_drop)))
    card = replace(card, precision="int8", tile=tile, accuracy=accuracy)
    write_model_file(with_plan(tensorrt_form(model, plans["tensorrt"]), plans["cpu"]), card, output)
    return card


def _load_float(source: Path, card: ModelCard) -> onnx.ModelProto:
    model = onnx.load(str(source))
    if card.precision == "int8" or any(node.op_type == "DequantizeLinear" for node in model.graph.node):
        raise ModelError("This model is already INT8. Quantize the float model that it was made from.")
    if opset_of(model) < OPSET:
        raise ModelError(f"INT8 needs opset {OPSET}, and this model has {opset_of(model)}. Export it again at {OPSET}.")
    return model


def _cpu_form(model: onnx.ModelProto, card: ModelCard) -> Form:
    """As the CPU runs it: a separate box head stays in float."""
    trial = box_head_trial(card)
    split = split_box_head(model, trial) if trial else None

    def build(plan: Plan) -> onnx.ModelProto:
        if split is None:
            return cpu_form(model, plan)
        return split._replace(trunk=cpu_form(split.trunk, plan)).joined(SCORING_THRESHOLDS.conf)

    return Form("the CPU form", build, {node.output[0] for node in (split.trunk if split else model).graph.node})


def _tensorrt_form(model: onnx.ModelProto) -> Form:
    layers = {node.output[0] for node in model.graph.node} - unbuildable_layers(model.graph)
    return Form("the TensorRT form", partial(tensorrt_form, model), layers)


def _examine(form: Form, plan: Plan, judge: Judge, max_drop: float) -> Dict[str, float]:
    """A failure here is final: choosing again would tune on the photos that the result is reported on."""
    marks = judge.mark(form.build(plan), f"Checking {form.title} on {judge.part.title}")
    if not judge.drop(marks) <= max_drop:
        raise OverBudgetError(
            f"In INT8, {form.title} loses {judge.drop(marks):.2f} points of mAP on {judge.part.title} "
            f"({len(judge.part.paths)} photos), and --max-drop allows {max_drop:g}. On few photos much of that can be "
            f"chance: its agreement with FP32 suggests {judge.expected_drop(marks):.2f}. {_REMEDY}"
        )
    return {**_maps(marks), "drop": round(judge.drop(marks), 2), "layers": len(plan.layers)}


def _maps(marks: Marks) -> Dict[str, float]:
    return {name: round(value, 5) for name, value in (marks.accuracy or marks.agreement)._asdict().items()}


def _prefixed(prefix: str, figures: Dict[str, float]) -> Dict[str, float]:
    return {f"{prefix}_{name}": value for name, value in figures.items()}
