"""The product can call only what the stand-ins have, so these hold the stand-ins against the real thing."""

import ast
import enum
import importlib
import inspect
import re
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.support.gpu import stand_in

# Prints each given member's docstring, or its value for an enum's, after trying our logger on the real bindings.
REAL_MEMBERS = """
import functools, sys, tensorrt_bindings as trt
sys.modules["tensorrt"] = trt
from fruitjet.engines.tensorrt.library import LOGGER, EngineError, start
trt.init_libnvinfer_plugins(LOGGER, "")
trt.ILogger.log(LOGGER, trt.ILogger.ERROR, "no driver")
try:
    start(trt.Builder)
except EngineError as error:
    print(repr(str(error)))
for name in sys.argv[1:]:
    member = functools.reduce(getattr, name.split("."), trt)
    print(repr(int(member) if hasattr(member, "__members__") and not callable(member) else member.__doc__))
"""

# As in NVIDIA's 8.2.1 bindings, of which there is no wheel: they have the 8.6 bindings' members except for these.
AFTER_8_2 = {"MemoryPoolType", "get_tensor_name", "get_tensor_shape", "num_io_tensors", "set_memory_pool_limit"}
AFTER_8_2 |= {"execute_async_v3", "set_tensor_address"}


def public_members():
    trt = importlib.import_module("tensorrt")
    members = {"ITensor.name": None, "ITensor.dtype": None}
    for name, value in vars(trt).items():
        if not name.startswith("_") and not inspect.ismodule(value):
            members[name] = value
            inner = getattr(value, "__members__", vars(value)) if inspect.isclass(value) else {}
            members.update((f"{name}.{key}", member) for key, member in inner.items() if not key.startswith("_"))
    return members


@pytest.mark.parametrize(("generation", "bindings"), [("8.2", "8.6"), ("8.5", "8.6"), ("10", "10.3"), ("11", "11.4")])
def test_every_member_is_in_nvidias_bindings(tmp_path, nvidia, generation, bindings):
    folder = nvidia(f"tensorrt-{bindings}-{sys.implementation.cache_tag}")
    with stand_in(tmp_path, generation):
        members = public_members()
        printed = subprocess.check_output([sys.executable, "-c", REAL_MEMBERS, *members], cwd=folder, encoding="utf-8")
    failure, *facts = map(ast.literal_eval, printed.splitlines())
    assert failure == "TensorRT could not start (no driver)."
    assert len(facts) == len(members) > 50
    for (name, member), fact in zip(members.items(), facts):
        if isinstance(member, enum.Enum):
            assert member.value == fact, name
        elif inspect.isfunction(member):
            signature = re.search(rf"{member.__name__}\((\w+: .*)\) ->", fact).group(1)
            real = re.findall(r"(?:^|, )(\w+): ([^,]*)", signature)
            ours = list(inspect.signature(member).parameters)
            assert ours == [parameter for parameter, _ in real[: len(ours)]], name
            assert all(" = " in rest for _, rest in real[len(ours) :]), name


def test_the_nanos_stand_in_has_nothing_newer_than_8_2(nano):
    names = {part for name in public_members() for part in name.split(".")}
    assert not names & AFTER_8_2
    assert {"max_workspace_size", "num_bindings", "execute_async_v2"} <= names


@pytest.fixture
def cuda(nano):
    driver = importlib.import_module("pycuda.driver")
    driver.init()
    driver.Device(0).retain_primary_context().push()
    yield driver
    driver.Context.pop()


def test_work_is_done_only_when_it_is_waited_for(cuda):
    def round_trip():
        stream, memory = cuda.Stream(), cuda.mem_alloc(4)
        sent, received = cuda.pagelocked_empty(1, np.float32), cuda.pagelocked_empty(1, np.float32)
        sent[0] = 1
        cuda.memcpy_htod_async(memory, sent, stream)
        cuda.memcpy_dtoh_async(received, memory, stream)
        sent[0], early = 2, float(received[0])
        stream.synchronize()
        return early, float(received[0])

    np.testing.assert_equal(round_trip(), (np.nan, 2))


@pytest.mark.filterwarnings("ignore")
def test_misuse_is_recorded(cuda, nano):
    import simulated

    def misuse():
        stream, memory = cuda.Stream(), cuda.mem_alloc(8)
        for call in (
            lambda: cuda.memcpy_htod(memory, np.zeros(9, np.uint8)),
            lambda: cuda.memcpy_htod_async(memory, np.zeros(8, np.uint8), stream),
            lambda: cuda.memcpy_dtoh_async(cuda.pagelocked_empty(4, np.float16), memory, stream),
            lambda: cuda.pagelocked_empty(2, np.float32) + 1,
        ):
            with pytest.raises(AssertionError):
                call()
        for call in (simulated.Owned()._touch, cuda.Stream, cuda.Context().push):
            thread = threading.Thread(target=call)
            thread.start()
            thread.join()

    misuse()
    rules = [event["rule"] for event in nano.events("misuse")]
    expected = ("past the end", "pageable", "size or type", "arithmetic", "another thread", "no context", "pushed")
    assert [part in rule for part, rule in zip(expected, rules)] == [True] * len(expected)
    nano.journal_path.write_text("")
