"""Turns any MODEL into a model file. Converters are imported only when they are needed."""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Dict, Optional, Sequence, Union

from fruitjet.core.card import ModelCard, read_card
from fruitjet.core.errors import ModelError
from fruitjet.core.files import cache_dir, digest
from fruitjet.core.processes import CrashError, run_in_child
from fruitjet.core.progress import Progress, no_progress
from fruitjet.core.version import source_digest
from fruitjet.runtime.bundled import locate_model
from fruitjet.workflows.extras import require_extra
from fruitjet.workflows.model_kinds import Kind, kind_of

_CONVERTER_PACKAGES = ("fruitjet.engines", "fruitjet.export", "fruitjet.networks")


def resolve_model(model: Union[str, Path], progress: Progress = no_progress) -> Path:
    """A model file as it is; for a checkpoint or a foreign ONNX file, its conversion in the cache."""
    source = locate_model(Path(model))
    kind = kind_of(source)
    if kind is Kind.MODEL_FILE:
        return source
    converted = cache_dir() / "models" / f"{_content_key(source, kind)}-{source_digest(*_CONVERTER_PACKAGES)}.onnx"
    with suppress(ModelError):
        read_card(converted)
        return converted
    progress(f"Converting {source.name}", 0, 0)
    if kind is Kind.CHECKPOINT:
        _export_in_child(source, converted)
    else:
        export_model(source, converted)
    return converted


def resolve_models(models: Sequence[Path], progress: Progress) -> Dict[str, Path]:
    """Model files by name: the file's stem or, where stems repeat, its path below the folder that they share."""
    stems = [model.stem for model in set(models)]
    namesakes = [model.absolute() for model in models if stems.count(model.stem) > 1]
    common = os.path.commonpath(namesakes) if namesakes else ""
    return {
        model.stem if stems.count(model.stem) == 1 else os.path.relpath(model, common): resolve_model(model, progress)
        for model in models
    }


def export_model(
    source: Path,
    output: Path,
    *,
    size: Optional[int] = None,
    names: Optional[Sequence[str]] = None,
    code: Optional[Path] = None,
    layout: Optional[str] = None,
    progress: Progress = no_progress,
) -> ModelCard:
    """Converts a checkpoint or a foreign ONNX file in this process. A model file is copied, with any changes."""
    source = locate_model(source)
    kind = kind_of(source)
    for option, value, suits in (("--code", code, Kind.CHECKPOINT), ("--layout", layout, Kind.FOREIGN_ONNX)):
        if value is not None and kind is not suits:
            raise ModelError(f"{option} is for {suits.value}, and {source} is {kind.value}. Leave it out.")
    if kind is Kind.MODEL_FILE:
        from fruitjet.export.model_file import copy_model_file

        return copy_model_file(source, output, size=size, names=names)
    if kind is Kind.FOREIGN_ONNX:
        from fruitjet.export.foreign.convert import convert_onnx

        return convert_onnx(source, output, size=size, names=names, layout=layout)
    _require_pytorch(source)
    from fruitjet.export.checkpoint_torch import export_checkpoint

    return export_checkpoint(source, output, size=size, names=names, code=code, progress=progress)


def export_for_ultralytics(source: Path, output: Path, **options: Any) -> ModelCard:
    """Takes the options of `export_model`, and returns the card of the model file that `output` was made from."""
    from fruitjet.export.ultralytics_layout import write_for_ultralytics

    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        card = export_model(source, model, **options)
        write_for_ultralytics(model, output)
    return card


def _export_in_child(source: Path, output: Path) -> None:
    """A process never gives PyTorch's memory back, and this one may go on to serve."""
    _require_pytorch(source)
    try:
        run_in_child(partial(_export_job, source, output))
    except CrashError as error:
        raise ModelError(
            f"Converting {source} failed. {error} Convert it on a larger machine, and use the result here: "
            f"fruitjet export {source.name} -o model.onnx"
        ) from error


def _export_job(source: Path, output: Path, progress: Progress) -> None:
    export_model(source, output, progress=progress)


def _require_pytorch(source: Path) -> None:
    remedy = f"run: fruitjet export {source.name} -o model.onnx, and use model.onnx here."
    require_extra("export", f"{source} is a checkpoint, and reading one", remedy)


def _content_key(source: Path, kind: Kind) -> str:
    """Covers weights that an ONNX file keeps in other files. Only one that names a "location" costs importing onnx."""
    if kind is Kind.FOREIGN_ONNX and b"location" in source.read_bytes():
        from fruitjet.export.foreign.source import load_onnx

        return hashlib.sha256(load_onnx(source).SerializeToString()).hexdigest()
    return digest(source)
