"""Builds one engine, checks it and fills its cache entry. It runs in a child process."""

from contextlib import closing
from pathlib import Path
from typing import Dict, List, Optional

import numpy as np
import onnx

from fruitjet.core.card import ModelCard
from fruitjet.core.errors import EngineError
from fruitjet.core.files import digest
from fruitjet.engines.check import MismatchError, Outputs, check, pictures_to_check, reference_outputs
from fruitjet.engines.graph import fix_shape
from fruitjet.engines.int8.model import without_quantization
from fruitjet.engines.tensorrt.builder import UnbuildableError, build_plan
from fruitjet.engines.tensorrt.cache import Entry
from fruitjet.engines.tensorrt.device import cuda_context, find_gpu
from fruitjet.engines.tensorrt.runner import Runner


def fill(entry: Entry, path: Path, card: ModelCard, sample: Optional[np.ndarray]) -> Optional[str]:
    """Stores a checked plan, or stores and returns a failure that would recur. Any other failure is raised."""
    shape, precision = entry.key.shape, entry.key.precision
    model = onnx.load(str(path))
    if digest(path) != entry.key.model:
        raise EngineError(f"{path} changed during the build. Start again.")
    if card.precision == "int8" and precision != "int8":
        model = without_quantization(model)
    pictures = pictures_to_check(shape, sample)
    expected = reference_outputs(model.SerializeToString(), pictures, shape)
    gpu = find_gpu()
    try:
        with cuda_context():
            plan = build_plan(fix_shape(model, shape), entry, gpu)
            errors = _check_plan(plan, pictures, expected, precision)
    except (UnbuildableError, MismatchError) as error:
        if precision == "fp32":  # with nothing to fall back to, the next start may as well try again
            entry.discard()
            raise
        entry.store_failure(str(error), card)
        return str(error)
    entry.store(plan, card, errors)
    return None


def _check_plan(plan: bytes, pictures: List[np.ndarray], expected: List[Outputs], precision: str) -> Dict[str, float]:
    """A failed check is repeated: a wrong plan fails in the same way twice, whereas a passing GPU fault does not."""

    def run_check() -> Dict[str, float]:
        with closing(Runner(plan)) as runner:
            return check((runner.run(picture)[:2] for picture in pictures), expected, precision)

    try:
        return run_check()
    except MismatchError as error:
        failure = str(error)
    try:
        run_check()
    except MismatchError as error:
        if str(error) == failure:
            raise
    raise EngineError(f"{failure} A second run gave other outputs, so check the GPU's power supply.")
