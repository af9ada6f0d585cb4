"""The board's position, from gpsd."""

import json
import logging
import math
import re
import socket
import threading
import time
from datetime import datetime, timezone
from typing import Any, Dict, NamedTuple, Optional, Tuple
from urllib.parse import urlsplit

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.fieldlog.records import NO_POSITION, Position, timestamp

_PORT = 2947
_WATCH = b'?WATCH={"enable":true,"json":true,"nmea":true}\n'
_VALIDITY = re.compile(rb"\$..(?:RMC,[^,]*|GGA(?:,[^,]*){5}),(.)")  # the NMEA field that is V or 0 without a fix
_STALE_S = 3.0  # a receiver reports at least once a second
_RETRY_S = 2.0
_SILENT_S = 10.0
_MAX_LINE = 2**16

log = logging.getLogger(__name__)


class _Fix(NamedTuple):
    latitude: float
    longitude: float
    unix_time: Optional[float]  # by the satellites
    received: float  # by time.monotonic()


class Gps:
    """Follows gpsd on its own thread, and connects again whenever it is lost."""

    def __init__(self, address: str) -> None:
        """`address` is `gpsd` for this machine's, or else gpsd://HOST:PORT."""
        self._address = _parse(address)
        self._fix: Optional[_Fix] = None
        self._reported: Optional[_Fix] = None  # gpsd's last report, whether or not it was believed
        self._receiver_has_fix = True
        self._failure: Optional[str] = None
        self._stop = threading.Event()

    def __enter__(self) -> "Gps":
        threading.Thread(target=self._run, name="fruitjet-gps", daemon=True).start()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stop.set()

    def position(self) -> Position:
        fix, now = self._fix, time.monotonic()
        if fix is None or now - fix.received > _STALE_S:
            return NO_POSITION
        gps_time = None if fix.unix_time is None else timestamp(fix.unix_time + now - fix.received)
        return Position(fix.latitude, fix.longitude, gps_time)

    def status(self) -> Dict[str, Any]:
        latitude, longitude, _ = self.position()
        has_fix = latitude is not None
        problem = None if has_fix else f"{self._failure or 'GPS has no fix.'} Fruit are logged without a position."
        return {"fix": has_fix, "latitude": latitude, "longitude": longitude, "problem": problem}

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self._follow()
            except OSError as error:
                failure = "Cannot reach gpsd at {}:{}: {}.".format(*self._address, error.strerror or error)
                if failure != self._failure:
                    log.warning("%s", failure)
                self._failure = failure
            self._stop.wait(_RETRY_S)

    def _follow(self) -> None:
        with socket.create_connection(self._address, _SILENT_S) as connection, connection.makefile("rb") as lines:
            self._failure = None
            connection.sendall(_WATCH)
            try:
                for line in iter(lambda: lines.readline(_MAX_LINE), b""):
                    if self._stop.is_set():
                        return
                    self._read(line)
            except socket.timeout:  # gpsd says nothing while it has no receiver
                return

    def _read(self, line: bytes) -> None:
        """Some receivers repeat their last position when they lose the fix, and gpsd then goes on reporting one."""
        validity = _VALIDITY.match(line)
        if validity:
            self._receiver_has_fix = validity.group(1) not in b"V0"
        elif b'"TPV"' in line:
            last, fix = self._reported, _fix_in(line)
            has_moved = fix and last and (fix.latitude, fix.longitude) != (last.latitude, last.longitude)
            clock_stopped = fix and last and fix.unix_time and fix.unix_time == last.unix_time
            if fix is None or has_moved or (self._receiver_has_fix and not clock_stopped):
                self._fix = fix  # otherwise the last good fix grows stale
            self._reported = fix


def _parse(address: str) -> Tuple[str, int]:
    try:
        parts = urlsplit("gpsd://" if address.strip().lower() == "gpsd" else address.strip())
        host = parts.hostname or "127.0.0.1"
        if parts.scheme == "gpsd" and not parts.path.strip("/") and host.encode("idna"):
            return host, parts.port or _PORT
    except ValueError:
        pass
    raise FruitjetError("--gps must be gpsd, for the one on this machine, or gpsd://HOST:PORT.")


def _fix_in(line: bytes) -> Optional[_Fix]:
    """A report's mode is 2 or 3 with a fix."""
    try:
        report = json.loads(line)
        if report["mode"] < 2 or not math.isfinite(report["lat"] + report["lon"]):
            return None
        return _Fix(report["lat"], report["lon"], _unix_time(report.get("time")), time.monotonic())
    except (KeyError, TypeError, ValueError):
        return None


def _unix_time(text: Optional[str]) -> Optional[float]:
    if text is None:
        return None
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S.%fZ").replace(tzinfo=timezone.utc).timestamp()
