"""The stock self-attention blocks, each as our one `SpatialAttention` between convolutions."""

import torch
from torch import nn
from torch.nn import Sequential

from fruitjet.networks.attention import SpatialAttention
from fruitjet.networks.blocks import Residual
from fruitjet.networks.checkpoints.saved_modules import Saved
from fruitjet.networks.surgery import split_channels, with_weights


def rebuild_attention(saved: Saved) -> nn.Module:
    saved.ignore("format")
    heads, key_width = saved.value("num_heads"), saved.value("key_dim")
    query, key, value = split_channels(saved["qkv"], [key_width, key_width, saved.value("head_dim")], heads)
    return Sequential(SpatialAttention(query, key, value, saved["pe"], heads, saved.value("scale")), saved["proj"])


def rebuild_area_attention(saved: Saved) -> nn.Module:
    saved.ignore("all_head_dim")
    heads, width = saved.value("num_heads"), saved.value("head_dim")
    if "qkv" in saved:
        query, key, value = split_channels(saved["qkv"], [width] * 3, heads)
    else:  # as the YOLOv12 authors' own code has it
        query, key, value = *split_channels(saved["qk"], [heads * width] * 2), saved["v"]
    attention = SpatialAttention(query, key, value, saved["pe"], heads, width**-0.5, saved.value("area"))
    return Sequential(attention, saved["proj"])


def _pointwise(weight: torch.Tensor, bias: torch.Tensor | None) -> nn.Conv2d:
    """A linear layer applied to every cell."""
    return with_weights(nn.Conv2d(weight.shape[1], 1, 1), weight[:, :, None, None], bias)


def _linear(saved: Saved, name: str) -> nn.Conv2d:
    layer = saved[name]
    return _pointwise(layer.weight, layer.bias)


def rebuild_transformer_layer(saved: Saved) -> nn.Module:
    stored = saved.view("ma")
    heads, output = stored.value("num_heads"), stored.view("out_proj")
    projections = zip(
        "qkv", stored.tensor("in_proj_weight").chunk(3), stored.tensor("in_proj_bias").chunk(3), strict=True
    )
    query, key, value = (_pointwise(weight @ saved[name].weight, bias) for name, weight, bias in projections)
    attention = SpatialAttention(query, key, value, None, heads, (query.out_channels // heads) ** -0.5)
    attending = Sequential(attention, _pointwise(output.tensor("weight"), output.tensor("bias")))
    return Sequential(Residual(attending), Residual(Sequential(_linear(saved, "fc1"), _linear(saved, "fc2"))))


def rebuild_transformer(saved: Saved) -> nn.Module:
    saved.ignore("c2")
    return Sequential(saved.optional("conv"), Residual(_linear(saved, "linear")), saved["tr"])
