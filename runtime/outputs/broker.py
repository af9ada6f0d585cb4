"""The address of an MQTT broker, and one connection to it."""

import json
import select
import socket
import ssl
from pathlib import Path
from typing import Any, NamedTuple, Optional, cast
from urllib.parse import unquote, urlsplit

import paho.mqtt.client as paho

from fruitjet.core.errors import FruitjetError
from fruitjet.core.passwords import escape_credentials, safe_address

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_USUAL_PREFIX = "fruitjet"
_KEEP_ALIVE_S = 10
_SEND_BUFFER_BYTES = 8192  # small, so that results do not grow stale in the kernel when the link is slow
# The Nano has paho 1, which has only one style of callback.
_CALLBACK_STYLE: Any = [paho.CallbackAPIVersion.VERSION2] if hasattr(paho, "CallbackAPIVersion") else []


class Broker(NamedTuple):
    host: str
    port: int
    user: Optional[str]
    password: Optional[str]
    prefix: str
    tls: Optional[ssl.SSLContext]

    @classmethod
    def parse(cls, address: str, authority: Optional[Path]) -> "Broker":
        """`authority` is a file of the certificates to trust, in place of the system's."""
        try:
            parts = urlsplit(escape_credentials(address.strip()), allow_fragments=False)
            host, port = parts.hostname, parts.port or _PORTS[parts.scheme]
            (host or "").encode("idna")  # raises for a name that cannot be looked up
            prefix = unquote(parts.path).strip("/") or _USUAL_PREFIX
            is_valid = parts.scheme in _PORTS and not parts.query and not set(prefix) & set("+#\0")
        except (KeyError, ValueError):
            host, is_valid = None, False
        if not (host and is_valid):
            raise FruitjetError(
                f"'{safe_address(address)}' is not a broker's address. Give mqtt://USER:PASSWORD@HOST:PORT/PREFIX, or "
                "mqtts:// for TLS. Only the host is required, and the prefix cannot hold + or #."
            )
        if authority and parts.scheme != "mqtts":
            raise FruitjetError("--mqtt-ca is for TLS, and mqtt:// is not encrypted. Start the address with mqtts://")
        user, password = (part and unquote(part) for part in (parts.username, parts.password))
        return cls(host, port, user, password, prefix, _tls(authority) if parts.scheme == "mqtts" else None)

    def __repr__(self) -> str:
        return f"{self.host}:{self.port}"


def _tls(authority: Optional[Path]) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=str(authority) if authority else None)
    except ssl.SSLError:
        raise FruitjetError(f"{authority} holds no certificate in PEM format. Check --mqtt-ca.") from None


class Connection:
    """One thread drives it through `exchange`. Each is used once, so nothing stale is sent after a reconnection.

    Failures are raised as OSError.
    """

    def __init__(self, broker: Broker, will_topic: str, will: Any) -> None:
        self._client = client = paho.Client(*_CALLBACK_STYLE)
        self._answer: Any = None
        client.on_connect = lambda client, data, flags, answer, *rest: setattr(self, "_answer", answer)
        client.max_inflight_messages_set(0)  # the caller limits them
        client.will_set(will_topic, json.dumps(will), qos=1, retain=True)
        if broker.user:
            client.username_pw_set(broker.user, broker.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        client.connect(broker.host, broker.port, _KEEP_ALIVE_S)
        self._socket = cast(socket.socket, client.socket())
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)

    @property
    def is_accepted(self) -> bool:
        return self._answer == 0

    @property
    def is_sending(self) -> bool:
        """Whether a message is still waiting for room in the socket."""
        return self._client.want_write()

    def publish(self, topic: str, value: Any, qos: int, retain: bool = False) -> paho.MQTTMessageInfo:
        message = self._client.publish(topic, json.dumps(value), qos, retain)
        self._require(message.rc)
        return message

    def exchange(self, timeout: float, alarm: socket.socket) -> None:
        """Sends and receives what it can, after waiting for the broker, the timeout or data on `alarm`."""
        is_buffered = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
        if not is_buffered:
            select.select([self._socket, alarm], [self._socket] if self.is_sending else [], [], max(0, timeout))
        for step in (self._client.loop_read, self._client.loop_write, self._client.loop_misc):
            self._require(step())

    def close(self) -> None:
        """Drops the connection with no farewell, so that the broker publishes the will."""
        self._socket.close()

    def disconnect(self) -> None:
        self._client.disconnect()

    def _require(self, code: int) -> None:
        if self._answer is not None and not self.is_accepted:
            reason = paho.connack_string(self._answer) if isinstance(self._answer, int) else self._answer
            raise ConnectionError(f"The broker refused the connection ({reason}). Check the user and the password")
        if code or self._client.socket() is None:
            raise ConnectionError("The connection was lost")
