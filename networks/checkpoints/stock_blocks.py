"""The stock blocks of YOLOv5, v7, v9, v12 and Ultralytics, each as an arrangement of ours."""

from collections.abc import Callable
from itertools import product

from torch import nn
from torch.nn import Identity, Sequential

from fruitjet.networks.blocks import (
    Add,
    Branches,
    C2f,
    Cascade,
    Concat,
    ConvUnit,
    DepthToSpace,
    Fork,
    GatedAdd,
    ParallelConvs,
    PickAndAdd,
    Residual,
    SpaceToDepth,
)
from fruitjet.networks.checkpoints import stock_attention
from fruitjet.networks.checkpoints.saved_modules import Saved, rebuild_layer
from fruitjet.networks.graph.layers import Select
from fruitjet.networks.surgery import absorb_space_to_depth, split_channels, with_weights

_FOCUS_OFFSETS = ((0, 0), (1, 0), (0, 1), (1, 1))


def _conv(saved: Saved) -> nn.Module:
    return ConvUnit(saved["conv"], saved.optional("bn"), saved["act"])  # a fused one has no bn


def _chain(saved: Saved, *names: str) -> Sequential:
    return Sequential(*(saved[name] for name in names))


def _shortcut(saved: Saved, body: nn.Module) -> nn.Module:
    return Residual(body) if saved.value("add", False) else body


