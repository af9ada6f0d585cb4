"""How weights move: the optimiser, its schedule, the running average, and the number format."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fruitjet.training.options import LEARNING_RATES, TrainOptions

_WARM_UP_STEPS = 100
_FINAL_RATE_SHARE = 0.01
_SLOWEST_AVERAGE = 1e-4
_SLOWEST_STATISTICS = 0.03


def make_optimizer(network: nn.Module, options: TrainOptions) -> torch.optim.Optimizer:
    """Only filters decay: biases and BatchNorm scales do not."""
    filters = [parameter for parameter in network.parameters() if parameter.ndim > 1]
    others = [parameter for parameter in network.parameters() if parameter.ndim <= 1]
    groups: list[dict[str, Any]] = [{"params": filters}, {"params": others, "weight_decay": 0}]
    if options.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.937, nesterov=True, weight_decay=0.0005)
    return torch.optim.AdamW(groups, weight_decay=0.05)


def learning_rate(options: TrainOptions, step: int, steps: int) -> float:
    """Rises to its peak, then falls along a cosine."""
    warmed = min(1, (step + 1) / min(_WARM_UP_STEPS, steps / 5))
    falling = _FINAL_RATE_SHARE + (1 - _FINAL_RATE_SHARE) * (1 + math.cos(math.pi * step / steps)) / 2
    return (options.learning_rate or LEARNING_RATES[options.optimizer]) * warmed * falling


def pace_statistics(network: nn.Module, step: int) -> None:
    """Lets BatchNorms forget quickly at first. Else a short run would end on statistics from before it began."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = max(10 / (10 + step), _SLOWEST_STATISTICS)


@torch.no_grad()
def update_average(average: nn.Module, network: nn.Module, step: int) -> None:
    """An exponential moving average over about the last twentieth of the steps so far, however long the run."""
    share = max(20 / (20 + step), _SLOWEST_AVERAGE)
    torch._foreach_lerp_(learned_values(average), learned_values(network), share)  # one launch, not one for each


def learned_values(network: nn.Module) -> list[Tensor]:
    """Weights and BatchNorm statistics."""
    return [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]


def fastest_precision() -> str:
    """As accelerate names it. Where bfloat16 is only emulated, it is slower than float32."""
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"
