"""Compiles, caches, checks and launches the CUDA kernels in kernels.cu."""

import math
import subprocess
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Optional, Tuple

import numpy as np
import pycuda.driver as cuda

from fruitjet.core.detections import Detections
from fruitjet.core.errors import EngineError, FruitjetError
from fruitjet.core.files import cache_dir, digest, replacing
from fruitjet.core.letterbox import PADDING, Letterbox, to_tensor
from fruitjet.core.nms import candidates
from fruitjet.core.pixels import Colorimetry, Pixels, Shape, yuv_to_bgr
from fruitjet.engines.check import pattern
from fruitjet.engines.tensorrt.installation import CUDA_PROGRAMS, find_nvcc

SOURCE = Path(__file__).with_name("kernels.cu")
CANDIDATE_WORDS = 7  # of four bytes each, in the kernel's struct: a box, its score, its class and its row
_SCORE, _CLASS, _ROW = 4, 5, 6
_PIXEL_BLOCK, _SCORE_BLOCK = (32, 8, 1), (256, 1, 1)
_TOLERANCE = 6 / 255  # OpenCV interpolates in fixed point, more coarsely on ARM, and NV12's matrix doubles that error


class Kernels:
    """Needs a current context. Raises EngineError unless the kernels load and agree with the CPU's code."""

    def __init__(self, architecture: str) -> None:
        try:
            self._module = _load(architecture)
            self._letterbox = self._module.get_function("letterbox")
            self._keep_candidates = self._module.get_function("keep_candidates")
        except (OSError, FruitjetError, cuda.Error) as error:
            raise EngineError(str(error)) from None
        self._letterbox.prepare("PP" + "i" * 10 + "f" * 6)
        self._keep_candidates.prepare("PPPiif")
        self._check()

    def letterbox(self, frame: Any, pixels: Pixels, tensor: Any, letterbox: Letterbox, stream: Any) -> None:
        """`frame` and `tensor` are device memory, and `frame` holds `pixels`, packed."""
        step = 1 if pixels.colorimetry else pixels.planes[0].shape[2]
        grid, arguments = _letterbox_launch(letterbox, step, pixels.colorimetry)
        self._letterbox.prepared_async_call(grid, _PIXEL_BLOCK, stream, int(frame), int(tensor), *arguments)

    def keep_candidates(
        self, boxes: Any, scores: Any, scores_shape: Tuple[int, ...], conf: float, kept: Any, stream: Any
    ) -> None:
        """`boxes`, `scores` and `kept` are device memory. `kept` needs a slot for each row, and one more."""
        rows, classes = scores_shape
        cuda.memset_d32_async(kept, 0, CANDIDATE_WORDS, stream)
        grid = (math.ceil(rows * classes / _SCORE_BLOCK[0]), 1)
        arguments = int(boxes), int(scores), int(kept), rows, classes, float(conf)
        self._keep_candidates.prepared_async_call(grid, _SCORE_BLOCK, stream, *arguments)

    def run_letterbox(self, pixels: Pixels, shape: Shape) -> np.ndarray:
        """The letterbox alone, from host memory to host memory."""
        tensor = np.empty((1, 3, *shape), np.float32)
        frame, target = cuda.to_device(pixels.pack(np.empty(pixels.nbytes, np.uint8))), cuda.mem_alloc(tensor.nbytes)
        self.letterbox(frame, pixels, target, Letterbox.fit(pixels.shape, shape), None)
        cuda.memcpy_dtoh(tensor, target)
        return tensor

    def run_keep_candidates(self, boxes: np.ndarray, scores: np.ndarray, conf: float) -> Detections:
        """The choice of candidates alone, from host memory to host memory."""
        kept = np.empty((1 + len(boxes), CANDIDATE_WORDS), np.int32)
        sources, target = (cuda.to_device(boxes), cuda.to_device(scores)), cuda.mem_alloc(kept.nbytes)
        self.keep_candidates(*sources, scores.shape, conf, target, None)
        cuda.memcpy_dtoh(kept, target)
        return unpack_candidates(kept[: 1 + candidate_count(kept)])

    def _check(self) -> None:
        image, shape = pattern(Shape(90, 150)), Shape(64, 96)
        for pixels in (Pixels.of(image), Pixels((image[:, :, 0], image[::2, ::2, 1:]), Colorimetry())):
            if not np.allclose(self.run_letterbox(pixels, shape), to_tensor(pixels, shape), rtol=0, atol=_TOLERANCE):
                raise EngineError("the letterbox's output differs from OpenCV's")
        boxes, scores = np.random.RandomState(0).rand(2, 300, 4).astype(np.float32)
        actual, expected = self.run_keep_candidates(boxes, scores, 0.8), candidates(boxes, scores, 0.8)
        if not all(map(np.array_equal, vars(actual).values(), vars(expected).values())):
            raise EngineError("the candidates differ from NumPy's")


def candidate_count(kept: np.ndarray) -> int:
    return int(kept[0, _ROW])


def unpack_candidates(kept: np.ndarray) -> Detections:
    """Takes the slots that are in use. Sorting by row makes NMS break ties in the same way on every run."""
    words = kept[1:].take(kept[1:, _ROW].argsort(), axis=0)
    floats = words.view(np.float32)
    return Detections(floats[:, :_SCORE], floats[:, _SCORE], words[:, _CLASS].astype(np.int64))


@lru_cache(maxsize=64)
def _letterbox_launch(
    letterbox: Letterbox, step: int, colorimetry: Optional[Colorimetry]
) -> Tuple[Tuple[int, int], Tuple[float, ...]]:
    """The grid, and the arguments that follow the two addresses."""
    frame, shape, scaled, top, left = letterbox
    grid = (math.ceil(shape.width / _PIXEL_BLOCK[0]), math.ceil(shape.height / _PIXEL_BLOCK[1]))
    blue, green, red = yuv_to_bgr(colorimetry or Colorimetry()).tolist()
    luma_offset = blue[3] + 128 * blue[1]  # the kernel centres chroma by itself
    colours = blue[0], luma_offset, blue[1], green[1], green[2], red[2]
    return grid, (*frame, *shape, *scaled, top, left, PADDING, step, *colours)


def _load(architecture: str) -> Any:
    cubin = cache_dir() / "kernels" / f"{digest(SOURCE)}-{architecture}.cubin"
    with suppress(FileNotFoundError, cuda.Error):  # not made yet, or not for this driver
        return cuda.module_from_buffer(cubin.read_bytes())
    with replacing(cubin) as partial:
        compile_kernel(architecture, partial)
        return cuda.module_from_buffer(partial.read_bytes())


def compile_kernel(architecture: str, cubin: Path) -> None:
    nvcc = find_nvcc()
    if nvcc is None:
        raise EngineError(f"nvcc is neither on PATH nor in {CUDA_PROGRAMS}; install the CUDA toolkit")
    command = [nvcc, "-cubin", f"-arch={architecture}", "-o", str(cubin), str(SOURCE)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    if done.returncode:
        raise EngineError(f"{nvcc} failed: {' '.join(done.stdout.split())}")
