"""Exports a checkpoint as a model file, once the graph is shown to match PyTorch."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from fruitjet.core.card import ModelCard
from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import Shape, fit_shape
from fruitjet.core.progress import Progress, no_progress
from fruitjet.engines.base import EngineRequest
from fruitjet.export.checking_torch import graph_differs
from fruitjet.export.cost import measure_cost
from fruitjet.export.model_file import check_name_count, write_model_file
from fruitjet.export.targets import blockers
from fruitjet.export.tracing_torch import to_onnx, trial_images
from fruitjet.networks.checkpoint import Checkpoint, load_checkpoint

_WIDE_FRAME = Shape(9, 16)

log = logging.getLogger(__name__)


def export_checkpoint(
    source: Path | Checkpoint,
    output: Path,
    *,
    size: int | None = None,
    names: Sequence[str] | None = None,
    code: Path | None = None,
    progress: Progress = no_progress,
) -> ModelCard:
    if isinstance(source, Checkpoint):
        checkpoint = source
    else:
        progress(f"Reading {source.name}", 0, 0)
        checkpoint = load_checkpoint(source, code)
        checkpoint = replace(checkpoint, origin=checkpoint.origin or f"the checkpoint {source.name}")
    size = checkpoint.input_size() if size is None else size
    card = ModelCard(
        _class_names(checkpoint, names),
        checkpoint.stride,
        size,
        checkpoint.origin or "a checkpoint",
        trained_size=checkpoint.trained_size,
        accuracy=checkpoint.accuracy if size == checkpoint.trained_size else None,
        tile=checkpoint.tile,
    )
    EngineRequest(output, card, size=size)  # refuses a size that no engine would take

    progress("Exporting and checking against PyTorch", 0, 0)
    model, fixed_shape = _checked_graph(checkpoint, size)
    for blocker in blockers(model, "4.6"):
        log.warning("A Nano on JetPack 4.6 cannot build this model: %s", blocker)

    cost = measure_cost(model)
    card = replace(card, parameters=cost.parameters, gflops=cost.gflops, fixed_shape=fixed_shape)
    write_model_file(model, card, output)
    return card


def _checked_graph(checkpoint: Checkpoint, size: int) -> tuple[onnx.ModelProto, Shape | None]:
    """With free sides where the network allows. Otherwise at one square shape, which is also returned."""
    stride, square = checkpoint.stride, Shape(size, size)
    if checkpoint.fixed_shape:
        checkpoint.input_size(size)  # refuses any other
        return _checked(checkpoint, square, [square, square]), square
    try:
        return _checked(checkpoint, None, [fit_shape(_WIDE_FRAME, size, stride), Shape(5 * stride, 3 * stride)]), None
    except ModelError:
        model = _checked(checkpoint, square, [square, square])
    log.warning(
        "This network's code fixes the size of its input, so the model runs at %s only. Choose another with --size.",
        square,
    )
    return model, square


def _checked(checkpoint: Checkpoint, fixed_shape: Shape | None, shapes: Sequence[Shape]) -> onnx.ModelProto:
    model = to_onnx(checkpoint.network, checkpoint.stride, fixed_shape)
    pictures = [trial_images(shapes[0]), trial_images(shapes[1], soft=True)]
    if difference := graph_differs(model, checkpoint.network, pictures):
        raise ModelError(
            f"The export does not match PyTorch, so nothing was written: {difference}. "
            "Look for code in the network that draws random numbers, or reads or branches on a tensor's values."
        )
    return model


def _class_names(checkpoint: Checkpoint, given: Sequence[str] | None) -> tuple[str, ...]:
    names = tuple(checkpoint.names if given is None else given)
    if not names:
        log.warning("The checkpoint has no class names. Give them with: fruitjet export --names FILE")
        return tuple(f"class{index}" for index in range(checkpoint.classes))
    check_name_count(names, checkpoint.classes, "the checkpoint" if given is None else "the names file")
    return names
