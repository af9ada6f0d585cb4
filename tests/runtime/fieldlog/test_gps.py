"""Against the real gpsd, which reads NMEA sentences from a loopback port."""

import socket
import subprocess
from contextlib import ExitStack, closing
from functools import reduce
from itertools import count
from operator import xor

import pytest

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.fieldlog import gps as module
from fruitjet.runtime.fieldlog.gps import Gps
from tests.runtime.fieldlog.scenes import fruit, open_log, show
from tests.support.cameras import wait_for


def sentences(second, has_fix, holds_place=False):
    clock = f"12{second // 60 % 60:02}{second % 60:02}.00"
    place = "3351.000,S,07030.000,W" if has_fix or holds_place else ",,,"
    bodies = (
        f"GPGGA,{clock},{place},{int(has_fix)},08,0.9,545.4,M,46.9,M,,",
        f"GPGSA,A,{3 if has_fix else 1},04,05,,09,12,,,24,,,,,2.5,1.3,2.1",
        f"GPRMC,{clock},{'A' if has_fix else 'V'},{place},1.0,84.4,150625,,",
    )
    return "".join(f"${body}*{reduce(xor, body.encode()):02X}\r\n" for body in bodies).encode()


def test_fruit_get_the_position_and_time_of_the_fix_and_none_without_one(tmp_path, program, monkeypatch):
    monkeypatch.setattr(module, "_RETRY_S", 0.05)
    seconds = count()

    def report(has_fix, holds_place=False):
        receiver.sendall(sentences(next(seconds), has_fix, holds_place))
        return gps.status()["fix"] == has_fix

    with ExitStack() as stack:
        device, reserved = (stack.enter_context(closing(socket.socket())) for _ in range(2))
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        for bound in (device, reserved):
            bound.bind(("127.0.0.1", 0))
        device.listen(1)
        device.settimeout(60)
        device_port, port = device.getsockname()[1], reserved.getsockname()[1]
        gps = stack.enter_context(Gps(f"gpsd://127.0.0.1:{port}"))
        wait_for(lambda: "Cannot reach gpsd" in gps.status()["problem"])
        gpsd = subprocess.Popen([program("gpsd"), "-N", "-b", "-S", str(port), f"tcp://127.0.0.1:{device_port}"])
        stack.callback(gpsd.wait)
        stack.callback(gpsd.terminate)
        receiver = stack.enter_context(device.accept()[0])
        log = stack.enter_context(open_log(tmp_path, gps=gps))
        wait_for(lambda: report(True) and gps.position().gps_time)
        monkeypatch.setattr(module, "_STALE_S", 600)
        show(log, [0])
        wait_for(lambda: report(False))
        assert "no fix" in gps.status()["problem"]
        show(log, [0, 1])
        monkeypatch.setattr(module, "_STALE_S", 0.5)
        wait_for(lambda: report(True))
        wait_for(lambda: report(False, holds_place=True))  # gpsd 3.22 goes on reporting a 3D fix
        wait_for(lambda: report(True))
        repeated = sentences(next(seconds), True)
        wait_for(lambda: receiver.sendall(repeated) or not gps.status()["fix"])  # the receiver's clock has stopped
        wait_for(lambda: report(True))
        wait_for(lambda: not gps.status()["fix"])  # the receiver has fallen silent
    fixed, lost = fruit(log)
    assert (fixed.latitude, fixed.longitude, fixed.gps_time[:13]) == (-33.85, -70.5, "2025-06-15T12")
    assert lost[-3:] == (None, None, None)


@pytest.mark.parametrize("address", ["", "yes", "/dev/ttyACM0", "gpsd://host:port", "gpsd:2947", "gpsd://a..b"])
def test_a_wrong_address_is_refused(address):
    with pytest.raises(FruitjetError, match="gpsd://HOST:PORT"):
        Gps(address)
