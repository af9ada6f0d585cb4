"""Blocks that papers add to YOLO, in the idioms that their code uses, and a small detector to put them in."""

import torch
import torch.nn.functional as F
from torch import nn


def conv(inputs, outputs, kernel=1, stride=1, groups=1, act=nn.SiLU):
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), act())


class SE(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Sequential(nn.Linear(width, 16, bias=False), nn.ReLU(), nn.Linear(16, width), nn.Hardsigmoid())

    def forward(self, x):
        b, c, _, _ = x.size()
        return x * self.fc(self.pool(x).view(b, c)).view(b, c, 1, 1).expand_as(x)


class CBAM(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mlp = nn.Sequential(nn.Conv2d(width, 16, 1, bias=False), nn.ReLU(), nn.Conv2d(16, width, 1, bias=False))
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x):
        x = x * (self.mlp(F.adaptive_avg_pool2d(x, 1)) + self.mlp(F.adaptive_max_pool2d(x, 1))).sigmoid()
        return x * self.spatial(torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True)[0]], 1)).sigmoid()


class CoordinateAttention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.rows, self.columns = nn.AdaptiveAvgPool2d((None, 1)), nn.AdaptiveAvgPool2d((1, None))
        self.shared = conv(width, 16, act=nn.Hardswish)
        self.down, self.across = nn.Conv2d(16, width, 1), nn.Conv2d(16, width, 1)

    def forward(self, x):
        both = self.shared(torch.cat([self.rows(x), self.columns(x).permute(0, 1, 3, 2)], 2))
        rows, columns = torch.split(both, [x.shape[2], x.shape[3]], 2)
        return x * self.down(rows).sigmoid() * self.across(columns.permute(0, 1, 3, 2)).sigmoid()


