"""Loads any model as a `Network`, which can be trained, pruned, explained and saved."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import onnx
import torch
from torch import Tensor

from fruitjet.core.card import INPUT, find_card
from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import Shape
from fruitjet.export.foreign.convert import converted
from fruitjet.export.foreign.source import Source, load_onnx
from fruitjet.export.foreign.trial import run
from fruitjet.export.tracing_torch import trace, trial_images
from fruitjet.networks.checkpoint import Checkpoint, is_checkpoint, load_checkpoint
from fruitjet.networks.graph.importing import import_graph
from fruitjet.networks.graph.steps import FREE_AXES
from fruitjet.networks.heads import Dense, same_rows
from fruitjet.networks.network import Network
from fruitjet.runtime.bundled import locate_model

Original = Callable[[Tensor], Dense]


def load_trainable(path: Path, code: Path | None = None) -> Checkpoint:
    """From a checkpoint or an ONNX file. `code` is the folder with a checkpoint's own classes, which are then run."""
    path = locate_model(path)
    if is_checkpoint(path):
        checkpoint = load_checkpoint(path, code)
        if isinstance(checkpoint.network, Network) and code is None:
            return checkpoint
    elif code is not None:
        raise ModelError(f"--code is for a checkpoint, and {path} is an ONNX file. Leave it out.")
    else:
        return _from_onnx(path)
    return replace(checkpoint, network=_explained(path, lambda: _from_code(checkpoint)))


def _explained(path: Path, read: Callable[[], Network]) -> Network:
    try:
        return read()
    except ModelError as error:
        raise ModelError(
            f"{path} cannot be trained, pruned or explained: {error}. "
            f"It can still be run, and fruitjet quantize can make its export faster."
        ) from error


def _from_onnx(path: Path) -> Checkpoint:
    card = find_card(path)
    model, card = (load_onnx(path), card) if card else converted(Source.read(path))

    def original(images: Tensor) -> Dense:
        boxes, scores = map(torch.from_numpy, run(model, {INPUT: images.numpy()}))
        return boxes, scores

    # Exporters store fixed numbers as they do weights. The single ones are nearly always fixed.
    learned = {
        tensor.name
        for tensor in model.graph.initializer
        if tensor.data_type == onnx.TensorProto.FLOAT and max(tensor.dims, default=1) > 1
        if not tensor.name.startswith("fruitjet/")
    }
    shape = card.fixed_shape or _trial_shape(card.stride)
    fixed_axes = FREE_AXES if card.fixed_shape else (0,)
    network = _explained(path, lambda: _imported(model, original, shape, card.stride, fixed_axes, learned))
    size = card.trained_size or card.size
    accuracy = card.accuracy if size == card.size and card.precision == "fp32" else None
    return Checkpoint(network, card.stride, len(card.names), card.names, size, card.origin, accuracy, card.tile)


def _from_code(checkpoint: Checkpoint) -> Network:
    module, stride = checkpoint.network, checkpoint.stride
    learned = {name for name, _ in module.named_parameters(remove_duplicate=False)}

    def read(shape: Shape, fixed_axes: Sequence[int]) -> Network:
        model = trace(module, trial_images(shape), [axis for axis in FREE_AXES if axis not in fixed_axes], fold=False)
        return _imported(model, module, shape, stride, fixed_axes, learned)

    try:
        return read(_trial_shape(stride), ())
    except ModelError:  # code that turns a size into a plain number needs the treatment of a fixed ONNX file
        return read(Shape(checkpoint.input_size(), checkpoint.input_size()), FREE_AXES)


def _trial_shape(stride: int) -> Shape:
    return Shape(4 * stride, 6 * stride)


@torch.no_grad()
def _imported(
    model: onnx.ModelProto,
    original: Original,
    shape: Shape,
    stride: int,
    fixed_axes: Sequence[int],
    learned: Collection[str],
) -> Network:
    images = trial_images(shape)
    network = import_graph(model.graph, images, original(images), fixed_axes, learned)
    _check_other_input(network, original, stride)
    return network


def _check_other_input(network: Network, original: Original, stride: int) -> None:
    """A batch of another shape must give what the original gives for each picture, if it takes that shape."""
    pictures = [trial_images(Shape(6 * stride, 2 * stride), seed) for seed in (1, 2)]
    try:
        together = network(torch.cat(pictures))
    except (IndexError, RuntimeError) as error:
        raise ModelError(f"it runs at one input size only ({error})") from error
    for index, images in enumerate(pictures):
        try:
            alone = original(images)
        except (ModelError, RuntimeError):
            alone = network(images)
        if not same_rows((together[0][index, None], together[1][index, None]), alone):
            raise ModelError("its graph does not follow the size of the input")
