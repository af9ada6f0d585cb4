"""Runs `fruitjet serve` as a real process, on loopback."""

import re
import subprocess
import tempfile
from pathlib import Path

import requests

from tests.support.cameras import wait_for
from tests.support.commands import FRUITJET

BOXES = {"red": (32, 48, 96, 112), "blue": (192, 96, 272, 160)}
OTHER_NAMES = ("草莓", "فراولة", "<img src=x onerror=alert(1)>")


class Served:
    def __init__(self, *arguments, port=0, ready=True, command=FRUITJET, **popen_options):
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*command, "serve", *map(str, arguments), "--port", str(port)],
            stdout=self._output,
            stderr=subprocess.STDOUT,
            **popen_options,
        )
        self._http = requests.Session()
        self._http.trust_env = False
        try:
            address = self.wait(lambda: re.search(r"Open http://\S+:(\d+)/(?:\?token=(\S+))?\n", self.log))
            self.port, self.token = int(address.group(1)), address.group(2)
            self.url = f"http://127.0.0.1:{self.port}"
            if self.token:
                self._http.headers["Authorization"] = f"Bearer {self.token}"
            if ready:
                self.wait(lambda: self.get("/ready").ok)
        except BaseException:
            self.process.kill()
            raise

    @property
    def log(self):
        return Path(self._output.name).read_text(encoding="utf-8")

    def request(self, method, path, **options):
        return self._http.request(method, self.url + path, timeout=60, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def json(self, path):
        reply = self.get(path)
        assert reply.ok, reply.text
        return reply.json()

    def change(self, **settings):
        reply = self.request("PATCH", "/api/settings", json=settings)
        assert reply.ok, reply.text
        return reply.json()

    def labels(self, source=0):
        return [found["label"] for found in self.get(f"/api/detections?source={source}").json().get("detections", ())]

    def wait(self, condition, seconds=60):
        def holds():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_for(holds, seconds)

    def stop(self):
        self.process.terminate()
        return self.process.wait(20)

    def __enter__(self):
        return self

    def __exit__(self, failure, *details):
        self.stop()
        if failure:
            print(self.log)
        else:
            assert "Traceback" not in self.log, self.log
