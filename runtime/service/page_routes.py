"""The routes of the page and of pictures."""

from fastapi import APIRouter, Query
from starlette.requests import Request
from starlette.responses import Response

from fruitjet.runtime.drawing import Style
from fruitjet.runtime.service import schemas
from fruitjet.runtime.service.encodings import JPEG_QUALITIES, STREAM_SIDE
from fruitjet.runtime.service.page import page
from fruitjet.runtime.service.replies import BINARY, ONE_SOURCE, compressed, gives, reply
from fruitjet.runtime.service.state import ServiceState
from fruitjet.runtime.service.uploads import Uploads
from fruitjet.runtime.service.viewers import Viewers

_SIDE = Query(STREAM_SIDE, ge=min(JPEG_QUALITIES), description="The most pixels on the picture's long side")
_WEAK_LINK_SIDE = 320  # up to this size, a picture's result can be as large as the picture
_PICTURE_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": BINARY}}}


class PageRoutes:
    def __init__(self, state: ServiceState) -> None:
        self._state = state
        self.viewers = Viewers(state.pipeline, Style())
        self._uploads = Uploads(state.pipeline)

    def add_to(self, router: APIRouter) -> None:
        add = router.add_api_route
        add("/", self.page, **gives("text/html"))
        add("/api/events", self.events, **gives("text/event-stream"))
        add("/api/snapshot.jpg", self.snapshot, **gives("image/jpeg"))
        add("/api/stream.mjpg", self.stream, **gives("multipart/x-mixed-replace"))
        add("/api/frame", self.frame, **gives("multipart/form-data", empty="No newer frame came within a second"))
        add(
            "/api/detect",
            self.detect,
            methods=["POST"],
            response_model=schemas.FrameResult,
            openapi_extra=_PICTURE_BODY,
        )

    def page(self, request: Request) -> Response:
        """The live page."""
        return compressed(page(), request)

    async def events(self, source: int = ONE_SOURCE) -> Response:
        """Each new result, as server-sent events."""
        return self.viewers.events(self._state.channel(source))

    async def snapshot(self, source: int = ONE_SOURCE) -> Response:
        """The newest frame at full size, annotated."""
        return await self.viewers.snapshot(self._state.channel(source))

    async def stream(self, source: int = ONE_SOURCE) -> Response:
        """Annotated frames, as Motion JPEG."""
        return self.viewers.stream(self._state.channel(source))

    async def frame(self, request: Request, source: int = ONE_SOURCE, after: int = 0, side: int = _SIDE) -> Response:
        """A plain `picture` with its `result`. Pass the reply's X-Sequence header as `after` to wait for the next."""
        response = await self.viewers.frame(self._state.channel(source), after, side)
        return compressed(response, request) if side <= _WEAK_LINK_SIDE else response

    async def detect(self, request: Request) -> Response:
        """Detections in the picture that is the request's body."""
        self._state.models.require()
        return reply(await self._uploads.detect(request))
