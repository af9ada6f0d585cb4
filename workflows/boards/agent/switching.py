"""Changes the service's model. The configuration is rewritten only once the new model has given results."""

import codecs
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import yaml

from fruitjet.core.errors import FruitjetError
from fruitjet.core.files import digest, replacing, write_text
from fruitjet.core.progress import Progress
from fruitjet.workflows.boards.agent import service

_MODELS = service.DEPLOYED / "models"
_HISTORY = service.DEPLOYED / "history.json"  # the last values of `model`, oldest first
_TRIAL_CONFIG = service.CONFIG.with_name(".trial.yaml")  # beside the real one, to which its paths are relative


def deploy(order: Dict[str, Any], progress: Progress) -> None:
    upload, stored = Path("model.onnx"), _MODELS / order["hash"] / f"{order['name']}.onnx"
    if digest(upload) != order["hash"]:
        raise FruitjetError("The model was damaged on its way to the board. Deploy it again.")
    try:
        with replacing(stored) as partial:
            shutil.copyfile(str(upload), str(partial))
        _switch(str(stored), order, progress)
    finally:
        _remove_unused_models()


def roll_back(order: Dict[str, Any], progress: Progress) -> None:
    current, _ = with_model(service.CONFIG.read_bytes(), "")
    earlier = [model for model in _history() if model != current]
    if not earlier:
        raise FruitjetError("There is no previous model, because none has been replaced by fruitjet deploy.")
    _switch(earlier[-1], order, progress)


def _switch(model: str, order: Dict[str, Any], progress: Progress) -> None:
    backend = service.ask("/api/stats").get("backend")
    try:
        _write_config(_TRIAL_CONFIG, with_model(service.CONFIG.read_bytes(), model)[1])
        with service.trial(service.PROGRAM, _TRIAL_CONFIG, progress):
            service.wait_until_ready(order["ready_seconds"], progress)
            _require_serving(order.get("hash"), backend)
            progress("Keeping the new model", 0, 0)  # the last moment at which the job can be cancelled
            _keep(model)
    finally:
        with suppress(FileNotFoundError):
            _TRIAL_CONFIG.unlink()


def _require_serving(model_hash: Optional[str], earlier_backend: Optional[str]) -> None:
    stats = service.ask("/api/stats")
    if model_hash and stats.get("model_hash") != model_hash:
        raise FruitjetError(f"The service runs {stats.get('model')} instead. Choose the first model on its page.")
    if earlier_backend == "tensorrt" != stats.get("backend"):
        raise FruitjetError(" ".join(["The model does not run on TensorRT.", *stats.get("fallbacks", ())]))


def _keep(model: str) -> None:
    """The history is written first. Until the configuration follows, a rollback skips that entry as the current one."""
    replaced, text = with_model(service.CONFIG.read_bytes(), model)
    if replaced:
        earlier = [each for each in _history() if each != replaced]
        write_text(_HISTORY, json.dumps([*earlier[-1:], replaced]))
    _write_config(service.CONFIG, text)
    subprocess.check_call(["sync", str(service.CONFIG.parent)])  # success is reported only once the rename is on disk


def with_model(config: bytes, model: str) -> Tuple[Optional[str], str]:
    """The model that a configuration names, and its text with `model` instead. Comments and layout are kept."""
    try:
        text = config.decode("utf-16" if config[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8")
        document = yaml.compose(text, yaml.SafeLoader)
    except (UnicodeDecodeError, yaml.YAMLError):  # their messages would quote a line, which may hold a password
        document = None
    if not isinstance(document, yaml.MappingNode):
        raise FruitjetError(f"{service.CONFIG} is not a valid configuration file. Correct it on the board.")
    quoted = yaml.safe_dump(model, default_style='"', allow_unicode=True, width=sys.maxsize).strip()
    for key, value in document.value:
        if str(key.value).lower().lstrip("-") == "model":
            end = len(text[: value.end_mark.index].rstrip())
            return str(value.value), f"{text[: key.end_mark.index]}: {quoted}{text[end:]}"
    return None, f"{text.rstrip()}\nmodel: {quoted}\n"


def _write_config(path: Path, text: str) -> None:
    """It keeps the configuration's owner and mode, because it can hold a camera's password."""
    like = service.CONFIG.stat()
    with replacing(path) as partial:
        partial.touch(mode=0o600)
        partial.write_bytes(text.encode())
        os.chown(str(partial), like.st_uid, like.st_gid)
        partial.chmod(like.st_mode)


def _history() -> List[str]:
    return json.loads(_HISTORY.read_text(encoding="utf-8")) if _HISTORY.exists() else []


def _remove_unused_models() -> None:
    in_use = service.CONFIG.read_bytes().replace(b"\0", b"").decode(errors="replace") + " ".join(_history())
    for folder in _MODELS.glob("*"):
        if folder.name not in in_use:
            shutil.rmtree(str(folder))
