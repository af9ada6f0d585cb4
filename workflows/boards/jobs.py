"""Sends a job and its files to a board, and follows it. The job runs as root, and outlives the connection."""

import io
import json
import tarfile
import tempfile
import threading
from collections import deque
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Deque, Iterator, Mapping, Sequence, Union

from fruitjet.core.progress import Progress
from fruitjet.workflows.boards.ssh import OUTPUT_START, Board, BoardError, UnreachableError

AFTER_DISCONNECTING = (
    "An installation continues on the board. Any other unfinished work is cancelled, and the board serves its "
    "previous model. To check, run: fruitjet status BOARD"
)

# job.sh is last in the archive, so nothing starts from an upload that was cut short.
_RECEIVE = """
set -e; umask 022; mkdir -p /var/lib/fruitjet-deploy/jobs
cd "$(mktemp -d /var/lib/fruitjet-deploy/jobs/XXXXXXXX)"; trap 'rm -rf "$PWD"' EXIT; chmod 711 .
head -c "$1" | tar -x --no-same-owner --warning=no-timestamp; shift; bash job.sh "$@"
"""
_SCRIPTS = ("guard.sh", "job.sh")
_STAGE, _RESULT, _ERROR = "==> ", "Result: ", "Error: "  # how the job's lines start
_HEARTBEAT_S = 2
_BLOCK = 2**16
_LINES_KEPT = 15


def run_job(board: Board, command: Sequence[str], files: Mapping[str, Path], order: Any, progress: Progress) -> Any:
    """Runs `command` in a folder that holds `files`, and `order` as order.json. Gives the job's result, if any."""
    log = _Log(progress)
    with _archive(files, order) as archive:
        size = archive.tell()
        try:
            with board.session(["bash", "-c", _RECEIVE, "fruitjet-job", str(size), *command], "root") as process:
                _upload(archive, size, process.stdin, progress)
                with _heartbeat(process.stdin):
                    for line in process.stdout:
                        log.add(line.decode(errors="replace"))
        except UnreachableError as error:
            raise UnreachableError(f"{error} {AFTER_DISCONNECTING}") from error
        except BoardError as error:
            raise BoardError(log.failure() or str(error)) from error
    return log.result


class _Log:
    """Sorts a job's lines into its stages, its result, and what it printed before it failed."""

    def __init__(self, progress: Progress) -> None:
        self.result = None
        self._progress = progress
        self._lines: Deque[str] = deque(maxlen=_LINES_KEPT)

    def add(self, line: str) -> None:
        if line.startswith(_RESULT) and line.endswith("\n"):
            self.result = json.loads(line[len(_RESULT) :])
        elif line.startswith(_STAGE):
            self._progress(line[len(_STAGE) :].strip(), 0, 0)
            if not any(kept.startswith(_ERROR) for kept in self._lines):
                self._lines.clear()
        else:
            self._lines.append(line)

    def failure(self) -> str:
        return "".join(self._lines).rpartition(OUTPUT_START)[2].replace(_ERROR, "").strip()


@contextmanager
def _archive(files: Mapping[str, Path], order: Any) -> Iterator[IO[bytes]]:
    """A tar file of everything that the job needs. File names travel inside it, so no shell ever sees them."""
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive:
            _add(archive, "order.json", json.dumps(order).encode(), 0o600)  # it can hold a camera's password
            for name, path in (*files.items(), *((name, Path(__file__).with_name(name)) for name in _SCRIPTS)):
                _add(archive, name, path, 0o644)
        yield file


def _add(archive: tarfile.TarFile, name: str, content: Union[bytes, Path], mode: int) -> None:
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        entry = tarfile.TarInfo(name)
        entry.size, entry.mode = file.seek(0, io.SEEK_END), mode
        file.seek(0)
        archive.addfile(entry, file)


def _upload(archive: IO[bytes], size: int, pipe: IO[bytes], progress: Progress) -> None:
    archive.seek(0)
    with suppress(BrokenPipeError):  # ssh's status will say why
        for block in iter(lambda: archive.read(_BLOCK), b""):
            while block:
                block = block[pipe.write(block) :]
            progress("Copying", archive.tell(), size)


@contextmanager
def _heartbeat(pipe: IO[bytes]) -> Iterator[None]:
    """Sends a line every few seconds. When the lines stop, job.sh cancels the job."""
    over = threading.Event()

    def beat() -> None:
        with suppress(OSError, ValueError):  # the pipe is broken or closed
            while not over.wait(_HEARTBEAT_S):
                pipe.write(b"\n")

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        over.set()
