"""The process that builds one engine, checks it and fills its cache entry."""

import logging
import os
import pickle
import signal
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Optional

import numpy as np
import onnx

from fruitjet.core.card import ModelCard
from fruitjet.core.errors import EngineError, FruitjetError
from fruitjet.core.files import digest
from fruitjet.engines.graph import fix_shape
from fruitjet.engines.int8.model import without_quantization
from fruitjet.engines.tensorrt.builder import UnbuildableError, build_plan
from fruitjet.engines.tensorrt.cache import Entry
from fruitjet.engines.tensorrt.check import MismatchError, check, pictures_to_check
from fruitjet.engines.tensorrt.device import cuda_context, find_gpu
from fruitjet.engines.tensorrt.reference import reference_outputs
from fruitjet.engines.tensorrt.runner import Runner


def fill(entry: Entry, path: Path, card: ModelCard, sample: Optional[np.ndarray]) -> None:
    """Stores a checked plan, or a failure that would recur. Any other failure is raised, and so is not cached."""
    shape, precision = entry.key.shape, entry.key.precision
    model = onnx.load(str(path))
    if digest(path) != entry.key.model:
        raise EngineError(f"{path} changed during the build. Start again.")
    if card.precision == "int8" and precision != "int8":
        model = without_quantization(model)
    pictures = pictures_to_check(shape, sample)
    expected = reference_outputs(model, pictures, shape)
    gpu = find_gpu()
    try:
        with cuda_context():
            plan = build_plan(fix_shape(model, shape), entry, gpu)
            with closing(Runner(plan)) as runner:
                errors = check((runner.run(picture)[:2] for picture in pictures), expected, precision)
    except (UnbuildableError, MismatchError) as error:
        entry.store_failure(str(error), card)
    else:
        entry.store(plan, card, errors)


def _die_with_parent() -> None:
    """The parent holds standard input open, so it ends however the parent does."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    # Ctrl-C is for the parent. Here it would be raised inside the logger, where any exception aborts TensorRT 8.2.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("fruitjet").setLevel(logging.DEBUG)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, Linux ends this and nothing else
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with os.fdopen(int(sys.argv[1]), "rb") as file:
        order = pickle.load(file)
    try:
        fill(*order)
    except FruitjetError as error:
        sys.exit(str(error))
    os._exit(0)  # the entry is stored, and a crash while CUDA and TensorRT unload must not count as a failed build


if __name__ == "__main__":
    main()
