import os
import signal
import time
from functools import partial

import pytest

from fruitjet.core.errors import SourceError
from fruitjet.core.processes import CrashError, run_in_child


def talk(progress):
    print("noise", flush=True)
    progress("half", 1, 2)
    return os.getpid()


def throw(error, progress):
    raise error


def die(number, progress):
    os.kill(os.getpid(), number)


def hang(progress):
    progress("pid", os.getpid(), 0)
    time.sleep(600)


def test_a_result_and_progress_come_back_and_printing_stays_off_standard_output(capfd):
    steps = []
    assert run_in_child(talk, lambda *step: steps.append(step)) != os.getpid()
    assert steps == [("half", 1, 2)]
    assert capfd.readouterr() == ("", "noise\n")


@pytest.mark.parametrize(
    ("job", "kind", "message"),
    [
        (partial(throw, SourceError("Gone.")), SourceError, "^Gone.$"),
        (partial(throw, OSError("no libcuda")), CrashError, "OSError: no libcuda"),
        (partial(die, signal.SIGILL), CrashError, "SIGILL"),
        (partial(die, signal.SIGKILL), CrashError, "memory ran out"),
    ],
)
def test_failures_are_explained(job, kind, message):
    with pytest.raises(kind, match=message):
        run_in_child(job)


def test_a_hang_is_given_up():
    with pytest.raises(CrashError, match=r"no answer within 0\.2 s"):
        run_in_child(hang, timeout_s=0.2)


def hang_up(progress):
    os.closerange(3, 1024)
    time.sleep(600)


def test_a_process_that_closes_its_pipe_but_does_not_end_is_explained(monkeypatch):
    monkeypatch.setattr("fruitjet.core.processes._EXIT_S", 0.1)
    with pytest.raises(CrashError, match="did not end"):
        run_in_child(hang_up)


def test_an_interrupt_ends_the_process():
    def interrupt(stage, pid, total):
        raise KeyboardInterrupt(pid)

    with pytest.raises(KeyboardInterrupt) as caught:
        run_in_child(hang, interrupt)
    with pytest.raises(ProcessLookupError):
        os.kill(caught.value.args[0], 0)
