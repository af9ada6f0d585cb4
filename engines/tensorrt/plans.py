"""Finds the fastest plan that passes its check, in the cache or by having a child process build it."""

import fcntl
import logging
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Iterator, List, Optional, Tuple

import numpy as np

from fruitjet.core.card import ModelCard
from fruitjet.core.errors import EngineError, FruitjetError, ModelError
from fruitjet.core.files import digest
from fruitjet.core.processes import KilledError, run_in_child
from fruitjet.core.progress import Progress
from fruitjet.engines.base import EngineRequest
from fruitjet.engines.tensorrt.cache import Entry, Key
from fruitjet.engines.tensorrt.device import Gpu
from fruitjet.engines.tensorrt.library import MEMORY_ADVICE, trt

_FASTEST_FIRST = ("int8", "fp16", "fp32")
_PROGRESS_EVERY_S = 0.25


def best_entry(request: EngineRequest, gpu: Gpu, rebuild: bool = False) -> Tuple[Entry, List[str]]:
    """An entry that holds a checked plan, and why each faster precision was passed over."""
    model = digest(request.model)
    failures: List[Tuple[str, str]] = []
    for precision in _precisions(request):
        entry = Entry(Key(model, request.single_shape(), precision, trt.__version__, f"{gpu.name} {gpu.architecture}"))
        failure = _obtain(entry, request, rebuild)
        if failure is None:
            return entry, [f"Running in {precision.upper()}, not {name}: {reason}" for name, reason in failures]
        failures.append((precision.upper(), failure))
    reasons = " ".join(f"{name}: {reason}" for name, reason in failures)
    if not request.may_build:
        raise EngineError(f"No engine for {request.single_shape()} is ready. {reasons} Build one: fruitjet build")
    raise EngineError(f"No engine could be made. {reasons} To try again: fruitjet build --rebuild")


def _precisions(request: EngineRequest) -> Tuple[str, ...]:
    wanted = request.precision or ("int8" if request.card.precision == "int8" else "fp16")
    if wanted not in _FASTEST_FIRST:
        raise ModelError(f"The precision must be one of {', '.join(_FASTEST_FIRST)}, not {wanted!r}.")
    return _FASTEST_FIRST[_FASTEST_FIRST.index(wanted) :]


def _obtain(entry: Entry, request: EngineRequest, rebuild: bool) -> Optional[str]:
    """Fills the entry if need be. Returns why it holds no plan, or None if it does."""
    verdict = None if rebuild else entry.verdict()
    if verdict is not None:
        return verdict.failure
    if not request.may_build:
        return "It has not been built."
    try:
        with _sole_builder(entry.folder, request.progress):
            verdict = None if rebuild else entry.verdict()  # the build that was waited for may have been this one
            return _build(entry, request) if verdict is None else verdict.failure
    except OSError as error:
        raise EngineError(f"Cannot build in {entry.folder}: {error.strerror}. XDG_CACHE_HOME moves it.") from error


@contextmanager
def _sole_builder(folder: Path, progress: Progress) -> Iterator[None]:
    """Two builds at once would exhaust a board's memory and spoil each other's timings."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "build.lock").open("a") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            progress("Waiting for another build to end", 0, 0)
            time.sleep(_PROGRESS_EVERY_S)
        try:
            yield
        finally:
            for unfinished in folder.glob(".partial-*"):  # left by a build that was killed while writing
                unfinished.unlink()


def _build(entry: Entry, request: EngineRequest) -> Optional[str]:
    """A child process gives back all of a build's memory, and its death is one that can be explained."""
    stage = f"Building and checking the {entry.key.precision.upper()} engine for {entry.key.shape} (minutes, once)"
    job = partial(_fill, entry, request.model.absolute(), request.card, request.sample)
    try:
        with entry.log_path.open("wb") as log:
            return run_in_child(job, meanwhile=partial(request.progress, stage, 0, 0), log=log)
    except KilledError:  # a slower precision needs no less memory
        raise EngineError(f"The build was killed, most likely because memory ran out. {MEMORY_ADVICE}") from None
    except FruitjetError as error:
        return f"{error} See {entry.log_path}."


def _fill(
    entry: Entry, model: Path, card: ModelCard, sample: Optional[np.ndarray], progress: Progress
) -> Optional[str]:
    from fruitjet.engines.tensorrt.child import fill  # here, so that only the child loads onnx

    logging.getLogger("fruitjet").setLevel(logging.DEBUG)
    return fill(entry, model, card, sample)
