"""ONNX's operators as PyTorch functions. Each takes the operator's inputs in order, and its attributes by name.

Sizes, axes and bounds arrive as lists. While a network is being exported their items may be traced tensors, so
they go through arithmetic only: `int()` would fix the traced size in the graph.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from onnx import TensorProto
from torch import Tensor

Numbers = Sequence[Any]


def _reshape(x: Tensor, shape: Numbers, **_: Any) -> Tensor:
    return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)])


def _slice(x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers | None = None, steps: Numbers = ()) -> Tensor:
    for index, axis in enumerate(axes or range(len(starts))):
        start, end, step = starts[index], ends[index], int(steps[index]) if steps else 1
        if step < 0:
            x, start, end, step = x.flip(axis), -1 - start, -1 - end, -step
        x = _take(x, slice(start, end, step), axis)
    return x


def _split(x: Tensor, sizes: Numbers, *, part: int, axis: int = 0) -> Tensor:
    return _take(x, slice(sum(sizes[:part]), sum(sizes[: part + 1])), axis)


def _take(x: Tensor, index: Any, axis: int = 0) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), index)]


def _unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _squeeze(x: Tensor, axes: Numbers) -> Tensor:
    ordered = sorted((axis % x.ndim for axis in axes), reverse=True)
    return reduce(lambda part, axis: part.select(axis, 0), ordered, x)  # `squeeze` would be exported with a branch


def _flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.flatten(1) if axis == 1 else x.flatten(axis).reshape(-1, reduce(operator.mul, x.shape[axis:]))


def _expand(x: Tensor, shape: Numbers) -> Tensor:
    x = x[(None,) * max(0, len(shape) - x.ndim)]
    sizes = [1] * (x.ndim - len(shape)) + list(shape)
    return x.expand([size if own == 1 else own for size, own in zip(sizes, x.shape, strict=True)])


def _pad(x: Tensor, pads: Numbers, value: Numbers | None = None, *, mode: str = "constant") -> Tensor:
    pairs = [side for axis in reversed(range(x.ndim)) for side in (pads[axis], pads[axis + x.ndim])]
    if mode == "constant":
        return F.pad(x, pairs, value=float(value[0]) if value else 0)
    return F.pad(x, pairs[: 2 * (x.ndim - 2)], "replicate" if mode == "edge" else mode)


def _resize(x: Tensor, _roi: Any, scales: Numbers | None, sizes: Numbers | None = None, **settings: Any) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(settings.get("mode", ""), "nearest")
    corners = None if mode == "nearest" else settings.get("coordinate_transformation_mode") == "align_corners"
    return F.interpolate(x, sizes and list(sizes[2:]), scales and list(map(float, scales[2:])), mode, corners)


def _pool(x: Tensor, *, is_max: bool, kernel_shape: list[int], **settings: Any) -> Tensor:
    shared = (kernel_shape, settings.get("strides", 1), settings.get("pads", (0,) * 4)[:2])
    ceil = bool(settings.get("ceil_mode"))
    if is_max:
        return F.max_pool2d(x, *shared, settings.get("dilations", 1), ceil)
    return F.avg_pool2d(x, *shared, ceil, bool(settings.get("count_include_pad")))


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, **settings: Any) -> Tensor:
    """For the few convolutions that no layer stands for: those along one axis, or with computed weights."""
    padding = settings.get("pads", (0,) * 4)[: x.ndim - 2]
    convolve: Any = {3: F.conv1d, 4: F.conv2d, 5: F.conv3d}[x.ndim]
    return convolve(x, weight, bias, settings.get("strides", 1), padding, settings.get("dilations", 1), group)


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **settings: Any) -> Tensor:
    product = (a.T if settings.get("transA") else a) @ (b.T if settings.get("transB") else b)
    return product * settings.get("alpha", 1) + (0 if c is None else c * settings.get("beta", 1))


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce_over(x: Tensor, axes: Numbers | None = None, keepdims: int = 1, **_: Any) -> Tensor:
        return function(x, dim=list(axes or range(x.ndim)), keepdim=bool(keepdims))

    return reduce_over


def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    is_pytorchs = math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5  # which is exported as one operator again
    return F.hardsigmoid(x) if is_pytorchs else (x * alpha + beta).clamp(0, 1)


def _instance_norm(x: Tensor, scale: Tensor, shift: Tensor, epsilon: float = 1e-5) -> Tensor:
    return F.instance_norm(x, weight=scale.to(x.dtype), bias=shift.to(x.dtype), eps=epsilon)


def _cast(x: Tensor, *, to: int, **_: Any) -> Tensor:
    if to in (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE):
        return x if x.is_floating_point() else x.float()  # the precision is for training and export to choose
    return x.bool() if to == TensorProto.BOOL else x.long()


def _scatter(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return x.index_put(indices.unbind(-1), updates.to(x.dtype))


def _stretch(values: Tensor, shape: Tensor, *, axis: int, base: int, where: Numbers) -> Tensor:
    """Not one of ONNX's: scales the marked `values` by how far an axis of the input has grown from `base`."""
    marked = torch.tensor(where, dtype=torch.int64)
    return torch.div(values * (1 + marked * (shape[axis] - 1)), 1 + marked * (base - 1), rounding_mode="trunc")


