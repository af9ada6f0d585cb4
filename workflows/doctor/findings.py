"""The result of one check."""

from typing import Callable, NamedTuple

from fruitjet.core.errors import FruitjetError
from fruitjet.core.processes import CrashError, run_in_child
from fruitjet.core.progress import Progress

Job = Callable[[Progress], str]

OK, WARN, FAIL, SKIP = "ok", "warn", "fail", "skip"
REINSTALL_FRUITJET = "Install fruitjet again; on a Jetson, where only the pinned versions work: sudo deploy/install.sh"

_TIMEOUT_S = 600  # a Nano takes its time over even a small engine


class Finding(NamedTuple):
    check: str
    status: str  # WARN where fruitjet runs, but less well than it could; SKIP where the check does not apply
    detail: str  # for WARN and FAIL, the cause and the remedy


def try_apart(check: str, job: Job, remedy: str) -> Finding:
    """A broken library can take its process down with it. `remedy` is for that case: our own errors give theirs."""
    try:
        return Finding(check, OK, run_in_child(job, timeout_s=_TIMEOUT_S))
    except CrashError as error:
        return Finding(check, FAIL, f"{error} {remedy}")
    except FruitjetError as error:
        return Finding(check, FAIL, str(error))
