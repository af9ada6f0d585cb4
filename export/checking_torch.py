"""Tells a graph that computes something else from one that only rounds differently."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from fruitjet.core.card import INPUT, OUTPUTS
from fruitjet.engines.onnx_runtime import open_session
from fruitjet.export.compare import outputs_differ

# Several times what FP32 loses in one operation, since two libraries differ in every sum and every sigmoid.
_NOISE = 1e-6
_TRIALS = 4
_MARGIN = 4
_MOST_ALLOWED = (1, 0.01)  # for a box in pixels, and for a score. More would show in the results, whatever its cause

Outputs = Sequence[np.ndarray]


@torch.no_grad()
def graph_differs(model: onnx.ModelProto, network: nn.Module, pictures: Sequence[Tensor]) -> str | None:
    """How the graph's boxes and scores differ from the network's on the first picture where they do, or None."""
    session = open_session(model.SerializeToString())
    for images in pictures:
        try:
            expected, found = _outputs(network, images), session.run(OUTPUTS, {INPUT: images.numpy()})
            difference = outputs_differ(expected, found)
            if any(output.dtype != np.float32 for output in found):
                difference = "its outputs are not float32"
            elif difference:
                difference = outputs_differ(expected, found, noise=_rounding(network, images, expected))
        except Exception as error:  # ONNX Runtime's errors share no base class
            difference = str(error).strip()
        if difference:
            return f"at {images.shape[2]}x{images.shape[3]}, {difference}"
    return None


def _rounding(network: nn.Module, images: Tensor, expected: Outputs) -> Outputs:
    """For each row, how far rounding alone may move it.

    Some networks magnify rounding a thousandfold, mostly on a picture unlike those they were trained on. Each row is
    measured for itself, so that a few unstable ones excuse no error in the others.
    """
    trials = zip(*_disturbed_outputs(network, images), strict=True)
    moves = (abs(np.stack(moved) - wanted) for moved, wanted in zip(trials, expected, strict=True))
    allowances = (_MARGIN * move.max((0, 3))[..., None] for move in moves)
    return list(map(np.fmin, allowances, _MOST_ALLOWED))  # `minimum` would keep a NaN, which excuses anything


def _disturbed_outputs(network: nn.Module, images: Tensor) -> Iterator[Outputs]:
    generator = torch.Generator().manual_seed(0)
    for _ in range(_TRIALS):
        disturbed = copy.deepcopy(network)
        for weight in disturbed.parameters():
            weight.mul_(1 + _NOISE * torch.randn(weight.shape, generator=generator))
        yield _outputs(disturbed, images * (1 + _NOISE * torch.randn(images.shape, generator=generator)))


def _outputs(network: nn.Module, images: Tensor) -> Outputs:
    return [output.numpy() for output in network(images)]
