"""Puts the routes, their guard and their error replies together."""

from typing import Any, Dict, Optional, Union

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.service.guard import Guard
from fruitjet.runtime.service.replies import refusal, status_of
from fruitjet.runtime.service.routes import Routes
from fruitjet.runtime.service.state import ServiceState

_PROBLEM = {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}
_REFUSALS: Dict[Union[int, str], Dict[str, Any]] = {
    status: {"description": meaning, "content": {"application/json": {"schema": _PROBLEM}}}
    for status, meaning in (("4XX", "Refused, with the reason"), (503, "Not ready, with the reason"))
}


def create_app(state: ServiceState, token: Optional[str]) -> ASGIApp:
    app = FastAPI(
        title="fruitjet",
        docs_url=None,  # both documentation pages would load scripts from the internet
        redoc_url=None,
        responses=_REFUSALS,
        telemetry={"auto_configure": False},  # no export of requests, whatever the environment holds
    )
    Routes(state).add_to(app.router)

    @app.exception_handler(FruitjetError)
    async def explain(request: Request, error: FruitjetError) -> Response:
        return refusal(status_of(error), str(error))

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return refusal(error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def reject(request: Request, error: RequestValidationError) -> Response:
        return refusal(422, "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()))

    return Guard(app, token)
