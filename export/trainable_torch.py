"""Loads any model as a `Network`, which can be trained, pruned, explained and saved."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import onnx
import torch
from torch import Tensor

from fruitjet.core.card import INPUT, find_card
from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import Shape
from fruitjet.engines.int8.model import without_quantization
from fruitjet.export.foreign.convert import converted
from fruitjet.export.foreign.source import Source, load_onnx
from fruitjet.export.foreign.trial import run
from fruitjet.export.tracing_torch import trace, trial_images
from fruitjet.networks.checkpoint import Checkpoint, input_stride, is_checkpoint, load_checkpoint
from fruitjet.networks.checkpoints.json_description import is_describable
from fruitjet.networks.graph.importing import import_graph
from fruitjet.networks.graph.steps import BATCH, FREE_AXES
from fruitjet.networks.heads import Dense, same_rows
from fruitjet.networks.network import Network
from fruitjet.runtime.bundled import locate_model

_Original = Callable[[Tensor], Dense]
_Read = Callable[[Tensor, Sequence[int], int | None], Network]  # takes `import_graph`'s images, fixed_axes and side


def load_trainable(path: Path, code: Path | None = None) -> Checkpoint:
    """From a checkpoint or an ONNX file. `code` is the folder with a .pt file's own classes, which are run."""
    path = locate_model(path)
    if not is_checkpoint(path):
        return _from_onnx(path)
    checkpoint = load_checkpoint(path, code)
    if code is None or is_describable(checkpoint.network):
        return checkpoint
    with _explaining(path):
        return _from_code(checkpoint)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(
            f"{path} cannot be trained, pruned or explained: {str(error).rstrip('.')}. "
            "To make it faster without training, export it and run fruitjet quantize."
        ) from error


def _from_onnx(path: Path) -> Checkpoint:
    card = find_card(path)
    model, card = (without_quantization(load_onnx(path)), card) if card else converted(Source.read(path))

    def original(images: Tensor) -> Dense:
        boxes, scores = map(torch.from_numpy, run(model, {INPUT: images.numpy()}))
        return boxes, scores

    def read(images: Tensor, fixed_axes: Sequence[int], side: int | None) -> Network:
        return import_graph(model.graph, images, original(images), _weights(model), fixed_axes or [BATCH], side)

    with _explaining(path):
        shape = card.fixed_shape or Shape(card.size, card.size)
        network, stride = _most_flexible(read, original, card.stride, shape, may_be_free=card.fixed_shape is None)
    accuracy = card.accuracy if card.precision == "fp32" else None
    return Checkpoint(network, stride, len(card.names), card.names, card.size, card.origin, accuracy, card.tile)


def _weights(model: onnx.ModelProto) -> set[str]:
    """Exporters store fixed numbers as they store weights. A single number is nearly always fixed."""
    floats = (tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT)
    return {x.name for x in floats if max(x.dims, default=1) > 1 and not x.name.startswith("fruitjet/")}


def _from_code(checkpoint: Checkpoint) -> Checkpoint:
    module, size = checkpoint.network, checkpoint.input_size()
    weights = {name for name, _ in module.named_parameters(remove_duplicate=False)}

    def read(images: Tensor, fixed_axes: Sequence[int], side: int | None) -> Network:
        model = trace(module, images, () if fixed_axes else FREE_AXES, fold=False)
        return import_graph(model.graph, images, module(images), weights, fixed_axes, side)

    network, stride = _most_flexible(read, module, checkpoint.stride, Shape(size, size), may_be_free=True)
    return replace(checkpoint, network=network, stride=stride, trained_size=network.side or checkpoint.trained_size)


@torch.no_grad()
def _most_flexible(
    read: _Read, original: _Original, stride: int, shape: Shape, may_be_free: bool
) -> tuple[Network, int]:
    """The network and its stride. Its sizes are the graph's own, else inferred, else fixed at `shape`."""
    images = trial_images(shape)  # at the real size, since code may branch on it
    for fixed_axes in ((), FREE_AXES) if may_be_free else (FREE_AXES,):
        with suppress(AssertionError, ModelError, RuntimeError):  # the last attempt below names the cause
            network = read(images, fixed_axes, None)
            found = input_stride(network, stride)
            if found and _follows(network, original, Shape(5 * found, 3 * found)):
                return network, found
    network = read(images, FREE_AXES, shape.width)
    if shape.height != shape.width:
        raise ModelError(f"it runs at {shape} only, and training needs a square")
    if not _follows(network, original, shape):
        raise ModelError("it cannot take several pictures at once")
    return network, stride


def _follows(network: Network, original: _Original, shape: Shape) -> bool:
    """Whether a batch gives what the original gives for each of its pictures, if the original takes that shape."""
    pictures = [trial_images(shape), trial_images(shape, soft=True)]
    try:
        boxes, scores = network(torch.cat(pictures))
    except (IndexError, RuntimeError):
        return False
    for index, images in enumerate(pictures):
        try:
            alone = original(images)
        except (AssertionError, ModelError, RuntimeError):
            alone = network(images)
        if not same_rows((boxes[index : index + 1], scores[index : index + 1]), alone):
            return False
    return True