_SAME_NAME = "Abs Ceil Cos Erf Exp Floor Log Mul Neg Pow Reciprocal Round Sigmoid Sign Sin Sqrt Sub Tanh Where Add"

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_NAME.split()},
    "And": torch.logical_and,
    "ArgMax": lambda x, axis=0, keepdims=1, **_: x.argmax(axis, bool(keepdims)),
    "AveragePool": partial(_pool, is_max=False),
    "Cast": _cast,
    "Clip": lambda x, low=None, high=None: x.clamp(low and float(low[0]), high and float(high[0])),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": lambda shape, value=(0.0,): torch.tensor(value[0]).expand(list(shape)),
    "Conv": _conv,
    "CumSum": lambda x, axis, **_: x.cumsum(axis[0]),
    "DepthToSpace": lambda x, blocksize, **_: F.pixel_shuffle(x, blocksize),
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Einsum": lambda *parts, equation: torch.einsum(equation, *parts),
    "Elu": lambda x, alpha=1.0: F.elu(x, alpha),
    "Equal": torch.eq,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _take,
    "GatherElements": lambda x, indices, axis=0: x.gather(axis, indices),
    "Gelu": lambda x, approximate="none": F.gelu(x, approximate=approximate),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "HardSigmoid": _hard_sigmoid,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": lambda x, scale, shift=None, epsilon=1e-5, **_: F.layer_norm(
        x, scale.shape, scale, shift, epsilon
    ),
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "MatMul": lambda a, b: a @ b.to(a.dtype),
    "Max": lambda *parts: reduce(torch.maximum, parts),
    "MaxPool": partial(_pool, is_max=True),
    "Min": lambda *parts: reduce(torch.minimum, parts),
    "Mod": lambda a, b, fmod=0: a.fmod(b) if fmod else a.remainder(b),
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "PRelu": lambda x, slope: x.relu() - slope * (-x).relu(),
    "Pad": _pad,
    "Range": lambda start, end, step: torch.arange(start[0], end[0], step[0]),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(lambda x, dim, keepdim: x.prod(dim[0], keepdim)),
    "ReduceSum": _reduction(torch.sum),
    "Reshape": _reshape,
    "Resize": _resize,
    "ScatterND": _scatter,
    "Selu": lambda x, **_: F.selu(x),
    "Shape": lambda x, start=0, end=None: torch._shape_as_tensor(x)[start:end],
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": F.softplus,
    "Split": _split,
    "Squeeze": _squeeze,
    "Stretch": _stretch,
    "Sum": lambda *parts: reduce(torch.add, parts),
    "Tile": lambda x, repeats: x.repeat(list(repeats)),
    "TopK": lambda x, count, *, part, axis=-1, largest=1, **_: x.topk(int(count[0]), axis, bool(largest))[part],
    "Transpose": lambda x, perm=None: x.permute(perm or tuple(reversed(range(x.ndim)))),
    "Unsqueeze": _unsqueeze,
    "Xor": torch.logical_xor,
}

# The position from which an operator's inputs are lists of numbers.
NUMBERS_FROM = {
    **dict.fromkeys(("ConstantOfShape", "Range"), 0),
    **dict.fromkeys(("Clip", "CumSum", "Expand", "Pad", "Reshape", "Resize", "Slice", "Split"), 1),
    **dict.fromkeys(("Squeeze", "Tile", "TopK", "Unsqueeze"), 1),
    **dict.fromkeys((name for name in FUNCTIONS if name.startswith("Reduce")), 1),
}
