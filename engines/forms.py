"""The graphs that ONNX Runtime and OpenVINO run for a model file. They are derived once, and cached."""

import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, Optional, Union

from fruitjet.core.card import ModelCard
from fruitjet.core.files import cache_dir, digest, replacing
from fruitjet.core.pixels import Shape
from fruitjet.core.processes import run_in_child
from fruitjet.core.progress import Progress
from fruitjet.core.version import source_digest

_LEAST_GFLOPS = 3  # for each picture; in a smaller model, a separate box head costs as much time as it saves
_CACHED_FORMS = 20  # `compress` alone times several models that are never run again


class Form(NamedTuple):
    network: Union[str, bytes]  # a path as text, or a serialized graph
    box_head: Optional[bytes] = None  # if there is one, `network` is the trunk: see box_head.py


def box_head_trial(card: ModelCard) -> Optional[Shape]:
    """The input on which to try a separate box head, or None if the model should run whole."""
    if card.gflops * (card.size / 640) ** 2 < _LEAST_GFLOPS:
        return None
    return card.fixed_shape or Shape(3 * card.stride, 5 * card.stride)


def load_form(model: Path, card: ModelCard, rounding: Optional[str], on_gpu: bool = False) -> Form:
    """`rounding` is "cpu" or "openvino" for that back end's INT8, or None for FP32. A GPU runs the model whole."""
    trial = None if on_gpu else box_head_trial(card)
    if card.precision != "int8" and not trial:
        return Form(str(model))
    code = source_digest("fruitjet.engines")
    cached = cache_dir() / "forms" / f"{digest(model)}-{code}-{rounding or 'fp32'}{'-split' * bool(trial)}.zip"
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(str(cached)) as archive:
        return Form(*map(archive.read, archive.namelist()))
    # This process would never give back the memory that deriving takes.
    form = run_in_child(partial(_derive, model, card, rounding, trial))
    with suppress(OSError):  # a read-only cache costs only a slower start
        _store(form, cached)
    return form


def _derive(path: Path, card: ModelCard, rounding: Optional[str], trial: Optional[Shape], _: Progress) -> Form:
    import onnx

    from fruitjet.engines.box_head import split_box_head
    from fruitjet.engines.int8.cpu_form import cpu_form
    from fruitjet.engines.int8.model import read_plan, without_quantization
    from fruitjet.engines.int8.openvino_form import openvino_form

    stored = onnx.load(str(path))
    model = without_quantization(stored) if card.precision == "int8" else stored
    split = split_box_head(model, trial) if trial else None
    network = split.trunk if split else model
    if rounding:
        network = {"cpu": cpu_form, "openvino": openvino_form}[rounding](network, read_plan(stored))
    return Form(network.SerializeToString(), split.head.SerializeToString() if split else None)


def _store(form: Form, path: Path) -> None:
    with replacing(path, durable=False) as unfinished, zipfile.ZipFile(str(unfinished), "w") as archive:
        for name, graph in form._asdict().items():
            if graph:
                archive.writestr(f"{name}.onnx", graph)
    for stale in sorted(path.parent.glob("[!.]*"), key=lambda each: -each.stat().st_mtime)[_CACHED_FORMS:]:
        stale.unlink()