def _halves(saved: Saved) -> list[ConvUnit]:
    """The two input convolutions of a block that stores them as one."""
    saved.ignore("c")
    unit = saved["cv1"]
    return split_channels(unit, [unit.conv.out_channels // 2] * 2)


def _c2f(saved: Saved) -> nn.Module:
    saved.ignore("c")
    bypass, entry = _chain(saved, "cv0", "cv1") if "cv0" in saved else _halves(saved)
    return C2f(bypass, entry, list(saved["m"]), saved["cv2"])


def _c2(saved: Saved) -> nn.Module:
    entry, bypass = _halves(saved)
    return Sequential(Branches(Concat(), Sequential(entry, saved["m"]), bypass), saved["cv2"])


def _c3(saved: Saved) -> nn.Module:
    return Sequential(Branches(Concat(), _chain(saved, "cv1", "m"), saved["cv2"]), saved["cv3"])


def _bottleneck_csp(saved: Saved) -> nn.Module:
    branches = Branches(Concat(), _chain(saved, "cv1", "m", "cv3"), saved["cv2"])
    return Sequential(branches, *_chain(saved, "bn", "act", "cv4"))


def _pyramid(saved: Saved) -> nn.Module:
    """The input beside its max-pools. Pools that grow evenly equal a chain of the smallest, which costs far less."""
    pools = list(saved["m"])
    sizes = [pool.kernel_size for pool in pools]
    if sizes == [1 + (sizes[0] - 1) * step for step in range(1, len(sizes) + 1)]:
        return Cascade(*(nn.MaxPool2d(sizes[0], 1, sizes[0] // 2) for _ in sizes))
    return Branches(Concat(), Identity(), *pools)


def _sppf(saved: Saved) -> nn.Module:
    pools = Cascade(*(saved["m"] for _ in range(saved.value("n", 3))))
    return _shortcut(saved, Sequential(saved["cv1"], pools, saved["cv2"]))


def _sppcspc(saved: Saved) -> nn.Module:
    pooled = Sequential(*_chain(saved, "cv1", "cv3", "cv4"), _pyramid(saved), *_chain(saved, "cv5", "cv6"))
    return Sequential(Branches(Concat(), pooled, saved["cv2"]), saved["cv7"])


def _joining(saved: Saved) -> nn.Module:
    if saved.value("d") != 1:
        raise saved.modified("it does not join along the channels")
    return Concat()


def _adding(saved: Saved) -> nn.Module:
    saved.ignore("d", "iter")
    return GatedAdd(saved.tensor("w")) if saved.value("weight", False) else Add()


def _focus(saved: Saved) -> nn.Module:
    unit = saved["conv"]
    return ConvUnit(absorb_space_to_depth(unit.conv, _FOCUS_OFFSETS), unit.norm, unit.act)  # faster than slicing


def _contract(saved: Saved) -> nn.Module:
    steps = range(saved.value("gain"))
    return SpaceToDepth(list(product(steps, steps)))


def _rep_conv(saved: Saved) -> nn.Module:
    """YOLOv7 names its parts in one way, and YOLOv9 in another."""
    saved.ignore("deploy", "groups", "in_channels", "out_channels", "id_tensor", "g", "c1", "c2")
    for fused in filter(saved.__contains__, ("rbr_reparam", "conv")):
        return ConvUnit(saved[fused], act=saved["act"])
    if "conv1" in saved:
        units = [saved["conv1"], saved["conv2"]]
    else:
        units = [ConvUnit(*saved[name]) for name in ("rbr_dense", "rbr_1x1")]
    identity = [saved[name] for name in ("rbr_identity", "bn") if name in saved]
    return Sequential(ParallelConvs(*units, *identity), saved["act"])


def _rep_depthwise(saved: Saved) -> nn.Module:
    saved.ignore("dim")
    linear = ParallelConvs(saved["conv"], saved["conv1"]) if "conv1" in saved else saved["conv"]
    return Sequential(linear, saved["act"])


def _psa(saved: Saved) -> nn.Module:
    bypass, entry = _halves(saved)
    body = saved["m"] if "m" in saved else Sequential(Residual(saved["attn"]), Residual(saved["ffn"]))
    return Sequential(Branches(Concat(), bypass, Sequential(entry, body)), saved["cv2"])


def _elan(saved: Saved) -> nn.Module:
    bypass, entry = _halves(saved)
    return C2f(bypass, entry, [saved["cv2"], saved["cv3"]], saved["cv4"])


def _spp_elan(saved: Saved) -> nn.Module:
    saved.ignore("c")
    return Sequential(saved["cv1"], Cascade(*_chain(saved, "cv2", "cv3", "cv4")), saved["cv5"])


def _halved_down(saved: Saved) -> nn.Module:
    saved.ignore("c")
    strided, pooled = saved["cv1"], saved["cv2"]
    half, whole = strided.conv.in_channels, strided.conv.in_channels + pooled.conv.in_channels
    first = Sequential(Select(range(half)), strided)
    second = Sequential(Select(range(half, whole)), nn.MaxPool2d(3, 2, 1), pooled)
    return Sequential(nn.AvgPool2d(2, 1), Branches(Concat(), first, second))


def _area_stage(saved: Saved) -> nn.Module:
    body = Sequential(saved["cv1"], Cascade(*saved["m"]), saved["cv2"])
    if "gamma" not in saved:
        return body
    gains = saved.tensor("gamma")  # as a depthwise convolution, they can be pruned
    scale = with_weights(nn.Conv2d(len(gains), len(gains), 1, groups=len(gains)), gains.reshape(-1, 1, 1, 1), None)
    return Residual(body.append(scale))


_BUILDERS: dict[str, Callable[[Saved], nn.Module]] = {
    "Conv DWConv": _conv,
    "DWConvTranspose2d": lambda saved: rebuild_layer(saved, nn.ConvTranspose2d),
    "MixConv2d": lambda saved: Sequential(Branches(Concat(), *saved["m"]), saved["bn"], saved["act"]),
    "GhostConv": lambda saved: Sequential(saved["cv1"], Cascade(saved["cv2"])),
    "RepConv RepConvN": _rep_conv,
    "RepVGGDW": _rep_depthwise,
    "Bottleneck CrossConv RepBottleneck RepNBottleneck": lambda saved: _shortcut(saved, _chain(saved, "cv1", "cv2")),
    "GhostBottleneck": lambda saved: Branches(Add(), saved["conv"], saved["shortcut"]),
    "CIB": lambda saved: _shortcut(saved, saved["cv1"]),
    "BottleneckCSP": _bottleneck_csp,
    "C2": _c2,
    "C2f C2f_v2 C2fCIB C3k2": _c2f,
    "C3 C3k C3x C3Ghost C3SPP C3TR RepCSP RepNCSP": _c3,
    "SPP": lambda saved: Sequential(saved["cv1"], _pyramid(saved), saved["cv2"]),
    "SPPF": _sppf,
    "SPPCSPC": _sppcspc,
    "MP SP": lambda saved: saved["m"],
    "SCDown": lambda saved: _chain(saved, "cv1", "cv2"),
    "DownC": lambda saved: Branches(Concat(), _chain(saved, "cv1", "cv2"), _chain(saved, "mp", "cv3")),
    "Focus": _focus,
    "ReOrg": lambda saved: SpaceToDepth(_FOCUS_OFFSETS),
    "Contract": _contract,
    "Expand": lambda saved: DepthToSpace(saved.value("gain")),
    "Concat": _joining,
    "Shortcut Sum": _adding,
    "Attention": stock_attention.rebuild_attention,
    "PSABlock": lambda saved: Sequential(_shortcut(saved, saved["attn"]), _shortcut(saved, saved["ffn"])),
    "PSA C2PSA": _psa,
    "RepNCSPELAN4 ELAN1": _elan,
    "SPPELAN": _spp_elan,
    "AConv": lambda saved: Sequential(nn.AvgPool2d(2, 1), saved["cv1"]),
    "ADown": _halved_down,
    "CBLinear": lambda saved: Fork(*split_channels(ConvUnit(saved["conv"]), saved.value("c2s"))),
    "CBFuse": lambda saved: PickAndAdd(saved.value("idx")),
    "Silence": lambda saved: Identity(),
    "AAttn": stock_attention.rebuild_area_attention,
    "ABlock": lambda saved: Sequential(Residual(saved["attn"]), Residual(saved["mlp"])),
    "A2C2f": _area_stage,
    "TransformerLayer": stock_attention.rebuild_transformer_layer,
    "TransformerBlock": stock_attention.rebuild_transformer,
}
BLOCKS = {name: build for names, build in _BUILDERS.items() for name in names.split()}
