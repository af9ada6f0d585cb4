"""The stock detection heads, as ours. NMS-free, auxiliary, mask and key point branches are left behind."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from fruitjet.networks.blocks import ConvUnit
from fruitjet.networks.checkpoints.saved_modules import Saved
from fruitjet.networks.heads import AnchorHead, DistanceHead, Head
from fruitjet.networks.surgery import split_channels, with_weights

HEADS = {
    *("Detect", "v10Detect", "IDetect", "IAuxDetect", "DDetect", "DualDetect", "DualDDetect"),
    *("Segment", "Segment26", "ISegment", "Pose", "Pose26"),
}
_NOT_BOXES = re.compile(r"proto|flow_model|(one2one_)?cv4(_kpts|_sigma)?")


def rebuild_head(saved: Saved) -> Head:
    strides = [int(stride) for stride in saved.value("stride")]
    saved.ignore(*extra_branches(saved))
    head = _anchor_head(saved, strides) if "m" in saved else _distance_head(saved, strides)
    saved.ignore_settings()
    saved.check_all_read()
    return head


def extra_branches(saved: Saved) -> list[str]:
    """The children of a head that give masks or key points."""
    return list(filter(_NOT_BOXES.fullmatch, saved.child_names())) if "nm" in saved or "kpt_shape" in saved else []


def main_inputs(saved: Saved, inputs: list[Any]) -> list[Any]:
    """Of what a head reads, the part that is not for its auxiliary branches."""
    levels = len(saved.value("stride"))
    return inputs[-levels:] if _is_dual(saved) else inputs[:levels]


def _is_dual(saved: Saved) -> bool:
    """YOLOv9 trains with an auxiliary head, which comes first."""
    return "dfl2" in saved


def _distance_head(saved: Saved, strides: list[int]) -> Head:
    if _is_dual(saved):
        box, classes, expectation = "cv4", "cv5", "dfl2"
    else:
        prefix = "" if "cv2" in saved or "one2one_cv2" not in saved else "one2one_"  # fusing may leave only that pair
        box, classes, expectation = f"{prefix}cv2", f"{prefix}cv3", "dfl"
    bins = saved.value("reg_max")
    if bins > 1:
        weights = saved.view(expectation).view("conv").tensor("weight")
        if not torch.equal(weights.flatten(), torch.arange(float(bins))):
            raise saved.modified("its box bins are not 0, 1, 2 and so on")
    saved.ignore("cv2", "cv3", "one2one_cv2", "one2one_cv3", "dfl", expectation)
    return DistanceHead(strides, saved[box], saved[classes])


def _anchor_head(saved: Saved, strides: list[int]) -> Head:
    saved.ignore("m2")
    anchors = _anchors(saved, strides)
    count = anchors.shape[1]
    convs = list(saved["m"])
    if "ia" in saved:
        offsets, scales = _implicit(saved, "ia"), _implicit(saved, "im")
        if "forward" not in saved:  # fusing folds them in, replaces forward, and keeps them all the same
            convs = [_fold_implicit(*parts) for parts in zip(convs, offsets, scales, strict=True)]
    masks = saved.value("nm", 0)
    classes = convs[0].out_channels // count - 5 - masks
    if classes != saved.value("nc", classes):
        raise saved.modified("an anchor gives more than a box, objectness and classes")
    levels = [split_channels(ConvUnit(conv), [4, 1, classes, masks][: 3 + bool(masks)], count)[:3] for conv in convs]
    box, objectness, scores = ([unit.conv for unit in branch] for branch in zip(*levels, strict=True))
    return AnchorHead(strides, anchors, box, objectness, scores)


def _anchors(saved: Saved, strides: list[int]) -> Tensor:
    """In pixels. YOLOv7 and early YOLOv5 decode with a second copy, which refitting can leave in another order."""
    in_strides = saved.tensor("anchors")
    if saved.is_buffer("anchor_grid"):
        return saved.tensor("anchor_grid").reshape(in_strides.shape)
    return in_strides * torch.tensor(strides).reshape(-1, 1, 1)


def _implicit(saved: Saved, name: str) -> list[Tensor]:
    levels = saved.view(name)
    return [levels.view(level).tensor("implicit").flatten() for level in levels.child_names()]


def _fold_implicit(conv: nn.Conv2d, offset: Tensor, scale: Tensor) -> nn.Conv2d:
    """YOLOv7 trains with a learned offset before its last convolution and a learned scale after it."""
    bias = conv(offset.reshape(1, -1, 1, 1)).flatten()
    return with_weights(conv, conv.weight * scale.reshape(-1, 1, 1, 1), bias * scale)
