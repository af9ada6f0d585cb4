"""Runs a function in a fresh process, whose memory is its own and whose crash can be explained."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, BinaryIO, Callable, Optional, Tuple, TypeVar

from fruitjet.core.errors import FruitjetError
from fruitjet.core.progress import Progress, no_progress

T = TypeVar("T")

_POLL_S = 0.1
_EXIT_S = 5
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
# multiprocessing would run the user's main script again. Ctrl-C is for the parent, which then ends the child: raised
# inside TensorRT 8.2's logger, it would abort the process.
_START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[2:];"
    f"from {__name__} import _work; _work(int(sys.argv[1]))"
)


class CrashError(FruitjetError):
    """The process died, hung, or raised something that nobody foresaw."""


class KilledError(CrashError):
    """The process got SIGKILL, which Linux sends when memory runs out."""


def run_in_child(
    job: Callable[[Progress], T],
    progress: Progress = no_progress,
    timeout_s: float = float("inf"),
    meanwhile: Optional[Callable[[], None]] = None,
    log: Optional[BinaryIO] = None,
) -> T:
    """`job` and its result must pickle. `meanwhile` is called in this process, ten times a second or more.

    Whatever the child prints goes to `log`, or else to standard error. The child ends when this process does.
    """
    ours, theirs = Pipe()
    with closing(theirs):
        command = [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path]
        child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log or 2, stderr=log, pass_fds=[theirs.fileno()]
        )
    try:
        ours.send(job)
        kind, content = _outcome(ours, progress, timeout_s, meanwhile)
    except (EOFError, BrokenPipeError, ConnectionResetError):
        raise _cause_of_death(child) from None
    finally:
        ours.close()
        child.kill()  # its own children end when their pipes close
        with suppress(subprocess.TimeoutExpired):  # a process that is stuck in a driver cannot be waited for
            child.communicate(timeout=_EXIT_S)
    if kind == "error":
        raise content
    return content


def _outcome(pipe: Connection, progress: Progress, timeout_s: float, meanwhile: Optional[Callable[[], None]]) -> Any:
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        if meanwhile:
            meanwhile()
        if pipe.poll(_POLL_S):
            kind, content = pipe.recv()
            if kind != "progress":
                return kind, content
            progress(*content)
    raise CrashError(f"Its process gave no answer within {timeout_s:g} s.")


def _cause_of_death(child: subprocess.Popen) -> CrashError:
    try:
        status = child.wait(_EXIT_S)
    except subprocess.TimeoutExpired:
        return CrashError("Its process stopped answering, and did not end.")
    if status in _KILLED:
        return KilledError("Its process was killed, most likely because memory ran out.")
    if status < 0:
        return CrashError(f"Its process died of {signal.Signals(-status).name}.")
    return CrashError(f"Its process ended with status {status}.")


def _work(descriptor: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, Linux ends this and nothing else
    logging.basicConfig(format="%(levelname)s: %(message)s")
    pipe = Connection(descriptor)
    outcome = _run(pipe)
    sys.stdout.flush()
    with suppress(BrokenPipeError):  # the parent is gone
        pipe.send(outcome)
    os._exit(0)  # CUDA and TensorRT can crash while they unload


def _run(pipe: Connection) -> Tuple[str, Any]:
    try:
        return "result", pipe.recv()(lambda *step: pipe.send(("progress", step)))
    except FruitjetError as error:
        return "error", error
    except Exception as error:
        logging.getLogger(__name__).debug("The job failed", exc_info=True)
        return "error", CrashError(f"It failed with {type(error).__name__}: {str(error).rstrip('.')}.")


def _end_with_parent() -> None:
    """The parent holds standard input open, so this returns however the parent ends."""
    os.read(0, 1)
    os._exit(1)
