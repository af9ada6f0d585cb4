"""The HTTP server, on a thread of its own."""

import socket
import threading
from typing import Optional

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.service.state import ServiceState

MAX_CONNECTIONS = 256
_MODEL_WAIT_S = 1.5
_UNACKNOWLEDGED_MS = 30_000


def listen(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # frees the slot of a phone that walked out of range
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED_MS)
    try:
        listener.bind((host, port))
        listener.listen(MAX_CONNECTIONS)
    except OSError as error:
        listener.close()
        raise FruitjetError(f"Cannot listen on {host}:{port}: {error.strerror}. Change --host or --port.") from error
    return listener


class Server(threading.Thread):
    """Ends with the process. Its streams never finish, so there is nothing to wait for."""

    def __init__(self, listener: socket.socket, state: ServiceState, token: Optional[str]) -> None:
        super().__init__(name="fruitjet-http", daemon=True)
        self.model_loaded = threading.Event()
        self._listener = listener
        self._state = state
        self._token = token

    def run(self) -> None:
        # Imported here, so that the web stack loads while the model does.
        import asyncio

        import uvicorn

        from fruitjet.runtime.service.app import create_app
        from fruitjet.runtime.service.connections import Connection

        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        config = uvicorn.Config(
            create_app(self._state, self._token),
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,  # addresses hold the token
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MAX_CONNECTIONS,
        )
        # If the model loads quickly, the first client gets a result. During a slow build, clients get a 503.
        self.model_loaded.wait(_MODEL_WAIT_S)
        loop.run_until_complete(uvicorn.Server(config).serve([self._listener]))
