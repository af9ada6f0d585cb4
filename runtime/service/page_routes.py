"""The routes of the page and of pictures."""

from typing import List, Optional

from fastapi import APIRouter, Query
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from fruitjet.runtime.service import schemas
from fruitjet.runtime.service.encodings import JPEG_QUALITIES, STREAM_SIDE
from fruitjet.runtime.service.page import page
from fruitjet.runtime.service.recordings import Recordings
from fruitjet.runtime.service.replies import BINARY, ONE_SOURCE, compressed, gives, reply
from fruitjet.runtime.service.state import ServiceState
from fruitjet.runtime.service.uploads import Uploads
from fruitjet.runtime.service.viewers import Viewers, fresh

_SIDE = Query(STREAM_SIDE, ge=min(JPEG_QUALITIES), description="The most pixels on the picture's long side")
_FIRST_ROW = Query(0, ge=0, lt=2**63, description="The id of the oldest row to include")
_WEAK_LINK_SIDE = 320  # up to this size, a picture's result can be as large as the picture
_PICTURE_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": BINARY}}}


class SourceOverview(schemas.Stats, schemas.Counts):
    hidden: List[str]


class Overview(BaseModel):
    settings: Optional[schemas.Settings]
    sources: List[SourceOverview]


class Place(BaseModel):
    row: int
    latitude: float
    longitude: float
    fruit: int


class Saved(BaseModel):
    name: str


class PageRoutes:
    def __init__(self, state: ServiceState) -> None:
        self._state = state
        self.viewers = Viewers(state.pipeline, state.outputs.options.style)
        self._uploads = Uploads(state.pipeline)

    def add_to(self, router: APIRouter) -> None:
        add = router.add_api_route
        add("/", self.page, **gives("text/html"))
        add("/api/overview", self.overview, response_model=Overview)
        add("/api/map", self.map, response_model=List[Place])
        add("/api/collect", self.collect, methods=["POST"], response_model=Saved)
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
        Recordings(self._state.outputs.options.record).add_to(router)

    def page(self, request: Request) -> Response:
        """The live page."""
        return compressed(page(), request)

    async def overview(self, request: Request) -> Response:
        """The settings, and every source's stats and counts, in one reply for a weak link."""
        state = self._state
        shared = {**self.viewers.stats(), "hidden": state.models.settings.hidden}
        sources = [{**state.stats(one), **shared, **state.counts([one])} for one in state.pipeline.channels]
        return compressed(reply({"settings": state.models.running and state.settings(), "sources": sources}), request)

    def map(self, request: Request, first_row: int = _FIRST_ROW) -> Response:
        """How many fruit were counted near each of a limited number of places."""
        places = self._state.log.positions(first_row)
        return compressed(reply([dict(zip(Place.__annotations__, place)) for place in places]), request)

    def collect(self, source: int = ONE_SOURCE) -> Response:
        """Saves the newest frame on the board, with the model's labels."""
        channel = self._state.channel(source)
        shown = fresh(channel).result
        result = channel.unfiltered or shown  # labels need the hidden classes too
        return reply({"name": self._state.outputs.save_frame(result).name})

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
