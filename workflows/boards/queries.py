"""Questions for a board, none of which changes anything on it."""

import json
from typing import Any, Dict, List, NamedTuple

from fruitjet.workflows.boards.ssh import AGENT, Board, BoardError

_SURVEY = "uname -m; df -Pk /opt /var/lib | awk 'NR > 1 {print $4}'; cat /etc/nv_tegra_release 2>/dev/null || true"
_ROOM_MB = 200  # for an engine, its log and the field log


class Survey(NamedTuple):
    """What can be learnt of a board that has no fruitjet yet."""

    cpu: str
    jetpack: str  # a key of export.targets.TARGETS
    free_mb: float

    def require_space(self, megabytes: float) -> None:
        needed = megabytes + _ROOM_MB
        if self.free_mb < needed:
            raise BoardError(
                f"It has {self.free_mb:.0f} MB of free disk, and this needs {needed:.0f} MB. "
                "Delete old recordings, or run there: sudo apt clean"
            )


def survey(board: Board) -> Survey:
    from fruitjet.runtime.telemetry.machine import jetpack_of, l4t_of

    cpu, in_opt, in_var, *release = board.run(["sh", "-c", _SURVEY]).splitlines()
    l4t = l4t_of("\n".join(release))
    if l4t is None:
        raise BoardError("It is not a Jetson: /etc/nv_tegra_release is missing.")
    jetpack = jetpack_of(l4t)
    if jetpack is None:
        raise BoardError(f"L4T {l4t} is not supported. Flash JetPack 4.6.1 or a later 4.6, 5, 6 or 7.")
    return Survey(cpu, jetpack[: len("4.6")], min(int(in_opt), int(in_var)) / 1024)


def require_root(board: Board) -> None:
    """Checks the password before any upload. After a wrong one, sudo would read the upload as further attempts."""
    board.run(["true"], "root")


def read_status(board: Board, seconds: float = 60) -> Dict[str, Any]:
    return json.loads(board.run([*AGENT, "status"], "fruitjet", seconds))


def read_rows(board: Board) -> List[Dict[str, Any]]:
    """The rows of the board's field log, whether or not its service runs."""
    return json.loads(board.run([*AGENT, "rows"], "fruitjet"))
