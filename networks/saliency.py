"""What a network's layers hold for one picture, and which parts of it raise the scores (Grad-CAM)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fruitjet.core.errors import FruitjetError
from fruitjet.networks.network import Network


@torch.no_grad()
def feature_maps(network: Network, image: Tensor, layer: int) -> Tensor:
    """[channels, height, width], for an image of [1, 3, H, W]."""
    return _chosen(network, network.maps(image), [layer])[0][0]


@torch.enable_grad()
def grad_cam(network: Network, image: Tensor, layers: Sequence[int], class_ids: Sequence[int], conf: float) -> Tensor:
    """[H, W] from 0 to 1, for the scores of `class_ids` that are above `conf`. It is all 0 where none is."""
    maps = network.maps(image.clone().requires_grad_())
    _, scores = network.head.decode(network.read_out(maps))
    best = scores[0, :, list(class_ids)].amax(1)
    chosen = _chosen(network, maps, layers)
    gradients = torch.autograd.grad((best * (best > conf)).sum(), chosen, materialize_grads=True)
    heat = torch.zeros_like(image[:, :1])
    for x, gradient in zip(chosen, gradients, strict=True):
        # A sum where the method has a mean: the picture is the same, and layers of different sizes weigh alike.
        weighted = (gradient.sum((2, 3), keepdim=True) * x.detach()).sum(1, keepdim=True)
        heat += F.interpolate(weighted.relu(), image.shape[2:], mode="bilinear")
    return heat[0, 0] / heat.max().clamp(min=1e-30)


def _chosen(network: Network, maps: list[Tensor], layers: Sequence[int]) -> list[Tensor]:
    pictures = network.feature_layers(maps)
    for layer in layers:
        if layer not in pictures:
            listed = ", ".join(f"{number} ({network.label(f'layers.{number}')})" for number in pictures)
            choices = f"0 to {len(maps) - 1}" if len(pictures) == len(maps) else listed
            raise FruitjetError(f"There is no layer {layer} with feature maps. Choose from {choices}.")
    return [maps[layer] for layer in layers]
