"""Asks, stops and starts the installed service. It imports little, because a Nano may be busy or short of memory."""

import http.client
import json
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Optional

from fruitjet.core.errors import FruitjetError
from fruitjet.core.progress import Progress

USER = "fruitjet"
UNIT = "fruitjet.service"
PROGRAM = Path("/opt/fruitjet/bin/fruitjet")
CONFIG = Path("/etc/fruitjet/serve.yaml")
STATE = Path("/var/lib/fruitjet")
ENVIRONMENT = {"HOME": str(STATE), "XDG_STATE_HOME": "/var/lib", "XDG_CACHE_HOME": "/var/cache/fruitjet"}

_TRIAL = Path("/run/systemd/system/fruitjet.service.d/trial.conf")
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_ANSWER_S = 2
_POLL_S = 0.25
_LOAD_S = 2 * 3600  # far longer than any build should take
_READY_S = 60
_LOG_LINES = 8


def ask(route: str, change: Optional[Dict[str, Any]] = None) -> Dict[str, Any]:
    """The service's JSON, whatever the status, or an empty dict if it does not answer. `change` is sent by PATCH."""
    method, body, seconds = ("PATCH", json.dumps(change), _READY_S) if change else ("GET", None, _ANSWER_S)
    with suppress(OSError, ValueError, http.client.HTTPException):
        host, port = (STATE / "address").read_text(encoding="utf-8").split()
        with closing(http.client.HTTPConnection(_LOOPBACK.get(host, host), int(port), timeout=seconds)) as link:
            link.request(method, route, body, {"Content-Type": "application/json", **_authorization()})
            return json.loads(link.getresponse().read().decode())
    return {}


def _authorization() -> Dict[str, str]:
    token = STATE / "token"  # a service on loopback has none
    return {"Authorization": f"Bearer {token.read_text(encoding='utf-8-sig').strip()}"} if token.exists() else {}


def problem() -> Optional[str]:
    """Why the service is not ready."""
    answer = ask("/ready")
    return None if "status" in answer else answer.get("detail", "The service does not answer.")


def systemctl(*arguments: str) -> str:
    return subprocess.check_output(["systemctl", *arguments], encoding="utf-8").strip()


def stop(progress: Progress) -> None:
    progress("Stopping the service", 0, 0)
    systemctl("stop", UNIT)


@contextmanager
def trial(program: Path, model: Optional[Path], progress: Progress) -> Iterator[None]:
    """Restarts the service with another program or model, and enters once the model is loaded.

    The change is a drop-in under /run, so a power cut undoes it. If anything raises, guard.sh undoes it. Otherwise the
    service keeps running, and the caller must make the change permanent.
    """
    stop(progress)
    progress("Starting the service", 0, 0)
    _TRIAL.parent.mkdir(parents=True, exist_ok=True)
    _TRIAL.write_text(drop_in(program, model), encoding="utf-8")
    systemctl("daemon-reload")
    _start(progress)
    yield
    _TRIAL.unlink()
    systemctl("daemon-reload")


def drop_in(program: Path, model: Optional[Path]) -> str:
    """The trial uses the real configuration file, because the page's settings are saved under that file's path."""
    # systemd reads JSON's quotes and backslash escapes, and would expand a single % or $.
    quoted = json.dumps(str(model), ensure_ascii=False).replace("%", "%%").replace("$", "$$") if model else ""
    return f"[Service]\nExecStart=\nExecStart={program} serve --config {CONFIG} {quoted}\n"


def _start(progress: Progress) -> None:
    """The service builds and checks its own engine, because only it knows the shape that suits its cameras."""
    began = time.time()
    with subprocess.Popen(["systemctl", "start", UNIT], stderr=subprocess.DEVNULL) as starting:
        try:
            _follow_loading(starting.poll, progress)
        finally:
            starting.kill()  # otherwise its request could arrive after guard.sh has stopped the service
    if starting.returncode:
        raise FruitjetError(f"The service did not start. Its log ends:\n{_log_since(began)}")


def _follow_loading(start_status: Callable[[], Optional[int]], progress: Progress) -> None:
    deadline, stage = time.monotonic() + _LOAD_S, "Starting the service"
    while start_status() is None:
        stats = ask("/api/stats")
        if stats.get("model_error"):  # the service itself would try again for ever
            raise FruitjetError(stats["model_error"])
        if time.monotonic() > deadline:
            raise FruitjetError(f"The model did not load within {_LOAD_S // 3600} hours. {stage}")
        if stats.get("problem") and not stats.get("model_hash"):
            stage = stats["problem"].replace("The model is not ready. ", "")  # the rest says how far it has come
        progress(stage, 0, 0)
        time.sleep(_POLL_S)


def _log_since(moment: float) -> str:
    journal = ["journalctl", "--unit", UNIT, "--since", f"@{int(moment)}", "--output", "cat"]
    return "\n".join(subprocess.check_output(journal, errors="replace").splitlines()[-_LOG_LINES:])


def wait_until_ready(seconds: float, progress: Progress) -> None:
    deadline = time.monotonic() + seconds
    while True:
        reason = problem()
        progress("Waiting for the first results", 0, 0)
        if reason is None:
            return
        if time.monotonic() > deadline:
            raise FruitjetError(f"The model loaded, but the service was not ready within {seconds:g} s. {reason}")
        time.sleep(_POLL_S)


def try_version(program: Path, progress: Progress) -> None:
    """A new version must load the model, and must give results if the old one did."""
    was_ready = problem() is None
    with trial(program, None, progress):
        if was_ready:
            wait_until_ready(_READY_S, progress)
    stats = ask("/api/stats")
    print(f"Running {stats.get('model')} on {stats.get('backend')}.", *filter(None, [problem()]))
