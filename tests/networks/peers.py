"""Detectors built by their authors' own code, with random weights, and the answers that this code gives."""

import importlib
import math
import sys
import types
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
import yaml
from torch import nn

PEERS = Path(__file__).resolve().parents[2] / "build" / "peers"
ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]
NAMES = ["ripe", "unripe", "flower"]

# The helpers for data, plots and downloads need packages that building a network does not.
_UNNEEDED = "utils.dataloaders utils.datasets utils.downloads utils.general utils.google_utils utils.loss utils.plots"


def ultralytics_model(config, classes=3, kind="DetectionModel", width=0.125, scale="n", channels=3):
    """From one of Ultralytics' own YAML files, made narrow, or from a list of layers."""
    tasks = pytest.importorskip("ultralytics.nn.tasks")
    if "\n" in config:
        layout = {"nc": classes, "backbone": yaml.safe_load(config), "head": []}
    else:
        layout = yaml.safe_load(next((Path(tasks.__file__).parents[1] / "cfg").rglob(f"{config}.yaml")).read_text())
        layout.update(scales={scale: [0.33, width, 1024]}, scale=scale)
    torch.manual_seed(0)
    return as_if_trained(getattr(tasks, kind)(layout, ch=channels, nc=classes, verbose=False), classes, 128, channels)


def classic_package(name):
    """The `models.yolo` module of "yolov5" or "yolov7"."""
    if not (PEERS / name).is_dir():
        pytest.skip("needs the authors' code: run .ci/peers")
    if name not in sys.modules:
        for package, folder in ((name, PEERS / name), (f"{name}.utils", PEERS / name / "utils")):
            sys.modules[package] = types.ModuleType(package)  # skips its __init__
            sys.modules[package].__path__ = [str(folder)]
        sys.modules.update({f"{name}.{helper}": MagicMock() for helper in _UNNEEDED.split()})
        sys.modules[f"{name}.utils"].TryExcept = MagicMock()
        sys.modules[f"{name}.utils.general"].make_divisible = lambda x, step: math.ceil(x / step) * step
    absent = [package for package in ("pandas", "thop", "torchvision", "tqdm") if package not in sys.modules]
    sys.modules.update(dict.fromkeys(absent, MagicMock()))
    try:
        return importlib.import_module(f"{name}.models.yolo")
    finally:
        for package in absent:
            del sys.modules[package]


def classic_model(package, layers, classes=3):
    layout = {"nc": classes, "depth_multiple": 1, "width_multiple": 1, "anchors": ANCHORS, "head": []}
    build = classic_package(package).Model
    torch.manual_seed(0)
    return as_if_trained(build({**layout, "backbone": yaml.safe_load(layers)}), classes)


@torch.no_grad()
def as_if_trained(model, classes, side=128, channels=3):
    """Gives each BatchNorm a scale, a shift and its input's statistics, so that every layer shows in the output."""
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1 or "implicit" in name:
            parameter += 0.2 * torch.randn_like(parameter)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight *= 0.5
            layer.bias += 1  # keeps activations nearly linear: a deep random network would blow rounding errors up
    model.train()(pictures(2, side, side).repeat(1, 2, 1, 1)[:, :channels])
    model.names = NAMES[:classes]
    return model.eval()


def pictures(count=1, height=128, width=192):
    coarse = torch.rand(count, 3, height // 8, width // 8, generator=torch.Generator().manual_seed(height))
    return nn.functional.interpolate(coarse, (height, width), mode="bilinear")


def save(model, folder, **entries):
    torch.save({"model": model, **entries}, folder / "best.pt")
    return folder / "best.pt"


@torch.no_grad()
def their_answer(model, images):
    """Corner boxes and scores, with the rows in our order."""
    head = model.model[-1]
    rows = model(images)[0]
    rows = rows if isinstance(rows, torch.Tensor) else rows[0]  # masks come beside it
    if hasattr(head, "na"):  # they list a level anchor by anchor, and we cell by cell
        counts = [head.na * images[0, 0].numel() // int(stride) ** 2 for stride in head.stride]
        rows = torch.cat(
            [x.unflatten(1, (head.na, -1)).transpose(1, 2).flatten(1, 2) for x in rows.split(counts, 1)], 1
        )
        scores = rows[..., 4:5] * rows[..., 5 : 5 + head.nc]
    else:
        rows = rows.transpose(1, 2)
        scores = rows[..., 4 : 4 + head.nc]
    return torch.cat([rows[..., :2] - rows[..., 2:4] / 2, rows[..., :2] + rows[..., 2:4] / 2], 2), scores


def assert_same(actual, expected):
    (boxes, scores), (expected_boxes, expected_scores) = (map(torch.as_tensor, pair) for pair in (actual, expected))
    torch.testing.assert_close(boxes, expected_boxes, rtol=1e-4, atol=0.02)
    torch.testing.assert_close(scores, expected_scores, rtol=1e-3, atol=5e-7)  # ONNX Runtime's sigmoid is approximate
