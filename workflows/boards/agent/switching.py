"""Changes the service's model. The configuration is rewritten only once the new model has given results."""

import codecs
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import yaml

from fruitjet.core.errors import FruitjetError
from fruitjet.core.files import digest, replacing, write_text
from fruitjet.core.progress import Progress
from fruitjet.workflows.boards.agent import service

_DEPLOYED = Path("/var/lib/fruitjet-deploy")  # root owns it, so the service cannot redirect what root writes
_MODELS = _DEPLOYED / "models"
_HISTORY = _DEPLOYED / "history.json"  # the last values of `model`, oldest first
_UNUSABLE = f"Cannot set the model in {service.CONFIG}. It must be valid YAML, with a plain `model: FILE` line."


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
    current = model_in(service.CONFIG.read_bytes())
    earlier = [model for model in _history() if model != current]
    if not earlier:
        raise FruitjetError("There is no previous model, because none has been replaced by fruitjet deploy.")
    _switch(earlier[-1], order, progress)


def _switch(model: str, order: Dict[str, Any], progress: Progress) -> None:
    with_model(service.CONFIG.read_bytes(), model)  # refuses a file that cannot be rewritten, before the service stops
    used_tensorrt = service.ask("/api/stats").get("backend") == "tensorrt"
    with service.trial(service.PROGRAM, _as_argument(model), progress):
        _select_main_model()
        service.wait_until_ready(order["ready_seconds"], progress)
        _require_serving(order.get("hash"), used_tensorrt)
        progress("Keeping the new model", 0, 0)  # the last moment at which the job can be cancelled
        _keep(model)


def _as_argument(model: str) -> Path:
    """A model in the configuration is relative to that file or to the service's home, or is the bundled one's name."""
    file = service.CONFIG.parent / re.sub("^~/", f"{service.STATE}/", model)
    return file if file.is_file() else Path(model)


def _select_main_model() -> None:
    """The service remembers an extra model that was chosen on its page, and would otherwise run that one."""
    models = service.ask("/api/settings").get("models")
    if models:
        service.ask("/api/settings", {"model": models[0]})


def _require_serving(model_hash: Optional[str], needs_tensorrt: bool) -> None:
    stats = service.ask("/api/stats")
    if model_hash and stats.get("model_hash") != model_hash:
        raise FruitjetError(f"The service runs {stats.get('model', 'no model')} instead. Try again.")
    if needs_tensorrt and stats.get("backend") != "tensorrt":
        raise FruitjetError(" ".join(["The model does not run on TensorRT.", *stats.get("fallbacks", ())]))


def _keep(model: str) -> None:
    """Writes the history first. If the power then fails, its last entry is the current model, which rollback skips."""
    config = service.CONFIG.read_bytes()
    replaced = model_in(config)
    if replaced:
        earlier = [each for each in _history() if each != replaced]
        write_text(_HISTORY, json.dumps([*earlier[-1:], replaced]))
    _write_config(with_model(config, model))


def model_in(config: bytes) -> Optional[str]:
    """The model that a configuration names."""
    entry = _parse(config)[1]
    return str(entry[1].value) if entry else None


def with_model(config: bytes, model: str) -> bytes:
    """The configuration with another model. Comments and layout are kept."""
    text, entry = _parse(config)
    quoted = yaml.safe_dump(model, default_style='"', allow_unicode=True, width=sys.maxsize).strip()
    if entry:
        key, value = entry
        end = len(text[: value.end_mark.index].rstrip())
        changed = f"{text[: key.end_mark.index]}: {quoted}{text[end:]}".encode()
    else:
        changed = f"{text.rstrip()}\nmodel: {quoted}\n".encode()
    if model_in(changed) != model:  # the service must never be left with a file that it cannot read
        raise FruitjetError(_UNUSABLE)
    return changed


def _parse(config: bytes) -> Tuple[str, Optional[Tuple[yaml.Node, yaml.Node]]]:
    """The text, and the YAML nodes of its `model` key and value."""
    try:
        text = config.decode("utf-16" if config[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8")
        document = yaml.compose(text, yaml.SafeLoader)
    except (UnicodeDecodeError, yaml.YAMLError):  # their messages would quote a line, which may hold a password
        document = None
    if not isinstance(document, yaml.MappingNode):
        raise FruitjetError(_UNUSABLE)
    return text, next((entry for entry in document.value if str(entry[0].value).lower().lstrip("-") == "model"), None)


def _write_config(content: bytes) -> None:
    """Keeps the file's owner and mode, because it can hold a camera's password."""
    like = service.CONFIG.stat()
    with replacing(service.CONFIG) as partial:
        partial.touch(mode=0o600)
        partial.write_bytes(content)
        os.chown(str(partial), like.st_uid, like.st_gid)
        partial.chmod(like.st_mode)
    subprocess.check_call(["sync", str(service.CONFIG.parent)])  # success is reported only once the rename is on disk


def _history() -> List[str]:
    return json.loads(_HISTORY.read_text(encoding="utf-8")) if _HISTORY.exists() else []


def _remove_unused_models() -> None:
    in_use = service.CONFIG.read_bytes().replace(b"\0", b"").decode(errors="replace") + " ".join(_history())
    for folder in _MODELS.glob("*"):
        if folder.name not in in_use:
            shutil.rmtree(str(folder))
