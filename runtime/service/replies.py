"""Replies, how OpenAPI describes them, and the status that each kind of failure gets."""

import gzip
import json
from typing import Any, Dict, Mapping, Optional, Union

from fastapi import Query
from starlette.requests import Request
from starlette.responses import Response

from fruitjet.core.errors import EngineError, FruitjetError, ModelError, SourceError, TooLargeError, UnavailableError

ONE_SOURCE = Query(0, description="Which source, from 0")
BINARY = {"schema": {"type": "string", "format": "binary"}}

_STATUSES = ((TooLargeError, 413), (SourceError, 400), ((UnavailableError, EngineError, ModelError), 503))


def to_bytes(content: Any) -> bytes:
    # ASCII, because a file name or a request may hold text that UTF-8 cannot carry.
    return json.dumps(content, separators=(",", ":")).encode()


def reply(content: Any, status: int = 200, headers: Optional[Mapping[str, str]] = None) -> Response:
    """Skips FastAPI's validation of replies, which takes longer than NMS does. Tests hold replies to their schemas."""
    return Response(to_bytes(content), status, headers, "application/json")


def compressed(response: Response, request: Request) -> Response:
    """For what the page fetches, which may have to cross a weak link."""
    if response.body and "gzip" in request.headers.get("accept-encoding", ""):
        response.body = gzip.compress(response.body, 6)
        response.headers.update({"Content-Encoding": "gzip", "Content-Length": str(len(response.body))})
    return response


def gives(media_type: str, empty: Optional[str] = None) -> Dict[str, Any]:
    """A route's options, for a reply that has no schema. `empty` says what a 204 means."""
    responses: Dict[Union[int, str], Any] = {
        200: {"content": {media_type: {} if media_type.endswith("json") else BINARY}}
    }
    if empty:
        responses[204] = {"description": empty}
    return {"response_class": Response, "responses": responses}


def refusal(status: int, detail: str, headers: Optional[Mapping[str, str]] = None) -> Response:
    retry: Dict[str, str] = {"Retry-After": "1"} if status in (429, 503) else {}
    return reply({"detail": detail}, status, {**retry, **(headers or {})})


def status_of(error: FruitjetError) -> int:
    return next((status for kinds, status in _STATUSES if isinstance(error, kinds)), 422)
