"""The interface that every back end gives."""

import time
from abc import ABC, abstractmethod
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, NamedTuple, Optional, Tuple, TypeVar

import numpy as np

from fruitjet.core.card import ModelCard
from fruitjet.core.detections import Detections
from fruitjet.core.errors import ModelError
from fruitjet.core.letterbox import Letterbox, fit_shape
from fruitjet.core.nms import candidates
from fruitjet.core.pixels import Image, Shape
from fruitjet.core.progress import Progress, no_progress

MAX_SIDE = 4096
CLOSED = "The engine is closed. Open a new Detector."

T = TypeVar("T")
AnyEngine = TypeVar("AnyEngine", bound="Engine")


@dataclass(frozen=True, eq=False)
class EngineRequest:
    model: Path
    card: ModelCard
    precision: Optional[str] = None  # None takes the fastest that the file and the device allow
    size: Optional[int] = None  # the long side, in place of the card's
    shape: Optional[Shape] = None  # the exact input, in place of any size
    frames: Tuple[Shape, ...] = ()  # the frame sizes to come, where known
    sample: Optional[np.ndarray] = None  # a real frame to check a new engine on
    progress: Progress = no_progress
    may_build: bool = True  # if not, only an engine that is already cached will do

    def __post_init__(self) -> None:
        stride, fixed = self.card.stride, self.card.fixed_shape
        for side in (*(self.shape or ()), *(() if self.size is None else (self.size,))):
            if not 0 < side <= MAX_SIDE or side % stride:
                raise ModelError(f"An input side must be a multiple of {stride}, up to {MAX_SIDE}; {side} is not.")
        if fixed and (self.shape not in (None, fixed) or self.size not in (None, max(fixed))):
            raise ModelError(f"This model only runs at {fixed}. Export its checkpoint to run it at other sizes.")
        if self.precision == "int8" and self.card.precision != "int8":
            raise ModelError(
                "INT8 needs a quantized model file. Make one: fruitjet quantize MODEL DATA -o model-int8.onnx"
            )

    @property
    def forced_shape(self) -> Optional[Shape]:
        return self.card.fixed_shape or self.shape

    def shape_for(self, frame: Shape) -> Shape:
        """The input for one frame, on a back end that can change shape."""
        return self.forced_shape or fit_shape(frame, self.size or self.card.size, self.card.stride)

    def single_shape(self) -> Shape:
        """The one input that serves every frame to come: square where nothing is known of them."""
        shapes = [self.shape_for(frame) for frame in self.frames or (Shape(1, 1),)]
        return Shape(max(shape.height for shape in shapes), max(shape.width for shape in shapes))


@dataclass(frozen=True)
class EngineInfo:
    backend: str  # "tensorrt", "cuda", "cpu" or "openvino"
    device: str
    precision: str
    shape: Optional[Shape]  # None where the input follows each picture's aspect ratio
    letterbox: str = "cpu"  # or "cuda"
    fallbacks: Tuple[str, ...] = ()  # each way in which this is less than what was wanted, and why

    @property
    def on_gpu(self) -> bool:
        return self.backend in ("tensorrt", "cuda")

    @property
    def processor(self) -> str:
        return "GPU" if self.on_gpu else "CPU"

    def __str__(self) -> str:
        shape = self.shape or "input shape follows each picture's aspect ratio"
        return f"{self.backend} ({self.device}), {self.precision.upper()}, {shape}"


class Candidates(NamedTuple):
    """The rows of one frame's outputs whose best score is above a threshold, before NMS."""

    found: Detections  # in input pixels, and in the order of the rows
    letterbox: Letterbox
    preprocess_ms: float
    inference_ms: float
    selection_ms: float


class Dense(NamedTuple):
    """One frame's raw outputs. The arrays are lent: they may be overwritten once `finish` returns."""

    boxes: np.ndarray  # float32 [N, 4], input pixels
    scores: np.ndarray  # float32 [N, C]
    letterbox: Letterbox
    preprocess_ms: float
    inference_ms: float

    def candidates(self, conf: float) -> Candidates:
        started = time.perf_counter()
        found = candidates(self.boxes, self.scores, conf)
        selection_ms = (time.perf_counter() - started) * 1e3
        return Candidates(found, self.letterbox, self.preprocess_ms, self.inference_ms, selection_ms)


class Engine(ABC):
    """Takes frames of any size, as `Pixels` or 8-bit BGR arrays, from any thread, until it is closed."""

    info: EngineInfo
    lanes: int  # frames that it works on at once
    depth: int  # frames to keep submitted so that it never waits

    @abstractmethod
    def submit(self, image: Image, finish: Callable[[Dense], T]) -> "Future[T]":
        """Queues a frame, for throughput. `finish` runs on the engine's thread; leave `image` alone until then."""

    def run(self, image: Image, finish: Callable[[Dense], T]) -> T:
        """One frame, as soon as possible."""
        return self.submit(image, finish).result()

    @abstractmethod
    def submit_candidates(self, image: Image, conf: float, finish: Callable[[Candidates], T]) -> "Future[T]":
        """Like `submit`, but for the rows above `conf` alone. A GPU then sends back less, and a CPU computes less."""

    def run_candidates(self, image: Image, conf: float, finish: Callable[[Candidates], T]) -> T:
        return self.submit_candidates(image, conf, finish).result()

    @abstractmethod
    def close(self) -> None:
        """Finishes what was submitted and frees the device. Safe to call twice."""

    def __enter__(self: AnyEngine) -> AnyEngine:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()
