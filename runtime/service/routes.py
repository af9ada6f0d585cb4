"""The API's routes for health, statistics and settings."""

from typing import Optional

from fastapi import APIRouter
from starlette.responses import Response

from fruitjet.core.errors import UnavailableError
from fruitjet.runtime.service import metrics, schemas
from fruitjet.runtime.service.log_routes import ANY_SOURCE, LogRoutes
from fruitjet.runtime.service.page_routes import PageRoutes
from fruitjet.runtime.service.replies import ONE_SOURCE, gives, reply
from fruitjet.runtime.service.state import ServiceState
from fruitjet.runtime.service.viewers import fresh


class Routes:
    """Handlers are async unless they block, which keeps them off the thread pool."""

    def __init__(self, state: ServiceState) -> None:
        self._state = state
        self._page = PageRoutes(state)
        self._metrics = metrics.Metrics(state)

    def add_to(self, router: APIRouter) -> None:
        self._page.add_to(router)
        add = router.add_api_route
        add("/health", self.health, response_model=schemas.Status)
        add("/ready", self.ready, response_model=schemas.Status)
        add("/metrics", self.metrics, **gives("text/plain"))
        add("/api/stats", self.stats, response_model=schemas.Stats)
        add("/api/detections", self.detections, response_model=schemas.FrameResult)
        add("/api/settings", self.settings, response_model=schemas.Settings)
        add("/api/settings", self.change_settings, methods=["PATCH"], response_model=schemas.Settings)
        LogRoutes(self._state).add_to(router)

    async def health(self) -> Response:
        """Every worker is progressing. A lost camera is no fault of the service."""
        if self._state.pipeline.fault():
            raise UnavailableError("A worker has stopped, and the service is about to exit.")  # open to all: no names
        return reply({"status": "ok"})

    async def ready(self, source: Optional[int] = ANY_SOURCE) -> Response:
        """The model is warm and frames are fresh."""
        problems = dict.fromkeys(filter(None, map(self._state.problem, self._state.channels(source))))
        if problems:
            raise UnavailableError(" ".join(problems))
        return reply({"status": "ready"})

    async def metrics(self) -> Response:
        """Figures for Prometheus."""
        return Response(self._metrics.text(), media_type=metrics.MEDIA_TYPE)

    async def stats(self, source: int = ONE_SOURCE) -> Response:
        """Rate, stage times, model, the board's readings and any problems."""
        return reply({**self._state.stats(self._state.channel(source)), **self._page.viewers.stats()})

    async def detections(self, source: int = ONE_SOURCE) -> Response:
        """The newest result."""
        return reply(fresh(self._state.channel(source)).result.to_json())

    async def settings(self) -> Response:
        """Thresholds, classes and the running model."""
        return reply(self._state.settings())

    def change_settings(self, change: schemas.SettingsChange) -> Response:
        """Changes the fields that are given. The old model serves until a new one is loaded."""
        self._state.models.change({key: value for key, value in change if value is not None})
        self._state.log.save()  # a change that was answered survives a power cut
        return reply(self._state.settings())
