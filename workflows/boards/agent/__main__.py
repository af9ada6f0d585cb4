"""`status` and `rows` run as the service's user. The other verbs run as root, inside guard.sh."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

from fruitjet.core.errors import FruitjetError
from fruitjet.workflows.boards.agent import service


class _Reporter:
    """Prints each new stage for the workstation. It is also where a job notices that it has been cancelled."""

    def __init__(self, can_cancel: bool) -> None:
        self._can_cancel = can_cancel
        self._stage = ""

    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None:
        if self._can_cancel and Path("cancel").exists():
            raise FruitjetError("The workstation has gone, so the job is cancelled.")
        if stage != self._stage:
            self._stage = stage
            print("==>", *stage.split(), flush=True)


def _run(verb: str) -> None:
    if verb == "status":
        from fruitjet.workflows.boards.agent.status import read_status

        print(json.dumps(read_status()))
    elif verb == "rows":
        os.execve(service.PROGRAM, ["fruitjet", "counts", "--json", "-"], {**os.environ, **service.ENVIRONMENT})
    elif verb == "try-version":
        service.try_version(Path(sys.executable).with_name("fruitjet"), _Reporter(can_cancel=False))
    else:
        _run_job(verb)


def _run_job(verb: str) -> None:
    from fruitjet.workflows.boards.agent import measuring, switching

    jobs = {
        "deploy": switching.deploy,
        "rollback": switching.roll_back,
        "bench": measuring.bench,
        "rates": measuring.frame_rates,
    }
    order = json.loads(Path("order.json").read_text(encoding="utf-8"))
    print("Result:", json.dumps(jobs[verb](order, _Reporter(can_cancel=True))))


if __name__ == "__main__":
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the fruitjet command does
    logging.basicConfig(format="%(levelname)s: %(message)s")
    try:
        _run(sys.argv[1])
    except (FruitjetError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Error: {error}")
