"""Checks every request before any work is done for it."""

import asyncio
import hmac
import re
import time
from typing import Optional

from starlette.datastructures import Headers, QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fruitjet.runtime.service.access import is_loopback
from fruitjet.runtime.service.page import refusal_page
from fruitjet.runtime.service.replies import refusal

MAX_PICTURE_BYTES = 32 * 2**20
MAX_OTHER_BYTES = 64 * 2**10

_BODY_WITHIN_S = 30
_HOW_TO_SHARE = "To reach it from another device, start it with `--host 0.0.0.0`."
_HOW_TO_GET_THE_ADDRESS = (
    "Ask whoever set up the board for its whole address, or scan its QR code. "
    "To show both, run `fruitjet address` on the board."
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^]]+)\]|(?P<name>[^:]+))(?::\d+)?")
_SAFE_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"same-origin"),  # the page's address holds the token
    (b"x-content-type-options", b"nosniff"),
]


class Guard:
    """With no token the service is on loopback, where the danger is a web page in the user's own browser."""

    def __init__(self, app: ASGIApp, token: Optional[str]) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SAFE_HEADERS]
            await send(message)

        headers = Headers(scope=scope)
        limit = MAX_PICTURE_BYTES if scope["path"] == "/api/detect" else MAX_OTHER_BYTES
        refused = self._check_access(scope, headers) or _check_request(scope, headers, limit)
        await (refused or self._app)(scope, _limited(receive, limit), send_safely)

    def _check_access(self, scope: Scope, headers: Headers) -> Optional[Response]:
        if self._token is None:
            named = _HOST.fullmatch(headers.get("host", ""))
            if named and is_loopback(named.group("ipv6") or named.group("name")):
                return None
            return _explained_refusal(headers, 403, "This service answers only to localhost.", _HOW_TO_SHARE)
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = bearer.strip() if scheme.lower() == "bearer" else QueryParams(scope["query_string"]).get("token", "")
        if scope["path"] == "/health" or hmac.compare_digest(given.encode(), self._token.encode()):
            return None
        cause = (
            "The token in this address is wrong or out of date." if given else "The token is missing from this address."
        )
        response = _explained_refusal(headers, 401, cause, _HOW_TO_GET_THE_ADDRESS)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response


def _explained_refusal(headers: Headers, status: int, cause: str, remedy: str) -> Response:
    is_browser = "text/html" in headers.get("accept", "")
    return refusal_page(status, cause, remedy) if is_browser else refusal(status, f"{cause} {remedy}")


def _check_request(scope: Scope, headers: Headers, limit: int) -> Optional[Response]:
    host, origin = headers.get("host", ""), headers.get("origin")
    if scope["method"] not in ("GET", "HEAD") and origin not in (None, f"http://{host}", f"https://{host}"):
        return refusal(403, "A page from another site may not change this service or send it pictures.")
    if int(headers.get("content-length", 0)) > limit:
        return refusal(413, _too_large(limit))
    return None


def _limited(receive: Receive, limit: int) -> Receive:
    """Holds a request's body to a size and a deadline."""
    deadline, received, has_ended = time.monotonic() + _BODY_WITHIN_S, 0, False

    async def receive_within_limits() -> Message:
        nonlocal received, has_ended
        if has_ended:  # a stream now waits for its viewer to leave
            return await receive()
        try:
            message = await asyncio.wait_for(receive(), deadline - time.monotonic())
        except asyncio.TimeoutError as error:
            raise HTTPException(408, f"The request body did not arrive within {_BODY_WITHIN_S} s.") from error
        received, has_ended = received + len(message.get("body", b"")), not message.get("more_body")
        if received > limit:  # a chunked body states no length
            raise HTTPException(413, _too_large(limit))
        return message

    return receive_within_limits


def _too_large(limit: int) -> str:
    size = f"{limit // 2**20} MiB" if limit >= 2**20 else f"{limit // 2**10} KiB"
    return f"The request body is over the limit of {size}."
