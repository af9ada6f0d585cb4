"""Whether this machine can do the jobs that need PyTorch, which a board's install leaves out."""

import importlib.util
import sys

from fruitjet.core.errors import ModelError

_EXPORT = ("torch", "onnxslim", "safetensors")
_PACKAGES = {"export": _EXPORT, "train": (*_EXPORT, "accelerate", "matplotlib", "timm")}


def require_extra(extra: str, job: str, then: str) -> None:
    """`job` starts the message, and `then` is what to do once the extra is installed."""
    if sys.version_info < (3, 10) or not all(map(importlib.util.find_spec, _PACKAGES[extra])):
        raise ModelError(
            f"{job} needs PyTorch, fruitjet's {extra} extra and Python 3.10 or later. "
            f"On a workstation, install the extra (pip install '.[{extra}]'), then {then}"
        )
