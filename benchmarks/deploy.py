"""What deploying costs beyond the engine build and the network: python -m benchmarks.deploy

The board is the tests' scratch Nano, on Python 3.6 behind OpenSSH on loopback, whose stand-in builds an engine at once.
It needs root, and the packages from `.ci/board 3.6`.
"""

import socket
import subprocess
import tempfile
import time
from pathlib import Path

from fruitjet.runtime.bundled import STRAWBERRY
from tests.deploy.scratch import Workstation
from tests.support.commands import FRUITJET


def time_command(workstation: Workstation, title: str, *arguments: object) -> None:
    """Detection pauses, at most, from the stage that stops the service to the end of the board's job."""
    started, stages = time.perf_counter(), {}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        [*FRUITJET, *map(str, arguments)], env=workstation.environment, text=True, **pipes
    ) as process:
        for line in process.stdout:
            stages[line.strip()] = time.perf_counter()
    if process.returncode and "dead" not in arguments:
        raise SystemExit("\n".join(stages))
    stopped = stages.get("nano: Stopping the service")
    pause = f", of which detection pauses for at most {stages['nano: Finished'] - stopped:.1f} s" if stopped else ""
    print(f"{title}: {time.perf_counter() - started:.1f} s{pause}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Workstation(Path(folder)) as workstation:
        workstation.add_board("nano").configure()
        silent = workstation.enter_context(socket.create_server(("127.0.0.1", 0)))
        workstation.add_host("dead", silent.getsockname()[1])
        time_command(workstation, "First install, with no PyCUDA to compile", "deploy", "--install", "nano")
        time_command(workstation, "Upgrade", "deploy", "--install", "nano")
        time_command(workstation, "Status", "status", "nano")
        time_command(workstation, "Status, with a dead board", "status", "nano", "dead")
        time_command(workstation, "Deploy the bundled model", "deploy", STRAWBERRY, "nano")
        time_command(workstation, "Deploy it again", "deploy", STRAWBERRY, "nano")
        time_command(workstation, "Roll back", "deploy", "--rollback", "nano")


if __name__ == "__main__":
    main()
