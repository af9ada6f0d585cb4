"""Runs commands on a board through the system's ssh, with the user's own keys and host-key check."""

import re
import shlex
import subprocess
import tempfile
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any, Callable, Dict, Iterator, Optional, Sequence, TypeVar, Union

from fruitjet.core.errors import FruitjetError

T = TypeVar("T")

# deploy/sudoers names the same words, and explains `env`.
AGENT = ("/usr/bin/env", "/opt/fruitjet/bin/python", "-I", "-m", "fruitjet.workflows.boards.agent")
OUTPUT_START = "fruitjet-output-follows"  # a login script may print before it

# Boards run side by side, so none may prompt or claim the user's port forwards. 30 s of silence ends a connection.
_OPTIONS = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "ConnectTimeout=10",
    "ServerAliveInterval=10",
    "ServerAliveCountMax=2",
)
_REQUIRE_AGENT = """
test -e /opt/fruitjet/bin/fruitjet || { echo fruitjet-is-missing >&2; exit 1; }
test -d /opt/fruitjet/lib/python3*/site-packages/fruitjet/workflows/boards || { echo fruitjet-is-old >&2; exit 1; }
"""
_SSH_FAILED = 255
# Patterns in what ssh, sudo or the script above printed, and the message for each.
_CAUSES = (
    ("Could not resolve hostname", "The host name is unknown. Check its spelling, or give the board's IP address."),
    ("(hostname|username) contains invalid characters", "ssh does not accept this name. Give USER@HOST."),
    (
        "IDENTIFICATION HAS CHANGED",
        "Its host key has changed. That is expected only if the board was flashed again. For details, run: ssh {name}",
    ),
    ("Host key verification failed", "Its host key is not known yet. To check and accept the key, run: ssh {name}"),
    (
        r"Permission denied \(|Too many authentication failures",
        "It refused your ssh key. Load the key with ssh-add, or install it: ssh-copy-id {name}",
    ),
    ("fruitjet-is-missing", "fruitjet is not installed. Run: fruitjet deploy --install {name}"),
    ("fruitjet-is-old", "Its fruitjet is too old for this command. Run: fruitjet deploy --install {name}"),
    ("incorrect password attempt|Sorry, try again", "sudo refused the password."),
    (
        "not in the sudoers file|not allowed to (execute|run sudo)|may not run sudo|sudo: .*not found",
        "This account cannot use sudo on the board. Log in as a member of the board's sudo group.",
    ),
)


class BoardError(FruitjetError):
    """A board cannot be reached, or could not do what was asked. The message does not name the board."""


class UnreachableError(BoardError):
    """ssh could not log in, or lost the connection."""


class PasswordNeededError(BoardError):
    """The command can be run again once `Board.password` is set."""


@dataclass(eq=False)
class Board:
    name: str  # an ssh destination
    password: Optional[str] = field(default=None, repr=False)  # only where sudo has asked for one

    def run(self, command: Sequence[str], user: Optional[str] = None, seconds: float = 60) -> str:
        """What the command prints. With `user`, it runs under sudo."""
        with self.session(command, user) as process:
            try:
                printed = process.communicate(timeout=seconds)[0]
            except subprocess.TimeoutExpired:
                raise UnreachableError(f"It gave no answer within {seconds:g} s.") from None
        return printed.decode(errors="replace").partition(OUTPUT_START)[2].strip()

    @contextmanager
    def session(self, command: Sequence[str], user: Optional[str] = None) -> Iterator[Any]:
        """Yields the ssh process, whose pipes lead to the command. Raises afterwards if the command failed."""
        ssh = ["ssh", "-T", *(f"-o{option}" for option in _OPTIONS), "--", self.name, self._script(command, user)]
        with tempfile.TemporaryFile() as errors:
            pipe = subprocess.PIPE
            with subprocess.Popen(ssh, stdin=pipe, stdout=pipe, stderr=errors, bufsize=0) as process:
                try:
                    if user and self.password is not None and process.stdin:
                        with suppress(BrokenPipeError):  # ssh has failed already, and its status will say so
                            process.stdin.write(f"{self.password}\n".encode(errors="surrogateescape"))
                    yield process
                except BaseException:
                    process.kill()
                    raise
            if process.returncode:
                raise self._failure(process.returncode, errors)

    def _script(self, command: Sequence[str], user: Optional[str]) -> str:
        """The password travels on standard input, so it is in no command line or log."""
        asking = ("-n",) if self.password is None else ("-S", "-p", "")
        words = ("sudo", "-k", *asking, "-u", user, *command) if user else command
        check = _REQUIRE_AGENT if tuple(command[: len(AGENT)]) == AGENT else ""
        line = " ".join(map(shlex.quote, words))
        script = f"export LC_ALL=C.UTF-8 LANGUAGE=; cd /; {check}echo {OUTPUT_START}; exec {line}"
        return f"sh -c {shlex.quote(script)}"  # the login shell may be of another family

    def _failure(self, status: int, errors: IO[bytes]) -> BoardError:
        errors.seek(0)
        printed = errors.read().decode(errors="replace").strip()
        if "sudo: a password is required" in printed:
            return PasswordNeededError("sudo needs a password.")
        kind = UnreachableError if status == _SSH_FAILED or status < 0 else BoardError
        for pattern, cause in _CAUSES:
            if re.search(pattern, printed):
                return kind(cause.format(name=shlex.quote(self.name)))
        last_line = printed.splitlines()[-1].rstrip(".") if printed else f"status {status}"
        return kind(f"The connection failed ({last_line})." if kind is UnreachableError else f"{last_line}.")


def on_each(boards: Sequence[Board], work: Callable[[Board], T]) -> Dict[Board, Union[T, FruitjetError]]:
    """Works on all boards at once, and gives each one's result or error. Ctrl-C does not wait for the threads."""
    futures: Dict[Board, Future[Union[T, FruitjetError]]] = {board: Future() for board in boards}

    def attempt(board: Board) -> None:
        try:
            futures[board].set_result(work(board))
        except FruitjetError as error:
            futures[board].set_result(error)
        except Exception as error:
            futures[board].set_exception(error)

    for board in boards:
        threading.Thread(target=attempt, args=(board,), daemon=True).start()
    return {board: future.result() for board, future in futures.items()}
