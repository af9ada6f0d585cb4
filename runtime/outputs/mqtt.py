"""Publishes the newest detections, and every fruit and row event of the field log, to an MQTT broker."""

import re
import socket
import time
from contextlib import closing, suppress
from typing import Any, Dict, List, Optional, Sequence

from fruitjet.runtime.fieldlog.source_log import SourceLog
from fruitjet.runtime.frames import Result
from fruitjet.runtime.outputs.base import Output
from fruitjet.runtime.outputs.broker import Broker, Connection
from fruitjet.runtime.sources import Source

_RETRY_S = 1.0
_POLL_S = 0.1
_BATCH = 50  # events for each source and poll; a faster backlog would overflow the broker's queue for a subscriber


class MqttPublisher(Output):
    name = "mqtt"

    def __init__(
        self, broker: Broker, board: str, sources: Sequence[Source], logs: Sequence[Optional[SourceLog]]
    ) -> None:
        super().__init__(f"Cannot publish to the MQTT broker at {broker}.")
        self._broker, self._board = broker, board
        root = f"{broker.prefix}/{_topic_level(board)}"
        self._status_topic = f"{root}/status"
        self._levels = [_topic_level(each.name) if each.is_named else str(index) for index, each in enumerate(sources)]
        self._topics = [f"{root}/{level}" for level in self._levels]
        reader = f"mqtt {broker}/{broker.prefix}"
        self._relays = [_EventRelay(log, reader, topic) for log, topic in zip(logs, self._topics) if log]
        self._newest: Dict[int, Dict[str, Any]] = {}
        self._alarm, self._bell = socket.socketpair()
        self._alarm.setblocking(False)
        self._bell.setblocking(False)

    def add(self, source_index: int, result: Result) -> None:
        self._newest[source_index] = result.to_json()
        self._wake()

    def stop(self) -> None:
        super().stop()
        self._wake()

    def _wake(self) -> None:
        with suppress(OSError):  # it is awake already, or has ended
            self._bell.send(b"!")

    def _run(self) -> None:
        with self._alarm, self._bell:
            while True:
                is_last_try = self._stopping.is_set()
                with self._reporting_failure():
                    self._publish_until_stopped_or_lost()
                if is_last_try or self.problem is None:
                    break
                self._stopping.wait(_RETRY_S)
                self._newest.clear()  # a source that has stalled meanwhile must not seem live
        self.loss = self.problem

    def _publish_until_stopped_or_lost(self) -> None:
        for relay in self._relays:  # before connecting, so that the log keeps a bookmark even if the broker is down
            relay.rewind()
        try:
            with closing(Connection(self._broker, self._status_topic, self._status("offline"))) as connection:
                self._greet(connection)
                while not self._stopping.is_set():
                    self._step(connection)
                self._say_farewell(connection)
        except OSError as error:
            self._report(f"{error.strerror or error}.", is_loss=False)

    def _greet(self, connection: Connection) -> None:
        while not connection.is_accepted:  # paho gives up after the keep-alive time
            self._exchange(connection)
        connection.publish(self._status_topic, self._status("online"), qos=1, retain=True)
        self.problem = None

    def _step(self, connection: Connection) -> None:
        for source_index in list(self._newest):  # in the order of arrival, so that each source has its turn
            if not connection.is_sending:
                connection.publish(f"{self._topics[source_index]}/detections", self._newest.pop(source_index), qos=0)
        for relay in self._relays:
            relay.step(connection)
        self._exchange(connection)

    def _exchange(self, connection: Connection) -> None:
        connection.exchange(0 if self._newest and not connection.is_sending else _POLL_S, self._alarm)
        with suppress(BlockingIOError):
            self._alarm.recv(4096)

    def _say_farewell(self, connection: Connection) -> None:
        """Sends the remaining events for as long as the broker keeps taking them."""
        for relay in self._relays:
            relay.is_drained = False
        while self._newest or not all(relay.is_drained for relay in self._relays):
            self._step(connection)
        message = connection.publish(self._status_topic, self._status("offline"), qos=1, retain=True)
        while not message.is_published():
            self._exchange(connection)
        connection.disconnect()

    def _status(self, status: str) -> Dict[str, Any]:
        return {"status": status, "board": self._board, "sources": self._levels}


class _EventRelay:
    """Sends one source's events in batches, and moves its bookmark in the log once the broker has acknowledged each."""

    def __init__(self, log: SourceLog, reader: str, topic: str) -> None:
        self.is_drained = False
        self._log, self._reader, self._topic = log, reader, topic
        self._sent = 0
        self._messages: List[Any] = []
        self._due = 0.0

    def rewind(self) -> None:
        """Goes back to the first event that the broker has not acknowledged."""
        self._sent, self._messages = self._log.bookmark(self._reader), []

    def step(self, connection: Connection) -> None:
        if not all(message.is_published() for message in self._messages):
            return
        if self._messages:
            self._messages = []
            self._log.set_bookmark(self._reader, self._sent)
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _POLL_S
            for event in self._log.events(self._sent, _BATCH):
                value = {"row_id": event.data.get("id"), **event.data, "id": event.id}  # `id` is always the event's
                self._messages.append(connection.publish(f"{self._topic}/{event.kind}", value, qos=1))
                self._sent = event.id
            self.is_drained = not self._messages


def _topic_level(name: str) -> str:
    """MQTT gives / + and # meanings of their own, and forbids control characters."""
    return re.sub(r"[/+#\x00-\x1f\x7f-\x9f\ud800-\udfff]", "_", name)
