"""Turns another tool's ONNX file into a model file, and proves on a trial picture that the two agree."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np
import onnx

from fruitjet.core.card import ModelCard
from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import Shape
from fruitjet.engines.base import MAX_SIDE
from fruitjet.engines.editing import tidy
from fruitjet.export.compare import outputs_differ
from fruitjet.export.cost import measure_cost
from fruitjet.export.foreign.adapters import TABLE, adapted, decoder
from fruitjet.export.foreign.editing import for_one_picture, in_float32
from fruitjet.export.foreign.heads import Head, find_head
from fruitjet.export.foreign.layouts import LAYOUT_NAMES, identify
from fruitjet.export.foreign.opset import in_our_opset
from fruitjet.export.foreign.source import FROM_CHECKPOINT, Source, own_preprocessing
from fruitjet.export.foreign.trial import Pixels, TrialError, run, run_on_picture
from fruitjet.export.graph_facts import opset_of
from fruitjet.export.model_file import OPSET, write_model_file
from fruitjet.export.targets import blockers

_USUAL_STRIDE = 32
_HALF_PRECISION_SLACK = 20  # float16 holds a coordinate to half a pixel

log = logging.getLogger(__name__)


def convert_onnx(
    source: Path,
    output: Path,
    *,
    size: Optional[int] = None,
    names: Optional[Sequence[str]] = None,
    layout: Optional[str] = None,
) -> ModelCard:
    if output.exists() and source.exists() and output.samefile(source):
        raise ModelError(f"Writing {output} would replace the original. Choose another name.")
    model, card = converted(Source.read(source), size, names, layout)
    for blocker in blockers(model, "4.6"):
        log.warning("A Jetson Nano cannot build this model (%s). Export the checkpoint: %s", blocker, FROM_CHECKPOINT)
    write_model_file(model, card, output)
    return card


def converted(
    source: Source, size: Optional[int] = None, names: Optional[Sequence[str]] = None, asked: Optional[str] = None
) -> Tuple[onnx.ModelProto, ModelCard]:
    asked = asked and asked.lower()
    _check_request(source, size, asked)
    reverses, divides = own_preprocessing(source.model.graph)
    own_pixels = Pixels(bgr=reverses, scale=(255.0 if divides else 1.0,))
    shape = source.shape_at(size)
    head = _head_of(source, shape, own_pixels)
    table, names = head.table, names or source.names
    layout = identify(source, table, head.layouts, len(names) if names else None, asked)
    names = names or [f"class{number}" for number in range(layout.class_count(table) or 0)]
    if not names:
        raise source.refusal(
            f"it does not say how many classes it has. Name them: {source.export_command('--names FILE')}"
        )

    pixels, decoding = layout.pixels or own_pixels, decoder(table, layout, len(names))
    stride = max(source.numbers("stride") or (table.grid.strides if table.grid else [_USUAL_STRIDE]))
    is_free = source.sides[2:] == [None, None]
    # Where the head leaves out the backbone's coarsest level, the stride that the file records is too small.
    strides = [step for step in (stride, 2 * stride, 4 * stride) if is_free and max(shape) % step == 0]
    expected, free_stride = _answers(head, pixels, decoding, shape, strides)
    stride, fixed = free_stride or stride, None if free_stride else shape
    model = _proven(source, head.model, expected, lambda net: adapted(net, pixels, decoding.graph, len(names), fixed))
    origin = f"{source.path.name}, an ONNX file in the {layout.name} layout"
    return model, ModelCard(tuple(names), stride, max(shape), origin, *measure_cost(model), fixed_shape=fixed)


def _check_request(source: Source, size: Optional[int], layout: Optional[str]) -> None:
    shape, stride = source.shape_at(size), max(source.numbers("stride") or [_USUAL_STRIDE])
    if layout is not None and layout not in LAYOUT_NAMES:
        raise ModelError(f"There is no layout {layout!r}. Choose from {', '.join(LAYOUT_NAMES)}.")
    if not all(0 < side <= MAX_SIDE for side in (*shape, shape.width if size is None else size)):
        raise ModelError(f"An input side must be from 1 to {MAX_SIDE} pixels.")
    if any(side % stride for side, stored in zip(shape, source.sides[2:]) if stored is None):
        raise ModelError(f"The size must be a multiple of {stride}; {max(shape)} is not.")
    if size not in (None, max(shape)):
        raise source.refusal(f"it only runs at {shape}. Leave --size out, or export the checkpoint: {FROM_CHECKPOINT}")


def _head_of(source: Source, shape: Shape, pixels: Pixels) -> Head:
    try:
        return find_head(source, shape, pixels)
    except TrialError as error:
        if "IR version" in str(error) or "official support for domain" in str(error):
            raise source.refusal(
                f"opset {opset_of(source.model)} or IR version {source.model.ir_version} is too new for the ONNX "
                f"Runtime here. Convert it on the workstation, and copy the result: {source.export_command()}"
            ) from error
        raise source.refusal(
            f"it does not run at {shape}. {error}\nExport the checkpoint: {FROM_CHECKPOINT}"
        ) from error


def _answers(
    head: Head, pixels: Pixels, decoding: onnx.ModelProto, shape: Shape, strides: Sequence[int]
) -> Tuple[Dict[Shape, List[np.ndarray]], Optional[int]]:
    """The original's boxes and scores at its shape, and at a second one for the first of `strides` that it takes."""

    def answer(at: Shape) -> List[np.ndarray]:
        return run(decoding, {TABLE: run_on_picture(head.model, at, pixels)[0][:1].astype(np.float32)})

    answers = {shape: answer(shape)}
    for stride in strides:
        other = Shape(3 * stride, 5 * stride)
        with suppress(TrialError):  # some exporters mark the sides as free, yet store one shape's grid
            second = answer(other)
            if second[0].shape != answers[shape][0].shape:
                return {**answers, other: second}, stride
    return answers, None


def _proven(
    source: Source,
    network: onnx.ModelProto,
    expected: Dict[Shape, List[np.ndarray]],
    adapt: Callable[[onnx.ModelProto], onnx.ModelProto],
) -> onnx.ModelProto:
    """The adapted network: in our opset where that gives the original's answers, else in its own."""
    is_half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in network.graph.initializer)

    def checked(candidate: onnx.ModelProto) -> onnx.ModelProto:
        model = adapt(candidate)
        tidy(model.graph)
        for shape, answer in expected.items():
            actual = run_on_picture(model, shape, Pixels())
            difference = outputs_differ(answer, actual, _HALF_PRECISION_SLACK if is_half else 1)
            if difference:
                raise ModelError(f"at {shape}, {difference}")
        return model

    plain = for_one_picture(in_float32(network))
    try:
        return checked(in_our_opset(plain))
    except ModelError as error:
        log.info("%s cannot move to opset %d: %s", source.path.name, OPSET, error)
    try:
        return checked(plain)
    except ModelError as error:
        raise source.refusal(
            f"the converted model does not match it ({error}). Export it again in FP32 with a batch of 1, "
            f"or export the checkpoint: {FROM_CHECKPOINT}"
        ) from error
