"""timm's backbones, moved onto our blocks so that they can be pruned, and saved and loaded without timm."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from fruitjet.core.errors import ModelError
from fruitjet.networks.attention import CoarseGate, Gate
from fruitjet.networks.blocks import (
    Add,
    Branches,
    Cascade,
    Concat,
    ConvUnit,
    Fork,
    PartialConv,
    PartialResidual,
    Residual,
)
from fruitjet.networks.checkpoints.saved_modules import LAYERS
from fruitjet.networks.designs.wiring import Design, Wiring
from fruitjet.networks.surgery import split_channels


def add_backbone(net: Wiring, design: Design, scale: float) -> None:
    """`scale` is 1 for the backbone's published width."""
    if design.pretrained and scale != 1:
        raise ModelError("Pretrained backbones exist at one width only. Leave out width, or pretrained.")
    x = net.image
    for layer in BACKBONES[design.backbone](scale, design.pretrained):
        x = net.add(layer, x)


def _create(name: str, pretrained: bool, **settings: Any) -> Any:
    import timm  # slow, and the stock backbones do without it

    try:
        model = timm.create_model(name, pretrained=pretrained, **settings)
    except (OSError, RuntimeError) as error:
        raise ModelError(f"Cannot fetch timm's {name} ({error}). Go online, or leave out pretrained.") from error
    if pretrained:
        _absorb_normalisation(model)
    return model


@torch.no_grad()
def _absorb_normalisation(model: Any) -> None:
    """ImageNet weights expect standardised pixels, and ours run from 0 to 1. Exact, except at the padded border."""
    conv, norm, *_ = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d))
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]).reshape(3, 1, 1) for key in ("mean", "std"))
    conv.weight.div_(deviation)
    norm.get_buffer("running_mean").add_((conv.weight * mean).sum((1, 2, 3)))


def _unit(conv: nn.Conv2d, norm: Any, act: nn.Module | None = None) -> ConvUnit:
    """timm's norms often hold the activation, and its activations work in place."""
    plain = nn.BatchNorm2d(norm.num_features, norm.eps)
    plain.load_state_dict(norm.state_dict())
    return ConvUnit(conv, plain, _activation(act or getattr(norm, "act", nn.Identity())))


def _activation(act: nn.Module) -> nn.Module:
    return LAYERS[type(act).__name__]()


def _excitation(se: Any) -> list[nn.Module]:
    """Squeeze-and-excitation, where a block has it."""
    if se is None or isinstance(se, nn.Identity):
        return []
    if hasattr(se, "fc1"):
        narrow, widen = _unit(se.fc1, se.bn, se.act), se.fc2
    else:
        narrow, widen = ConvUnit(se.conv_reduce, act=_activation(se.act1)), se.conv_expand
    return [Gate(nn.Sequential(nn.AdaptiveAvgPool2d(1), narrow, widen, _activation(se.gate)))]


def _ghostnet(scale: float, pretrained: bool, version: str = "v1", short: bool = False) -> list[nn.Module]:
    """`short` is the passion-fruit paper's: it ends with the first block at stride 32, less that block's gate."""
    model = _create("ghostnet_100" if version == "v1" else "ghostnetv2_100", pretrained)
    if scale != 1:
        model = type(model)(model.cfgs, width=scale, version=version)
    blocks = [block for stage in model.blocks[: 8 if short else -1] for block in stage]
    if short:
        blocks[-1].se = None
    return [_unit(model.conv_stem, model.bn1, model.act1), *map(_ghost_bottleneck, blocks)]


def _ghost_bottleneck(block: Any) -> nn.Module:
    reduce = [] if block.conv_dw is None else [_unit(block.conv_dw, block.bn_dw)]
    body = nn.Sequential(_ghost(block.ghost1), *reduce, *_excitation(block.se), _ghost(block.ghost2))
    return Branches(Add(), body, nn.Sequential(*_linear_units(block.shortcut))) if block.shortcut else Residual(body)


