"""Adds CBAM to a trained YOLOv8, as a paper's authors would, to make a checkpoint that needs --code.

    python -m benchmarks.cbam strawberry-yolov8n.pt cbam.pt
    fruitjet train cbam.pt DATA --code . --size 640 --epochs 2 --batch 8 --learning-rate 0.0003 --validations 1 \\
        -o cbam.safetensors
    fruitjet compress cbam.safetensors DATA --speedup 2 --epochs 20 -o cbam-compressed.onnx

The new blocks are untrained, which is what the second command is for.
"""

import os
import sys

import torch
from torch import Tensor, nn

_STAGES = (4, 6, 9)  # the backbone's layers that feed the neck
_OPEN_GATE = 3.0  # a logit that lets nearly all through, so that the trained layers after a new block keep working


class CBAM(nn.Module):
    """Woo et al., 2018: a weight for each channel, then one for each cell."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.channel = nn.Sequential(nn.Conv2d(width, width // 16, 1), nn.ReLU(), nn.Conv2d(width // 16, width, 1))
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)
        self.average, self.maximum = nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(1)
        nn.init.constant_(self.channel[2].get_parameter("bias"), _OPEN_GATE / 2)
        nn.init.constant_(self.spatial.get_parameter("bias"), _OPEN_GATE)

    def forward(self, x: Tensor) -> Tensor:
        x = x * (self.channel(self.average(x)) + self.channel(self.maximum(x))).sigmoid()
        return x * self.spatial(torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True)[0]], 1)).sigmoid()


def main(source: str, output: str) -> None:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    from benchmarks import cbam  # so that the checkpoint names this module, and not __main__

    stored = torch.load(source, weights_only=False)
    torch.manual_seed(0)
    for number in _STAGES:
        stage = stored["model"].model[number]
        stage.cv2 = nn.Sequential(stage.cv2, cbam.CBAM(stage.cv2.conv.out_channels))
    torch.save(stored, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
