"""The API's routes."""

from typing import Any, Dict, List, Optional, Union

from fastapi import APIRouter, Query
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from fruitjet.core.errors import UnavailableError
from fruitjet.runtime.live.channel import Channel
from fruitjet.runtime.service import metrics, schemas
from fruitjet.runtime.service.page import page
from fruitjet.runtime.service.replies import reply
from fruitjet.runtime.service.state import ServiceState
from fruitjet.runtime.service.uploads import Uploads
from fruitjet.runtime.service.viewers import Viewers, fresh, result_json

_ONE_SOURCE = Query(0, description="Which source, from 0")
_ANY_SOURCE = Query(None, description="Which source, from 0; all of them if left out")
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_PICTURE_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": _BINARY}}}


class Routes:
    """Handlers are async unless they block, which keeps them off the thread pool."""

    def __init__(self, state: ServiceState) -> None:
        self._state = state
        self._viewers = Viewers(state.pipeline)
        self._uploads = Uploads(state.pipeline)
        self._metrics = metrics.Metrics(state)

    def add_to(self, router: APIRouter) -> None:
        add = router.add_api_route
        add("/", self.page, **_gives("text/html"))
        add("/health", self.health, response_model=schemas.Status)
        add("/ready", self.ready, response_model=schemas.Status)
        add("/metrics", self.metrics, **_gives("text/plain"))
        add("/api/stats", self.stats, response_model=schemas.Stats)
        add("/api/detections", self.detections, response_model=schemas.FrameResult)
        add("/api/events", self.events, **_gives("text/event-stream"))
        add("/api/snapshot.jpg", self.snapshot, **_gives("image/jpeg"))
        add("/api/stream.mjpg", self.stream, **_gives("multipart/x-mixed-replace"))
        add("/api/frame", self.frame, **_gives("multipart/form-data", empty="No newer frame came within a second"))
        add(
            "/api/detect",
            self.detect,
            methods=["POST"],
            response_model=schemas.FrameResult,
            openapi_extra=_PICTURE_BODY,
        )
        add("/api/settings", self.settings, response_model=schemas.Settings)
        add("/api/settings", self.change_settings, methods=["PATCH"], response_model=schemas.Settings)
        add("/api/counts", self.counts, response_model=schemas.Counts)
        add("/api/counts", self.reset_counts, methods=["DELETE"], response_model=schemas.Counts)

    def page(self) -> Response:
        """The live page."""
        return page()

    async def health(self) -> Response:
        """Every worker is progressing. A lost camera is no fault of the service."""
        if self._state.pipeline.fault():
            raise UnavailableError("A worker has stopped, and the service is about to exit.")  # open to all: no names
        return reply({"status": "ok"})

    async def ready(self, source: Optional[int] = _ANY_SOURCE) -> Response:
        """The model is warm and frames are fresh."""
        problems = dict.fromkeys(filter(None, map(self._state.problem, self._channels(source))))
        if problems:
            raise UnavailableError(" ".join(problems))
        return reply({"status": "ready"})

    async def metrics(self) -> Response:
        """Figures for Prometheus."""
        return Response(self._metrics.text(), media_type=metrics.MEDIA_TYPE)

    async def stats(self, source: int = _ONE_SOURCE) -> Response:
        """Rate, stage times, back end and the board's readings."""
        viewing = {"viewers": self._viewers.slots.used, "pictures_encoded": self._viewers.encoded}
        return reply({**self._state.stats(self._channel(source)), **viewing})

    async def detections(self, source: int = _ONE_SOURCE) -> Response:
        """The newest result."""
        return reply(result_json(fresh(self._channel(source)).result))

    async def events(self, source: int = _ONE_SOURCE) -> Response:
        """Each new result, as server-sent events."""
        return self._viewers.events(self._channel(source))

    async def snapshot(self, source: int = _ONE_SOURCE) -> Response:
        """The newest frame at full size, annotated."""
        return await self._viewers.snapshot(self._channel(source))

    async def stream(self, source: int = _ONE_SOURCE) -> Response:
        """Annotated frames, as Motion JPEG."""
        return self._viewers.pictures(self._channel(source))

    async def frame(self, source: int = _ONE_SOURCE, after: int = 0) -> Response:
        """A plain `picture` with its `result`. Pass the reply's X-Sequence header as `after` to wait for the next."""
        return await self._viewers.frame(self._channel(source), after)

    async def detect(self, request: Request) -> Response:
        """Detections in the picture that is the request's body."""
        self._state.models.require()
        return reply(result_json(await self._uploads.detect(request)))

    async def settings(self) -> Response:
        """Thresholds, classes and the running model."""
        return reply(self._state.settings())

    def change_settings(self, change: schemas.SettingsChange) -> Response:
        """Changes the fields that are given. The old model serves until a new one is loaded."""
        given = {key: value for key, value in change if value is not None}
        self._state.models.change(given)
        return reply(self._state.settings())

    async def counts(self, source: Optional[int] = _ANY_SOURCE) -> Response:
        """Distinct objects seen, per class."""
        return _counts_reply(self._state.counts(self._channels(source)))

    def reset_counts(self, source: Optional[int] = _ANY_SOURCE) -> Response:
        """Sets the counts to zero. What is in view is then counted afresh."""
        channels = self._channels(source)
        for channel in channels:
            channel.totals.reset()
        counts = self._state.counts(channels)
        self._state.save_counts()
        return _counts_reply(counts)

    def _channel(self, source: int) -> Channel:
        channels = self._state.pipeline.channels
        if not 0 <= source < len(channels):
            raise HTTPException(404, f"There is no source {source}. They run from 0 to {len(channels) - 1}.")
        return channels[source]

    def _channels(self, source: Optional[int]) -> List[Channel]:
        return self._state.pipeline.channels if source is None else [self._channel(source)]


def _counts_reply(counts: Dict[str, int]) -> Response:
    return reply({"counts": counts, "total": sum(counts.values())})


def _gives(media_type: str, empty: Optional[str] = None) -> Dict[str, Any]:
    responses: Dict[Union[int, str], Any] = {200: {"content": {media_type: _BINARY}}}
    if empty:
        responses[204] = {"description": empty}
    return {"response_class": Response, "responses": responses}
