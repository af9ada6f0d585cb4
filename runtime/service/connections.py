"""Closes connections that send no request. Uvicorn times one out only between requests, and only if it is silent."""

import asyncio
import time
from typing import Optional

from uvicorn.protocols.http.h11_impl import H11Protocol

_REQUEST_WITHIN_S = 10.0


class Connection(H11Protocol):
    _idle_since = 0.0
    _deadline: Optional[asyncio.Handle] = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._make_room()
        super().connection_made(transport)
        self._expect_request()

    def on_response_complete(self) -> None:
        self._expect_request()
        super().on_response_complete()

    def _make_room(self) -> None:
        """At the limit, the connection that has been idle longest gives way, so idle ones never shut a client out."""
        if len(self.connections) + 1 >= (self.limit_concurrency or 0):
            idle = [other for other in self.connections if isinstance(other, Connection) and other._is_idle()]
            if idle:
                min(idle, key=lambda other: other._idle_since)._close_if_idle()

    def _expect_request(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._idle_since = time.monotonic()
        self._deadline = self.loop.call_later(_REQUEST_WITHIN_S, self._close_if_idle)

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _close_if_idle(self) -> None:
        if self._is_idle():
            self.connections.discard(self)  # at once, because closing takes a turn of the event loop
            self.transport.close()
