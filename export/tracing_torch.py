"""Traces a PyTorch network into an ONNX graph."""

import copy
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import onnxslim
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fruitjet.core.card import INPUT, OUTPUTS
from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import Shape
from fruitjet.export.model_file import IR_VERSION, OPSET
from fruitjet.networks.surgery import merge_parallel_convs

_AXIS_NAMES = {0: "batch", 2: "height", 3: "width"}
_ADAPTIVE_POOLS: dict[Any, Any] = {F.adaptive_avg_pool2d: torch.mean, F.adaptive_max_pool2d: torch.amax}


def to_onnx(network: nn.Module, stride: int, fixed_shape: Shape | None = None) -> onnx.ModelProto:
    """The graph to deploy, for a network in eval mode. Height and width are free, unless a shape is given."""
    deployed = copy.deepcopy(network)
    merge_parallel_convs(deployed)
    images = trial_images(fixed_shape or Shape(2 * stride, 4 * stride))
    model = onnxslim.slim(trace(deployed, images, () if fixed_shape else (2, 3)))
    model.ir_version = IR_VERSION
    del model.graph.value_info[:]  # it varies from run to run, and a file with a new hash needs a new engine
    return model


def trace(network: nn.Module, images: Tensor, free_axes: Sequence[int], fold: bool = True) -> onnx.ModelProto:
    """Without `fold`, BatchNorm and every other weight stay as they are."""
    axes = {INPUT: {axis: _AXIS_NAMES[axis] for axis in free_axes}, **{name: {1: "rows"} for name in OUTPUTS}}
    traced = io.BytesIO()
    try:
        with warnings.catch_warnings(), _KeepingSizesFree():
            warnings.simplefilter("ignore")  # the tracer warns of every constant; the check finds those that matter
            torch.onnx.export(
                network,
                (images,),
                traced,  # type: ignore[arg-type]
                dynamo=False,  # the newer exporter cannot write opset 13
                opset_version=OPSET,
                do_constant_folding=fold,
                input_names=[INPUT],
                output_names=list(OUTPUTS),
                dynamic_axes=axes if free_axes else None,
            )
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise ModelError(f"PyTorch cannot export this network at opset {OPSET}: {cause}") from error
    return onnx.load_from_string(traced.getvalue())


class _KeepingSizesFree(TorchFunctionMode):
    """Replaces the common idioms that the tracer would turn into a fixed size, or refuse."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.jit.is_tracing() and func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()  # channel shuffles read x.data.size(), and `data` leaves the trace
        if func in _ADAPTIVE_POOLS and not (kwargs or {}).get("return_indices"):
            sides = args[1] if isinstance(args[1], Sequence) else [args[1]] * 2
            if all(side is None or (isinstance(side, int) and side == 1) for side in sides) and any(sides):
                axes = [axis for axis, side in enumerate(sides, args[0].ndim - 2) if side]
                return _ADAPTIVE_POOLS[func](args[0], axes, keepdim=True)
        return func(*args, **(kwargs or {}))


def trial_images(shape: Shape, soft: bool = False) -> Tensor:
    """One picture: patches of colour with some grain. Plain noise would average out in the deep layers.

    Hard edges stir every layer, but can saturate a network and hide an error. A `soft` one is like a photo.
    """
    generator = torch.Generator().manual_seed(int(soft))
    patches = F.interpolate(
        torch.rand(1, 3, 7, 9, generator=generator), tuple(shape), mode="bilinear" if soft else "nearest"
    )
    picture = 0.9 * patches + 0.1 * torch.rand(patches.shape, generator=generator)
    return 0.3 + 0.4 * picture if soft else picture
