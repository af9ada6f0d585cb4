"""Puts stand-ins for TensorRT, PyCUDA and nvcc in front of this process and of every process that it starts.

    with stand_in(tmp_path, "8.2") as gpu:
        fruitjet("detect", model, photo)
        assert gpu.events("build")

They run the graph (rounded as FP16 would) and the kernel's own source for real, but only once the stream is
synchronised. Misuse is written to a journal, and fails the block at its end even if the product caught the error.
"""

import gc
import json
import os
import pkgutil
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from fruitjet.engines import tensorrt as package

HERE = Path(__file__).resolve().parent
GENERATIONS = ("8.2", "8.5", "10", "11")

_NANO = {"name": "NVIDIA Tegra X1", "capability": [5, 3], "memory": 1980 << 20, "fast": ["fp16"]}
_ORIN = {"name": "Orin", "capability": [8, 7], "memory": 7620 << 20, "fast": ["fp16", "int8"]}
_MACHINES = {
    "8.0": dict(_NANO, version="8.0.1.6"),
    "8.2": dict(_NANO, version="8.2.1.9"),
    "8.5": dict(_ORIN, version="8.5.2.2"),
    "10": dict(_ORIN, version="10.3.0"),
    "11": dict(_ORIN, version="11.4.0"),
}
_LIBRARIES = ("tensorrt", "pycuda", "simulated")
_NEED_NO_LIBRARY = ("cache", "fp16", "installation", "rewrites")
_THEIR_USERS = [module.name for module in pkgutil.iter_modules(package.__path__) if module.name not in _NEED_NO_LIBRARY]


class StandIn:
    def __init__(self, folder, generation):
        self.settings_path = folder / "settings.json"
        self.journal_path = folder / "journal.jsonl"
        self.journal_path.touch()
        self._settings = dict(_MACHINES[generation], journal=str(self.journal_path))
        self.set()

    def set(self, **settings):
        """Changes the machine or injects faults, at once and in every process: see modules/simulated.py."""
        self._settings.update(settings)
        partial = self.settings_path.with_suffix(".partial")
        partial.write_text(json.dumps(self._settings))
        partial.replace(self.settings_path)

    def events(self, *kinds):
        whole_lines = self.journal_path.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, whole_lines) if event["kind"] in kinds]

    def forget(self):
        assert not self.events("misuse")
        self.journal_path.write_text("")


@contextmanager
def stand_in(folder, generation="8.2", **settings):
    if not shutil.which("g++"):
        pytest.skip("needs g++, to run the CUDA kernel on the CPU")
    folder = folder / "stand-in"
    folder.mkdir()
    gpu = StandIn(folder, generation)
    gpu.set(**settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPU_STAND_IN", str(gpu.settings_path))
        patch.setenv("PYTHONPATH", str(HERE / "modules"), prepend=os.pathsep)
        patch.setenv("PATH", str(HERE / "bin"), prepend=os.pathsep)
        patch.syspath_prepend(str(HERE / "modules"))
        real = _unload()
        try:
            yield gpu
            gc.collect()  # a leaked GPU object reports itself as it dies
        finally:
            _unload()
            sys.modules.update(real)
    assert not gpu.events("misuse")


def wait_until(condition, patience_s=120):
    deadline = time.monotonic() + patience_s
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def _unload():
    """Modules keep the libraries that they first imported, so each machine needs them imported afresh."""
    for name in _THEIR_USERS:
        vars(package).pop(name, None)
    users = [f"{package.__name__}.{name}" for name in _THEIR_USERS]
    names = [name for name in sys.modules if name in users or name.partition(".")[0] in _LIBRARIES]
    return {name: sys.modules.pop(name) for name in names}
