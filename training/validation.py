"""Scores a network in PyTorch, with the letterbox, tiles, NMS and metrics that `eval` uses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import nn

from fruitjet.core.detections import Detections
from fruitjet.core.images import read_image
from fruitjet.core.letterbox import Letterbox, Shape, fit_shape
from fruitjet.core.nms import select
from fruitjet.evaluation.datasets import Dataset, Sample
from fruitjet.evaluation.metrics import SCORING_THRESHOLDS, Scores, score
from fruitjet.runtime.frames import Frame, Result, StageTimes
from fruitjet.runtime.tiling import submit_tiles

_PHOTOS_AT_ONCE = 32
_GPU_BATCH, _CPU_BATCH = 32, 4  # a larger batch would leave a CPU's cache


def validate(network: nn.Module, dataset: Dataset, size: int, stride: int, tile: int | None = None) -> Scores:
    """The network is in eval mode, and the data's classes are numbered as its own."""
    detections = list(_detect(_BatchRunner(network, size, stride), dataset.samples, tile))
    return score([sample.labels for sample in dataset.samples], detections, dataset.names)


def _detect(runner: "_BatchRunner", samples: Sequence[Sample], tile: int | None) -> Iterator[Detections]:
    at_once = 2 if tile else _PHOTOS_AT_ONCE  # a tiled photo is large, and fills batches by itself
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(samples), at_once):
            frames = map(Frame, pool.map(read_image, [sample.image for sample in samples[start : start + at_once]]))
            results = [
                submit_tiles(frame, tile or max(frame.shape), runner.submit, SCORING_THRESHOLDS.iou) for frame in frames
            ]
            runner.run()
            yield from (result.result().detections for result in results)


class _BatchRunner:
    """Collects pictures, and runs those of one input shape together."""

    def __init__(self, network: nn.Module, size: int, stride: int) -> None:
        self._network, self._size, self._stride = network, size, stride
        self._device = next(network.parameters()).device
        self._waiting: dict[Shape, list[tuple[Frame, Future[Result]]]] = defaultdict(list)

    def submit(self, frame: Frame) -> Future[Result]:
        future: Future[Result] = Future()
        self._waiting[fit_shape(frame.shape, self._size, self._stride)].append((frame, future))
        return future

    def run(self) -> None:
        batch = _CPU_BATCH if self._device.type == "cpu" else _GPU_BATCH
        while self._waiting:
            shape, jobs = self._waiting.popitem()
            for start in range(0, len(jobs), batch):
                self._run_batch(shape, jobs[start : start + batch])

    @torch.no_grad()
    def _run_batch(self, shape: Shape, jobs: Sequence[tuple[Frame, Future[Result]]]) -> None:
        letterboxes = [Letterbox.fit(frame.shape, shape) for frame, _ in jobs]
        images = np.empty((len(jobs), 1, 3, *shape), np.float32)
        for (frame, _), letterbox, tensor in zip(jobs, letterboxes, images, strict=True):
            letterbox.fill(frame.image, tensor)
        outputs = (output.cpu().numpy() for output in self._network(torch.from_numpy(images[:, 0]).to(self._device)))
        for (frame, future), letterbox, boxes, scores in zip(jobs, letterboxes, *outputs, strict=True):
            detections = select(boxes, scores, SCORING_THRESHOLDS, letterbox)
            future.set_result(Result(frame, detections, (), StageTimes(0, 0, 0)))
