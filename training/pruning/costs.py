"""What a network would cost at other widths, worked out without building it."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fruitjet.export.graph_facts import USUAL_SHAPE
from fruitjet.networks.blocks import ParallelConvs
from fruitjet.networks.network import Network
from fruitjet.training.pruning.groups import Convolution, Group


class CostModel:
    """GFLOPs at 640x640, as `export.cost` counts them, plus `output_flops` for each value that a layer writes."""

    def __init__(self, network: Network, groups: Sequence[Group], output_flops: float = 0) -> None:
        layers = {name: layer for name, layer in network.named_modules() if isinstance(layer, Convolution)}
        pixels = _output_pixels(network)
        self._pixels = np.array([pixels[layer] for layer in layers.values()])
        self._kernels = np.array([layer.weight[0, 0].numel() for layer in layers.values()])
        self._output_flops = output_flops
        self._widths = np.array([group.width for group in groups])
        self._channels = {
            "in": np.array([layer.in_channels // layer.groups for layer in layers.values()]),
            "out": np.array([layer.out_channels for layer in layers.values()]),
        }
        # How many of each layer's channels leave with one channel of each group.
        self._ties = {side: np.zeros((len(groups), len(layers))) for side in self._channels}
        columns = {name: column for column, name in enumerate(layers)}
        for row, group in enumerate(groups):
            for part in group.slices:
                if part.layer in columns:
                    self._ties[part.side][row, columns[part.layer]] += len(part.indices) / group.width

    def __call__(self, widths: np.ndarray) -> np.ndarray:
        """The cost for each row of group widths."""
        inputs, outputs = (self._channels[side] - (self._widths - widths) @ self._ties[side] for side in ("in", "out"))
        return (outputs * (2 * inputs * self._kernels + self._output_flops)) @ self._pixels / 1e9


@torch.no_grad()
def _output_pixels(network: Network) -> Counter[nn.Module]:
    pixels: Counter[nn.Module] = Counter()
    images = network.probe()[:1] if network.side else torch.zeros(1, 3, *USUAL_SHAPE)

    def count(layer: nn.Module, inputs: Any, output: Tensor) -> None:
        pixels[layer] += round(output[0, 0].numel() * math.prod(USUAL_SHAPE) / images[0, 0].numel())

    hooks = [layer.register_forward_hook(count) for layer in network.modules() if isinstance(layer, Convolution)]
    network.raw(images)
    for hook in hooks:
        hook.remove()
    for block in network.modules():
        if isinstance(block, ParallelConvs):  # export leaves only its widest kernel
            convs = [layer for layer in block.modules() if isinstance(layer, nn.Conv2d)]
            for conv in sorted(convs, key=lambda conv: conv.kernel_size)[:-1]:
                del pixels[conv]
    return pixels
