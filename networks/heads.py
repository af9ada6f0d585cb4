"""Detection heads. Calling one gives each level's raw maps, for a loss or a pruner; `decode` makes boxes of them.

Decoding moves channels last at once, so that every later step runs over contiguous memory and the outputs need no
further transpose. It holds no convolution: that is how engines know to keep it in FP32.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

Level = tuple[Tensor, ...]  # one [batch, channels, height, width] map for each branch
Dense = tuple[Tensor, Tensor]  # corner boxes [batch, N, 4] in input pixels, and scores [batch, N, classes]

_CENTRE_TO_CORNERS = ((1, 0, 1, 0), (0, 1, 0, 1), (0, 0, 0, 0), (0, 0, 0, 0))
_SIZE_TO_CORNERS = ((0, 0, 0, 0), (0, 0, 0, 0), (-1, 0, 1, 0), (0, -1, 0, 1))


class Head(nn.Module):
    def __init__(self, strides: Sequence[int], *branches: Sequence[nn.Module]) -> None:
        """Each of `branches` holds one module for each level."""
        super().__init__()
        self.strides = tuple(strides)
        self.levels = nn.ModuleList(nn.ModuleList(level) for level in zip(*branches, strict=True))

    def forward(self, maps: Sequence[Tensor | Sequence[Tensor]]) -> list[Level]:
        """Each level takes one map, or one for each branch."""
        return [_run_level(list(level.children()), x) for level, x in zip(self.levels, maps, strict=True)]

    def output_convs(self) -> list[list[nn.Conv2d]]:
        """For each level, the convolution that ends each branch. The last one gives the classes."""
        return [[_last_conv(branch) for branch in level.children()] for level in self.levels]

    def starting_biases(self, stride: int, classes: int) -> tuple[float, ...]:
        """For each branch, the bias at which an untrained level expects only a few objects in a picture."""
        raise NotImplementedError

    def reset_biases(self, classes: int) -> None:
        for stride, convs in zip(self.strides, self.output_convs(), strict=True):
            for conv, bias in zip(convs, self.starting_biases(stride, classes), strict=True):
                nn.init.constant_(conv.get_parameter("bias"), bias)

    def decode(self, raw: Sequence[Level]) -> Dense:
        cells = [[x.permute(0, 2, 3, 1) for x in level] for level in raw]
        boxes, scores = zip(*(self._decode_level(index, *level) for index, level in enumerate(cells)), strict=True)
        return torch.cat(boxes, 1), torch.cat(scores, 1)

    def _decode_level(self, index: int, *cells: Tensor) -> Dense:
        raise NotImplementedError


class DistanceHead(Head):
    """YOLOv8 and later: a cell gives its distance to each side, in strides, as a distribution or as one number."""

    def __init__(self, strides: Sequence[int], box: Sequence[nn.Module], classes: Sequence[nn.Module]) -> None:
        super().__init__(strides, box, classes)

    def starting_biases(self, stride: int, classes: int) -> tuple[float, ...]:
        return 1.0, math.log(5 / classes / (640 / stride) ** 2)

    def _decode_level(self, index: int, *cells: Tensor) -> Dense:
        sides, classes = cells
        stride, bins = self.strides[index], int(sides.shape[3]) // 4
        outwards = [-stride, -stride, stride, stride]
        if bins == 1:
            offsets = _rows(sides, 4) * _constant(outwards, sides)
        else:
            # One product takes all four expectations, and gives them their sign and scale.
            expectation = _constant(np.kron(np.diag(outwards), np.arange(bins)[:, None]), sides)
            offsets = _rows(_rows(sides, bins).softmax(2), 4 * bins) @ expectation
        return offsets + _cell_centres(sides, stride, 2), _rows(classes, int(classes.shape[3])).sigmoid()


class AnchorHead(Head):
    """YOLOv5 and v7: for each anchor, a cell gives a box relative to it, objectness and classes."""

    anchors: Tensor  # [levels, anchors, 2]: width and height in input pixels

    def __init__(
        self,
        strides: Sequence[int],
        anchors: Tensor,
        box: Sequence[nn.Module],
        objectness: Sequence[nn.Module],
        classes: Sequence[nn.Module],
    ) -> None:
        super().__init__(strides, box, objectness, classes)
        self.register_buffer("anchors", anchors)

    def starting_biases(self, stride: int, classes: int) -> tuple[float, ...]:
        return 0.0, math.log(8 / (640 / stride) ** 2), math.log(0.6 / (classes - 0.99))

    def _decode_level(self, index: int, *cells: Tensor) -> Dense:
        box, objectness, classes = cells
        stride, count = self.strides[index], int(self.anchors.shape[1])
        # With p the sigmoid, the centre moves by (2p - 1) strides and the size is (2p)^2 anchors. As matrices that
        # give the corners of a cell's boxes, these need no slicing.
        moves = _constant(2 * stride * np.kron(np.eye(count), _CENTRE_TO_CORNERS), box)
        sizes = _constant(2 * np.kron(np.eye(count), _SIZE_TO_CORNERS), box)
        anchors = torch.cat([self.anchors[index]] * 2, 1).reshape(1, -1).to(box.dtype)
        p = _rows(box, 4 * count).sigmoid()
        boxes = p @ moves + p * p @ (sizes * anchors)
        boxes = boxes + (_cell_centres(box, stride, 2 * count) - stride)
        scores = _rows(objectness, 1).sigmoid()
        class_count = int(classes.shape[3]) // count
        if class_count > 1:  # a lone class is never trained: its column would only halve the score
            scores = scores * _rows(classes, class_count).sigmoid()
        return _rows(boxes, 4), scores


def same_rows(first: Dense, second: Dense, exact: bool = False) -> bool:
    """Whether two networks gave the same boxes and scores. Heads list their rows in different orders.

    `exact` is for networks that share their layers. Others round differently, and a few rows may magnify that.
    """
    if [x.shape for x in first] != [x.shape for x in second]:
        return False
    (boxes, scores), (other_boxes, other_scores) = ([x.sort(1).values for x in dense] for dense in (first, second))

    def agree(slack: float, share: float) -> bool:
        # A trial picture scores near zero everywhere, so scores are compared by ratio, above ONNX Runtime's error.
        close_scores = scores.isclose(other_scores, rtol=1e-3 * slack, atol=1e-20 if exact else 1e-6)
        close_boxes = boxes.isclose(other_boxes, rtol=1e-4 * slack, atol=0.01 * slack)
        return all(x.sum() >= share * x.numel() for x in (close_boxes, close_scores))

    return agree(1, share=1) if exact else agree(10, share=0.99) and agree(100, share=1)


def _run_level(branches: Sequence[nn.Module], maps: Tensor | Sequence[Tensor]) -> Level:
    inputs = [maps] * len(branches) if isinstance(maps, Tensor) else maps
    return tuple(branch(x) for branch, x in zip(branches, inputs, strict=True))


def _last_conv(branch: nn.Module) -> nn.Conv2d:
    return [layer for layer in branch.modules() if isinstance(layer, nn.Conv2d)][-1]


def _constant(values: ArrayLike, like: Tensor) -> Tensor:
    """On the device of `like`. A blocking copy would make the host wait for the GPU at every step."""
    return torch.tensor(np.asarray(values).tolist(), dtype=like.dtype, device="cpu").to(like.device, non_blocking=True)


def _rows(x: Tensor, length: int) -> Tensor:
    return x.reshape(int(x.shape[0]), -1, length)


def _cell_centres(cells: Tensor, stride: int, repeats: int) -> Tensor:
    """For each cell of a channels-last map, its centre's x and y in input pixels, `repeats` times over."""
    y, x = (torch.arange(count, device=cells.device).float().reshape(-1, 1) + 0.5 for count in cells.shape[1:3])
    across, down = _constant([stride, 0] * repeats, cells), _constant([0, stride] * repeats, cells)
    return (x * across + (y * down).unsqueeze(1)).reshape(1, -1, 2 * repeats)