class ShuffleUnit(nn.Module):
    def __init__(self, width):
        super().__init__()
        half = width // 2
        self.branch = nn.Sequential(conv(half, half), conv(half, half, 3, groups=half), conv(half, half))

    def forward(self, x):
        kept, changed = x.chunk(2, 1)
        x = torch.cat([kept, self.branch(changed)], 1)
        b, c, h, w = x.data.size()
        return x.view(b, 2, c // 2, h, w).transpose(1, 2).contiguous().view(b, -1, h, w)


class Ghost(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width = width
        self.primary = conv(width, width // 2, act=nn.ReLU)
        self.cheap = conv(width // 2, width // 2, 3, groups=width // 2, act=nn.ReLU)

    def forward(self, x):
        first = self.primary(x)
        return x + torch.cat([first, self.cheap(first)], 1)[:, : self.width]


class PartialConv(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.sizes = [width // 4, width - width // 4]
        self.spatial = nn.Conv2d(width // 4, width // 4, 3, padding=1, bias=False)
        self.mlp = nn.Sequential(conv(width, 2 * width, act=nn.GELU), nn.Conv2d(2 * width, width, 1))

    def forward(self, x):
        first, rest = torch.split(x, self.sizes, 1)
        return x + self.mlp(torch.cat([self.spatial(first), rest], 1))


class SlicedPartialConv(PartialConv):
    def forward(self, x):
        y = x.clone()
        y[:, : self.sizes[0]] = self.spatial(y[:, : self.sizes[0]])
        return x + self.mlp(y)


class WeightedFusion(nn.Module):
    """BiFPN's."""

    def __init__(self, width):
        super().__init__()
        self.coarse = conv(width, width, 3, 2)
        self.w = nn.Parameter(torch.ones(2))

    def forward(self, x):
        w = self.w.relu() / (self.w.relu().sum() + 1e-4)
        return w[0] * x + w[1] * F.interpolate(self.coarse(x), size=x.shape[2:])


class ECA(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv1d(1, 1, 3, padding=1, bias=False)

    def forward(self, x):
        y = self.conv(F.adaptive_avg_pool2d(x, 1).squeeze(-1).transpose(-1, -2)).transpose(-1, -2).unsqueeze(-1)
        return x * y.sigmoid()


class SimAM(nn.Module):
    def __init__(self, width):
        super().__init__()

    def forward(self, x):
        square = (x - x.mean((2, 3), keepdim=True)).pow(2)
        variance = square.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3] - 1)
        return x * (square / (4 * (variance + 1e-4)) + 0.5).sigmoid()


class GSConv(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.dense, self.cheap = conv(width, width // 2, act=nn.Mish), conv(width // 2, width // 2, 5, 1, width // 2)

    def forward(self, x):
        x = self.dense(x)
        x = torch.cat([x, self.cheap(x)], 1)
        b, c, h, w = x.data.size()
        halves = x.reshape(b * c // 2, 2, h * w).permute(1, 0, 2).reshape(2, -1, c // 2, h, w)
        return torch.cat([halves[0], halves[1]], 1)


class Transformer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.groups = nn.LayerNorm(width), nn.GroupNorm(4, width)
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)

    def forward(self, x):
        tokens = self.norm(self.groups(x).flatten(2).transpose(1, 2))
        return x + self.attention(tokens, tokens, tokens)[0].transpose(1, 2).reshape(x.shape)


class CARAFE(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.down, self.kernels = conv(width, width, 3, 2), conv(width, 36)

    def forward(self, x):
        x = self.down(x)
        b, c, h, w = x.shape
        weights = F.pixel_shuffle(self.kernels(x), 2).softmax(1)
        patches = F.unfold(F.interpolate(x, scale_factor=2), 3, 2, 2).view(b, c, -1, 2 * h, 2 * w)
        return torch.einsum("bkhw,bckhw->bchw", weights, patches)


class PositionGrid(nn.Module):
    """As in XCiT and EdgeNeXt, a convolution reads a grid that is made from the size alone."""

    def __init__(self, width):
        super().__init__()
        self.project = conv(1, width)

    def forward(self, x):
        grid = torch.arange(x.shape[2]).reshape(1, 1, -1, 1) + torch.arange(x.shape[3])
        return x + self.project(grid.float().sin())


class PositionTable(nn.Module):
    """As in BoTNet, it ties the network to one input size."""

    def __init__(self, width):
        super().__init__()
        self.table = nn.Parameter(torch.randn(1, width, SIZE // 8, SIZE // 8) / 4)

    def forward(self, x):
        return x + self.table


SIZE = 96


class Head(nn.Module):
    """Decodes as YOLOv6 does, to [batch, cells, 5 + classes]."""

    def __init__(self, width, classes):
        super().__init__()
        self.nc, self.no, self.stride = classes, 5 + classes, torch.tensor([8, 16])
        self.sides = nn.ModuleList(nn.Conv2d(width, 4, 1) for _ in self.stride)
        self.classes = nn.ModuleList(nn.Conv2d(width, classes, 1) for _ in self.stride)

    def forward(self, maps):
        rows = []
        for x, stride, sides, classes in zip(maps, (8, 16), self.sides, self.classes, strict=True):
            down, across = torch.meshgrid(torch.arange(x.shape[2]), torch.arange(x.shape[3]), indexing="ij")
            cells = torch.stack([across, down], 2).reshape(1, -1, 2).float()
            box, scores = sides(x).flatten(2).transpose(1, 2), classes(x).flatten(2).transpose(1, 2).sigmoid()
            rows.append(torch.cat([self.box(box, cells) * stride, self.objectness(x, scores), scores], 2))
        return torch.cat(rows, 1)

    def box(self, sides, cells):
        return torch.cat([cells + 0.5 + (sides[..., 2:] - sides[..., :2]) / 2, sides[..., :2] + sides[..., 2:]], 2)

    def objectness(self, x, scores):
        return scores[..., :1] * 0 + 1


class YoloxHead(Head):
    def __init__(self, width, classes):
        super().__init__(width, classes)
        self.object = nn.Conv2d(width, 1, 1)

    def box(self, box, cells):
        return torch.cat([cells + box[..., :2], box[..., 2:].exp()], 2)

    def objectness(self, x, scores):
        return self.object(x).flatten(2).transpose(1, 2).sigmoid()


class ScaledHead(Head):
    """One convolution serves every level, and each level learns a scale for it."""

    def __init__(self, width, classes):
        super().__init__(width, classes)
        shared = self.sides[0]
        self.sides = nn.ModuleList(Scaled(shared, scale) for scale in (0.8, 1.3))


class Scaled(nn.Module):
    def __init__(self, layer, scale):
        super().__init__()
        self.layer, self.scale, self.bias = layer, nn.Parameter(torch.tensor(scale)), layer.bias

    def forward(self, x):
        return self.layer(x) * self.scale


class WideHead(Head):
    """As in PP-YOLOE and DAMO-YOLO, the classes come from a 3x3 convolution."""

    def __init__(self, width, classes):
        super().__init__(width, classes)
        self.classes = nn.ModuleList(nn.Conv2d(width, classes, 3, padding=1) for _ in self.stride)


class HalvedHead(Head):
    def box(self, sides, cells):
        return super().box(sides / 2, cells)


class Detector(nn.Module):
    def __init__(self, block, classes=2, head=Head, width=32):
        super().__init__()
        self.stem = nn.Sequential(conv(3, 16, 5, 4), conv(16, width, 3, 2))
        self.block = block(width)
        self.fine, self.coarse = conv(width, width), conv(width, width, 3, 2)
        self.detect = head(width, classes)
        for sides in self.detect.sides:
            nn.init.constant_(sides.bias, 1.5)

    def forward(self, images):
        x = self.fine(self.block(self.stem(images)))
        return [self.detect([x, self.coarse(x)]), [x]]
