"""YOLOv8, and the melon paper's changes to it: DWR-DRB blocks and HS-PAN."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import nn

from fruitjet.networks.attention import ChannelAttention, Gate, GuidedFusion
from fruitjet.networks.blocks import Branches, C2f, Concat, ParallelConvs, Residual
from fruitjet.networks.designs.backbones import add_backbone
from fruitjet.networks.designs.units import bottleneck, conv, depthwise, sppf
from fruitjet.networks.designs.wiring import STRIDES, Design, Map, Wiring
from fruitjet.networks.heads import DistanceHead
from fruitjet.networks.network import Network

_BINS = 16
_BIN_SLOPE = 0.4  # starts boxes about 4 strides wide
# For each kernel size, the (kernel, dilation) of the branches that merge into it.
_DILATED_BRANCHES = {5: ((5, 1), (3, 1), (3, 2)), 7: ((7, 1), (5, 1), (3, 2), (3, 3))}

_plain_unit = partial(bottleneck, first_kernel=3, residual=False)
_residual_unit = partial(bottleneck, first_kernel=3, residual=True)


def build(design: Design, classes: int) -> Network:
    net = Wiring()
    widest = 1024 if design.width <= 0.5 else 768 if design.width <= 0.75 else 512  # as in the sizes s, m and l
    widths = [design.channels(full) for full in (256, 512, widest)]
    if design.backbone == "stock":
        _backbone(net, design, widths)
    else:
        add_backbone(net, design, 2 * design.width)
    net.then(net.maps[-1], sppf, widths[-1])
    levels = _pan(net, design, widths) if design.neck == "pan" else _screening_neck(net, design, widths[0])
    return _start_small(net.finish(_head(levels, classes, STRIDES), [x.layer for x in levels], classes))


@torch.no_grad()
def with_fresh_head(network: Network, classes: int) -> Network:
    """The same layers under an untrained YOLOv8 head."""
    strides, taps = network.head.strides, network.head_layers()
    maps = network.eval().maps(network.probe()[:1])
    head = _head([Map(tap, maps[tap]) for tap in taps], classes, strides)
    head.reset_biases(classes)
    return _start_small(Network(list(network.layers), network.sources, head, taps, network.labels, network.side).eval())


def _start_small(network: Network) -> Network:
    # Level bins would start every box 15 strides wide. Small fruit overlap that too little to be assigned any weight.
    for box, _ in network.head.output_convs():
        box.get_parameter("bias").data -= _BIN_SLOPE * torch.arange(_BINS).repeat(4)
    return network


def _backbone(net: Wiring, design: Design, widths: Sequence[int]) -> None:
    deep_unit = _residual_unit if design.block == "c2f" else partial(_dwr_drb, dense=design.block == "dwr-drb-dense")
    units = (_residual_unit, _residual_unit, deep_unit, deep_unit)
    x = net.then(net.image, conv, design.channels(64), 3, 2)
    for width, repeats, unit in zip((design.channels(128), *widths), (3, 6, 6, 3), units, strict=True):
        x = net.then(net.then(x, conv, width, 3, 2), _c2f, width, design.repeats(repeats), unit)


def _c2f(inputs: int, outputs: int, repeats: int, unit: Callable[[int], nn.Module] = _plain_unit) -> C2f:
    half = outputs // 2
    units = [unit(half) for _ in range(repeats)]
    return C2f(conv(inputs, half), conv(inputs, half), units, conv((2 + repeats) * half, outputs))


def _dwr_drb(width: int, dense: bool) -> nn.Module:
    half = width // 2
    # Two layers, since a depthwise one that doubles its channels cannot be pruned.
    near = [conv(half, width, 3)] if dense else [depthwise(half, 3), depthwise(half, 3)]
    far = [
        ParallelConvs(*(depthwise(half, kernel, dilation, nn.Identity) for kernel, dilation in branches))
        for branches in _DILATED_BRANCHES.values()
    ]
    return Residual(nn.Sequential(conv(width, half, 3), Branches(Concat(), *near, *far), conv(2 * width, width)))


def _pan(net: Wiring, design: Design, widths: Sequence[int]) -> list[Map]:
    def fuse(level: int, *maps: Map) -> Map:
        return net.then(net.join(*maps), _c2f, widths[level], design.repeats(3))

    c3, c4, c5 = net.levels()
    middle = fuse(1, net.up(c5), c4)
    p3 = fuse(0, net.up(middle), c3)
    p4 = fuse(1, net.then(p3, conv, widths[0], 3, 2), middle)
    return [p3, p4, fuse(2, net.then(p4, conv, widths[1], 3, 2), c5)]


def _screening_neck(net: Wiring, design: Design, width: int) -> list[Map]:
    """HS-FPN, and with the bottom-up path, HS-PAN. Each guide is resampled from the last guide, not from its fusion."""

    def fuse(x: Map, guide: Map) -> Map:
        fusion = GuidedFusion(_lateral(x.channels, width), _attention(width))
        return net.add(nn.Sequential(fusion, _c2f(width, width, design.repeats(3))), x, guide)

    def up(x: Map) -> Map:
        return net.add(nn.ConvTranspose2d(width, width, 3, 2, 1, 1), x)

    def down(x: Map) -> Map:
        return net.add(nn.Conv2d(width, width, 3, 2, 1), x)

    c3, c4, c5 = net.levels()
    top = net.then(c5, _lateral, width)
    guide = up(top)
    middle = fuse(c4, guide)
    p3 = fuse(c3, up(guide))
    if design.neck == "hs-fpn":
        return [p3, middle, top]
    guide = down(p3)
    return [p3, fuse(middle, guide), fuse(top, down(guide))]


def _lateral(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(Gate(_attention(inputs)), nn.Conv2d(inputs, outputs, 1))


def _attention(width: int) -> ChannelAttention:
    narrow, widen = nn.Conv2d(width, width // 4, 1, bias=False), nn.Conv2d(width // 4, width, 1, bias=False)
    for layer in (narrow, widen):
        nn.init.xavier_uniform_(layer.weight)
    return ChannelAttention(nn.Sequential(narrow, nn.ReLU(), widen))


def _head(levels: Sequence[Map], classes: int, strides: Sequence[int]) -> DistanceHead:
    def branches(hidden: int, outputs: int) -> list[nn.Module]:
        return [
            nn.Sequential(conv(x.channels, hidden, 3), conv(hidden, hidden, 3), nn.Conv2d(hidden, outputs, 1))
            for x in levels
        ]

    finest = levels[0].channels
    box = branches(max(finest // 4, 4 * _BINS), 4 * _BINS)
    return DistanceHead(strides, box, branches(max(finest, min(classes, 100)), classes))
