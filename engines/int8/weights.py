"""Prepares a convolution's weights for the CPU's integer kernels."""

from typing import Any, Dict, Tuple

import numpy as np


def round_weights(weights: np.ndarray, least_scales: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """Signed bytes, and a scale for each filter.

    Without VNNI, x86 sums each two neighbouring products in 16 bits, which saturates once the two weights add up to
    more than 128. Bounding that sum costs far less than the usual remedy of 7-bit weights.
    """
    rows = weights.transpose(0, 2, 3, 1).reshape(len(weights), -1)  # the order in which they are multiplied
    largest = np.maximum(np.abs(rows), np.abs(rows + np.roll(rows, 1, axis=1))).max(axis=1)
    scales = np.maximum(largest / 127, least_scales).astype(np.float32)
    return np.round(weights / scales[:, None, None, None]).astype(np.int8), scales


def mean_shifts(weights: np.ndarray, rounded: np.ndarray, scales: np.ndarray, means: np.ndarray) -> np.ndarray:
    """How far rounding the weights moves each output's mean, given the input channels' means. A bias can undo it."""
    errors = (rounded * scales[:, None, None, None] - weights).sum(axis=(2, 3))
    means = means.reshape(-1, weights.shape[1])  # a row for each group of filters
    return (errors * means.repeat(len(weights) // len(means), axis=0)).sum(axis=1)


def is_plain_halving(attributes: Dict[str, Any]) -> bool:
    usual = {"strides": [2, 2], "dilations": [1, 1], "group": 1}
    evenly_padded = len(set(attributes.get("pads", ()))) == 1
    return evenly_padded and "strides" in attributes and all(attributes.get(k, v) == v for k, v in usual.items())


def over_blocks(weights: np.ndarray, padding: int) -> Tuple[np.ndarray, Dict[str, Any]]:
    """The weights and attributes that restate a convolution of stride 2 as one over blocks of 2x2 pixels.

    A picture's three channels then become twelve, and the fast kernels take channels only in fours.
    """
    sides, lead = np.array(weights.shape[2:]), padding % 2
    padded = np.pad(weights, [(0, 0), (0, 0), *((lead, (lead + side) % 2) for side in sides)])
    filters, channels, height, width = padded.shape
    blocks = padded.reshape(filters, channels, height // 2, 2, width // 2, 2).transpose(0, 3, 5, 1, 2, 4)
    before = (padding + lead) // 2
    after = (2 * padding - sides) // 2 + blocks.shape[4:] - before
    return blocks.reshape(filters, -1, *blocks.shape[4:]), {"pads": [before, before, *after.tolist()]}
