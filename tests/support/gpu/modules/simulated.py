"""The machine behind the stand-ins: its settings, its journal, and CUDA's rules about threads and contexts.

Faults that `StandIn.set` takes:
    fail        a list of calls that fail as the real ones do, such as "mem_alloc", "deserialize" or "capture";
                "letterbox", "keep_candidates" and "replay" make that work do nothing
    build       by precision: "refused", "needs cudnn", "no memory", "hangs", "crashes", "killed", "killed writing",
                "crashes at exit"
    outputs     by precision: "zeroed", "nan", "shifted"
    gpu_ms      how long an inference takes, at least
"""

import json
import os
import threading
from pathlib import Path

_SETTINGS = Path(os.environ["GPU_STAND_IN"])
_threads = threading.local()


def setting(name, default=None):
    return json.loads(_SETTINGS.read_text()).get(name, default)


def fails(call):
    return call in setting("fail", ())


def record(kind, **facts):
    with Path(setting("journal")).open("a") as journal:
        journal.write(json.dumps(dict(facts, kind=kind, pid=os.getpid())) + "\n")


def require(condition, rule):
    if not condition:
        record("misuse", rule=rule)
        raise AssertionError(rule)


class _ContextStack(list):
    def __del__(self):
        require(not self, "a thread ended with its context pushed, which aborts the process")


def context_stack():
    if not hasattr(_threads, "stack"):
        _threads.stack = _ContextStack()
    return _threads.stack


class Owned:
    """A GPU object: made, used and freed by one thread, with a context current. That rules out concurrent use.

    Memory, streams and events may be used, but not freed, by other threads too.
    """

    _owner = None
    _is_shared = False

    def __init__(self):
        require(context_stack(), f"{type(self).__name__} made with no context")
        self._owner = threading.current_thread()

    def _touch(self, verb="used"):
        is_allowed = threading.current_thread() is self._owner or (self._is_shared and verb == "used")
        require(is_allowed, f"{type(self).__name__} {verb} by another thread")
        require(context_stack(), f"{type(self).__name__} {verb} with no context")

    def __del__(self):
        if self._owner is not None:
            self._touch("freed")
