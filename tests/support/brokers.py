"""A real Mosquitto on loopback, and a subscriber to it."""

import getpass
import json
import socket
import subprocess
import time
from contextlib import contextmanager

import paho.mqtt.client as paho

from tests.support.cameras import wait_for


class Mosquitto:
    """It keeps its port and its subscribers' sessions when it is stopped and started again."""

    def __init__(self, program, folder, *settings):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.address = f"mqtt://127.0.0.1:{self.port}"
        usual = [f"listener {self.port} 127.0.0.1", f"user {getpass.getuser()}", "set_tcp_nodelay true"]
        lines = [*usual, "persistence true", f"persistence_location {folder}/", *(settings or ["allow_anonymous true"])]
        (folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        self._command = [program, "-c", str(folder / "mosquitto.conf")]

    def start(self):
        self.process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL)
        wait_for(self._is_listening)
        return self

    def stop(self, *exception):
        self.process.terminate()
        self.process.wait()

    __enter__, __exit__ = start, stop

    def _is_listening(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))


@contextmanager
def subscribed(broker, name="subscriber", prepare=lambda client: None):
    """Lends a growing list of (topic, value, time of arrival). Its session outlasts the broker's restarts."""
    received, granted = [], []
    style = [paho.CallbackAPIVersion.VERSION2] if hasattr(paho, "CallbackAPIVersion") else []
    client = paho.Client(*style, client_id=name, clean_session=False)
    client.on_connect = lambda *_: client.subscribe("#", qos=1)
    client.on_subscribe = lambda *_: granted.append(True)
    client.on_message = lambda _, __, got: received.append((got.topic, json.loads(got.payload), time.monotonic()))
    client.reconnect_delay_set(1, 1)
    prepare(client)
    client.connect("127.0.0.1", broker.port)
    client.loop_start()
    try:
        wait_for(lambda: granted)
        yield received
    finally:
        client.disconnect()
        client.loop_stop()


def values(received, ending):
    return [value for topic, value, _ in list(received) if topic.endswith(ending)]