def _ghost(module: Any) -> nn.Module:
    body = nn.Sequential(_unit(*module.primary_conv), Cascade(_unit(*module.cheap_operation)))
    if not hasattr(module, "short_conv"):
        return body
    return CoarseGate(body, nn.Sequential(nn.AvgPool2d(2), *_linear_units(module.short_conv), nn.Sigmoid()))


def _linear_units(layers: Any) -> list[ConvUnit]:
    return [_unit(conv, norm) for conv, norm in zip(layers[::2], layers[1::2], strict=True)]


def _rexnet(scale: float, pretrained: bool) -> list[nn.Module]:
    model = _create("rexnet_100", pretrained, width_mult=scale)
    return [_unit(model.stem.conv, model.stem.bn), *map(_linear_bottleneck, model.features[:-1])]


def _linear_bottleneck(block: Any) -> nn.Module:
    units = [_unit(part.conv, part.bn) for part in (block.conv_exp, block.conv_dw) if part is not None]
    body = nn.Sequential(*units, *_excitation(block.se), _activation(block.act_dw))
    project = _unit(block.conv_pwl.conv, block.conv_pwl.bn)
    growth = block.out_channels - block.in_channels
    if block.use_shortcut and growth:
        return PartialResidual(body, *split_channels(project, [block.in_channels, growth]))
    return Residual(body.append(project)) if block.use_shortcut else body.append(project)


def _mobilenet(scale: float, pretrained: bool) -> list[nn.Module]:
    from timm.models.mobilenetv3 import _gen_mobilenet_v3  # the named models take no width

    name = "mobilenetv3_large_100"
    model: Any = _create(name, pretrained) if pretrained else _gen_mobilenet_v3(name, scale)
    blocks = [block for stage in model.blocks[:-1] for block in stage]
    return [_unit(model.conv_stem, model.bn1), *map(_inverted_residual, blocks)]


def _inverted_residual(block: Any) -> nn.Module:
    convs = [layer for layer in block.children() if isinstance(layer, nn.Conv2d)]
    norms = [layer for layer in block.children() if isinstance(layer, nn.BatchNorm2d)]
    *units, project = (_unit(conv, norm) for conv, norm in zip(convs, norms, strict=True))
    body = nn.Sequential(*units, *_excitation(block.se), project)
    return Residual(body) if block.has_skip else body


def _fasternet(scale: float, pretrained: bool) -> list[nn.Module]:
    model = _create("fasternet_t0", pretrained, embed_dim=8 * math.ceil(5 * scale))
    merges = [_unit(stage.downsample.reduction, stage.downsample.norm) for stage in model.stages[1:]]
    stem = _unit(model.patch_embed.proj, model.patch_embed.norm)
    return [_partial_stage(entry, stage) for entry, stage in zip([stem, *merges], model.stages, strict=True)]


def _partial_stage(entry: ConvUnit, stage: Any) -> nn.Module:
    mixing = stage.blocks[0].spatial_mixing

    def in_parts(unit: ConvUnit) -> Fork:
        return Fork(*split_channels(unit, [mixing.dim_conv3, mixing.dim_untouched]))

    blocks = [
        PartialConv(
            block.spatial_mixing.partial_conv3, nn.Sequential(_unit(*block.mlp[:3]), in_parts(ConvUnit(block.mlp[3])))
        )
        for block in stage.blocks
    ]
    return nn.Sequential(in_parts(entry), *blocks, Concat())


BACKBONES: dict[str, Callable[[float, bool], list[nn.Module]]] = {
    "fasternet": _fasternet,
    "ghostnet": _ghostnet,
    "ghostnet-short": partial(_ghostnet, short=True),
    "ghostnetv2": partial(_ghostnet, version="v2"),
    "mobilenetv3": _mobilenet,
    "rexnet": _rexnet,
}
