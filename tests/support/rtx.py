"""Builds with NVIDIA's real TensorRT-RTX, in a child process, since a library keeps its first logger for good."""

from types import SimpleNamespace

import onnx

from fruitjet.core.errors import EngineError
from fruitjet.engines.tensorrt.cache import Entry, Key


def build_plans(graphs, progress):
    """From a serialized static graph for each precision to the size of its plan."""
    from fruitjet.engines.tensorrt.builder import build_plan
    from fruitjet.engines.tensorrt.library import LIBRARY

    assert LIBRARY.startswith("TensorRT-RTX")
    gpu = SimpleNamespace(name="any GPU", memory=8 << 30)
    sizes = {}
    for precision, graph in graphs.items():
        entry = Entry(Key("", None, precision, LIBRARY, gpu.name))
        try:
            sizes[precision] = len(build_plan(onnx.load_from_string(graph), entry, gpu))
        except EngineError as error:  # the parent would import the library, to unpickle the builder's own class
            raise EngineError(str(error)) from None
    return sizes
