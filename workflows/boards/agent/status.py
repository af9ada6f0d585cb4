"""One board's line in `fruitjet status`."""

import fcntl
import shutil
import subprocess
from pathlib import Path
from typing import Any, Dict

from fruitjet.workflows.boards.agent import service

_LOCK = Path("/run/fruitjet-deploy.lock")
_STOPPED = "The service is stopped. To start it, run on the board: sudo systemctl start fruitjet"
_SILENT = "The service is starting, or is stuck. For its log, run on the board: journalctl -u fruitjet"
_BUSY = "A deployment or measurement is in progress."


def read_status() -> Dict[str, Any]:
    stats = service.ask("/api/stats")
    status = _serving(stats) if "fps" in stats else _not_serving()
    busy = _is_busy()
    if busy:
        status["problem"] = _BUSY
    free_mb = shutil.disk_usage(str(service.STATE)).free / 2**20
    return {"model_hash": None, **status, "ready": status["problem"] is None, "busy": busy, "disk_free_mb": free_mb}


def _serving(stats: Dict[str, Any]) -> Dict[str, Any]:
    sources = [stats, *(service.ask(f"/api/stats?source={index}") for index in range(1, len(stats["sources"])))]
    heat = [stats[part]["temperature_c"] for part in ("gpu", "cpu")]
    warnings = [warning for each in sources for key in ("warnings", "advice") for warning in each.get(key, ())]
    return {
        **{key: stats[key] for key in ("board", "version", "model", "model_hash", "backend", "precision")},
        "fps": sum(each.get("fps", 0) for each in sources),
        "gpu_load_percent": stats["gpu"]["load_percent"],
        "temperature_c": max((celsius for celsius in heat if celsius is not None), default=None),
        "count": service.ask("/api/counts").get("total"),
        "problem": service.problem(),
        "warnings": sorted(set(warnings), key=warnings.index),
    }


def _not_serving() -> Dict[str, Any]:
    version = subprocess.check_output([str(service.PROGRAM), "--version"], encoding="utf-8").split()[-1]
    state = service.systemctl("show", "--property", "ActiveState", "--value", service.UNIT)
    return {"version": version, "problem": _SILENT if state.startswith("activ") else _STOPPED}


def _is_busy() -> bool:
    """A job, or an installer that was started by hand, holds the lock for as long as it runs."""
    try:
        with _LOCK.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
