"""Rewrites convolutions and keeps what they have learned: splitting, widening, merging, changing classes."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fruitjet.evaluation.names import name_key
from fruitjet.networks.blocks import ConvUnit, ParallelConvs
from fruitjet.networks.heads import AnchorHead
from fruitjet.networks.network import Network

_FRESH_FILTER_LENGTH = 3**-0.5  # as PyTorch starts a convolution


def with_weights(conv: nn.Conv2d, weight: Tensor, bias: Tensor | None) -> nn.Conv2d:
    """A copy of `conv` that has these weights, and their number of filters."""
    changed = copy.deepcopy(conv)
    changed.out_channels = len(weight)
    changed.weight = nn.Parameter(weight.detach().clone())
    changed.bias = None if bias is None else nn.Parameter(bias.detach().clone())
    return changed


def split_channels(unit: ConvUnit, widths: Sequence[int], repeats: int = 1) -> list[ConvUnit]:
    """One unit for each of `widths`, where the output channels come in those runs, `repeats` times over."""
    if unit.conv.groups != 1 or unit.conv.out_channels != sum(widths) * repeats:
        raise ValueError(f"{unit.conv} does not split into {repeats} x {list(widths)} channels")
    runs = torch.arange(unit.conv.out_channels).reshape(repeats, -1).split(list(widths), 1)
    return [take_channels(unit, run.flatten()) for run in runs]


def take_channels(unit: ConvUnit, channels: Tensor) -> ConvUnit:
    conv, norm = unit.conv, unit.norm
    if isinstance(norm, nn.BatchNorm2d):
        state = {name: value[channels] if value.ndim else value for name, value in norm.state_dict().items()}
        norm = nn.BatchNorm2d(len(channels), norm.eps, norm.momentum, norm.affine)
        norm.load_state_dict(state)
    elif list(norm.parameters()):
        raise ValueError(f"{norm} cannot be split")
    bias = None if conv.bias is None else conv.bias[channels]
    return ConvUnit(with_weights(conv, conv.weight[channels], bias), norm, copy.deepcopy(unit.act))


def absorb_space_to_depth(conv: nn.Conv2d, offsets: Sequence[tuple[int, int]]) -> nn.Conv2d:
    """The convolution, twice as wide and with twice the stride, that equals a 2x2 `SpaceToDepth` and then `conv`."""
    height, width = conv.kernel_size
    stride, padding = (2 * conv.stride[0], 2 * conv.stride[1]), (2 * int(conv.padding[0]), 2 * int(conv.padding[1]))
    wide = nn.Conv2d(conv.in_channels // 4, conv.out_channels, (2 * height, 2 * width), stride, padding)
    for (row, column), weight in zip(offsets, conv.weight.detach().chunk(4, 1), strict=True):
        wide.weight.data[:, :, row::2, column::2] = weight
    wide.bias = conv.bias
    return wide


def with_relu(network: Network) -> Network:
    """A copy with ReLU in place of every SiLU. It needs training before it is accurate again."""
    changed = copy.deepcopy(network)
    for name, layer in list(changed.named_modules(remove_duplicate=False)):
        if isinstance(layer, nn.SiLU):
            changed.set_submodule(name, nn.ReLU())
    return changed


@torch.no_grad()
def insert_batch_norm(network: Network, pictures: Iterable[Tensor]) -> None:
    """Gives a network with folded BatchNorms new ones, measured on `pictures`, that leave its answers as they were.

    Without them, the usual learning rates would wreck it. Export folds them away again.
    """
    units = [unit for unit in network.modules() if isinstance(unit, ConvUnit)]
    if any(isinstance(unit.norm, nn.BatchNorm2d) for unit in units):
        return
    moments: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def measure(conv: nn.Module, _: object, x: Tensor) -> None:
        if min(x.shape[2:]) > 1:  # a batch has too few pooled values to be normalised by
            moments[conv].append(torch.stack(torch.var_mean(x, (0, 2, 3), correction=0)))

    hooks = [unit.conv.register_forward_hook(measure) for unit in units if unit.conv.bias is not None]
    for images in pictures:
        network.eval().raw(images)
    for hook in hooks:
        hook.remove()
    for unit in (unit for unit in units if unit.conv in moments and unit.conv.out_channels > 1):
        variances, means = torch.stack(moments[unit.conv], 1)
        _unfold(unit, means.mean(0), variances.mean(0) + means.var(0, correction=0))


def _unfold(unit: ConvUnit, mean: Tensor, variance: Tensor) -> None:
    """The filters also get the length of fresh ones, since that sets how far a step turns them."""
    conv, norm = unit.conv, nn.BatchNorm2d(len(mean), eps=0.001).eval()
    gain = _FRESH_FILTER_LENGTH / conv.weight.flatten(1).norm(dim=1).clamp(min=1e-3)
    state = {"running_mean": gain * (mean - conv.get_parameter("bias")), "running_var": gain**2 * variance}
    state |= {"weight": (state["running_var"] + norm.eps).sqrt() / gain, "bias": mean}
    norm.load_state_dict(state, strict=False)
    unit.conv, unit.norm = with_weights(conv, conv.weight * gain.reshape(-1, 1, 1, 1), None), norm


def merge_parallel_convs(module: nn.Module) -> None:
    """Replaces every `ParallelConvs` below `module` by the one convolution that it equals in eval mode."""
    for name, child in module.named_children():
        if isinstance(child, ParallelConvs):
            setattr(module, name, _merged(child))
        else:
            merge_parallel_convs(child)


@torch.no_grad()
def _merged(block: ParallelConvs) -> nn.Conv2d:
    units = [branch for branch in block.branches if isinstance(branch, ConvUnit)]
    widest = max((_undilated(unit.conv) for unit in units), key=lambda conv: conv.kernel_size)
    weight, bias = torch.zeros_like(widest.weight), widest.weight.new_zeros(widest.out_channels)
    for branch in block.branches:
        unit = branch if isinstance(branch, ConvUnit) else ConvUnit(_passing_through(widest), branch)
        conv = nn.utils.fuse_conv_bn_eval(unit.conv, unit.norm) if isinstance(unit.norm, nn.BatchNorm2d) else unit.conv
        kernel = _undilated(conv).weight
        weight += F.pad(kernel, [(weight.shape[-1] - kernel.shape[-1]) // 2] * 4)
        bias += 0 if conv.bias is None else conv.bias
    return with_weights(widest, weight, bias)


def _undilated(conv: nn.Conv2d) -> nn.Conv2d:
    """The same square convolution, with zeros between its taps."""
    step = conv.dilation[0]
    side = step * (conv.kernel_size[0] - 1) + 1
    weight = conv.weight.new_zeros(*conv.weight.shape[:2], side, side)
    weight[:, :, ::step, ::step] = conv.weight
    dense = with_weights(conv, weight, conv.bias)
    dense.kernel_size, dense.dilation = (side, side), (1, 1)
    return dense


def _passing_through(like: nn.Conv2d) -> nn.Conv2d:
    conv = nn.Conv2d(like.in_channels, like.in_channels, 1, groups=like.groups, bias=False, device=like.weight.device)
    nn.init.dirac_(conv.weight, like.groups)
    return conv.eval()


@torch.no_grad()
def with_classes(network: Network, old_names: Sequence[str], new_names: Sequence[str]) -> Network:
    """A copy whose head gives `new_names`. A class that it knew keeps its weights, and the others start afresh."""
    changed = copy.deepcopy(network)
    head = changed.head
    anchors = head.anchors.shape[1] if isinstance(head, AnchorHead) else 1
    known = {name_key(name): row for row, name in enumerate(old_names)}
    if isinstance(head, AnchorHead) and len(old_names) == 1 < len(new_names):
        known = {}  # a lone class is never trained
    for stride, (*_, conv) in zip(head.strides, head.output_convs(), strict=True):
        height, width = conv.kernel_size
        fresh = nn.Conv2d(conv.in_channels, anchors * len(new_names), (height, width), device=conv.weight.device)
        for name, tensor in fresh.named_parameters():
            if name == "bias":
                tensor.fill_(head.starting_biases(stride, len(new_names))[-1])
            old_rows, rows = getattr(conv, name).unflatten(0, (anchors, -1)), tensor.unflatten(0, (anchors, -1))
            for row, label in enumerate(new_names):
                if name_key(label) in known:
                    rows[:, row] = old_rows[:, known[name_key(label)]]
            setattr(conv, name, tensor)
        conv.out_channels = fresh.out_channels
    return changed
