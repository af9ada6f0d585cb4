"""The API's routes for counts, rows and downloads."""

import re
import time
from typing import Iterable, List, Optional
from urllib.parse import quote

from fastapi import APIRouter, Path, Query
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.fieldlog import downloads
from fruitjet.runtime.fieldlog.records import Row
from fruitjet.runtime.service import schemas
from fruitjet.runtime.service.replies import compressed, gives, reply
from fruitjet.runtime.service.state import ServiceState

ANY_SOURCE = Query(None, description="Which source, from 0; all of them if left out")
MAX_NAME = 200

_MAX_ID = 2**53
_ROW_ID = Path(..., ge=0, le=_MAX_ID)
_ANY_ROW = Query(None, ge=0, le=_MAX_ID, description="A row's id; all rows if left out")
_LIMIT = Query(None, ge=0, le=_MAX_ID, description="The most rows to give")
_CSV, _GEOJSON = "text/csv", "application/geo+json"


class LogRoutes:
    def __init__(self, state: ServiceState) -> None:
        self._state = state
        self._log = state.log

    def add_to(self, router: APIRouter) -> None:
        add = router.add_api_route
        add("/api/counts", self.counts, response_model=schemas.Counts)
        add("/api/counts", self.reset_counts, methods=["DELETE"], response_model=schemas.Counts)
        add("/api/rows", self.rows, response_model=List[schemas.Row])
        add("/api/rows", self.next_row, methods=["POST"], response_model=List[schemas.Row])
        add("/api/rows/{row_id}", self.rename_row, methods=["PATCH"], response_model=schemas.Row)
        add("/api/rows.csv", self.rows_csv, **gives(_CSV))
        add("/api/fruit.csv", self.fruit_csv, **gives(_CSV))
        add("/api/fruit.geojson", self.fruit_geojson, **gives(_GEOJSON))

    async def counts(self, source: Optional[int] = ANY_SOURCE) -> Response:
        """The objects counted in the open rows, by class."""
        return reply(self._state.counts(self._state.channels(source)))

    def reset_counts(self, source: Optional[int] = ANY_SOURCE) -> Response:
        """Starts a new row, and erases nothing. What is in view is then counted afresh."""
        self._next_row(source, None)
        return reply(self._state.counts(()))

    def rows(self, request: Request, limit: Optional[int] = _LIMIT) -> Response:
        """The rows, newest first."""
        return compressed(reply([row.to_json() for row in self._log.rows(limit)]), request)

    def next_row(self, row: Optional[schemas.NextRow] = None, source: Optional[int] = ANY_SOURCE) -> Response:
        """Closes the open rows, and gives the new ones."""
        name = _checked_name(row.name) if row and row.name and row.name.strip() else None
        rows = self._next_row(source, name)
        if not rows:
            raise FruitjetError("Photos are not counted, so they have no rows.")
        return reply([row.to_json() for row in rows])

    def rename_row(self, change: schemas.RowChange, row_id: int = _ROW_ID) -> Response:
        """Renames a row, open or closed."""
        self._log.rename(self._row(row_id), _checked_name(change.name))
        return reply(self._row(row_id).to_json())

    def rows_csv(self) -> Response:
        """One line for each row, with a column for each class."""
        text = downloads.rows_csv([row.to_json() for row in self._chosen(None)])
        return self._download([text], "rows.csv", _CSV)

    def fruit_csv(self, row: Optional[int] = _ANY_ROW) -> Response:
        """One line for each fruit."""
        return self._download(downloads.fruit_csv(self._log.fruit(self._chosen(row))), "fruit.csv", _CSV)

    def fruit_geojson(self, row: Optional[int] = _ANY_ROW) -> Response:
        """One point for each fruit. Those without a position have a null geometry."""
        return self._download(downloads.fruit_geojson(self._log.fruit(self._chosen(row))), "fruit.geojson", _GEOJSON)

    def _next_row(self, source: Optional[int], name: Optional[str]) -> List[Row]:
        return self._log.next_row([channel.log for channel in self._state.channels(source) if channel.log], name)

    def _row(self, row_id: int) -> Row:
        row = self._log.row(row_id)
        if row is None:
            raise HTTPException(404, f"There is no row with the id {row_id}.")
        return row

    def _chosen(self, row_id: Optional[int]) -> List[Row]:
        self._log.save()
        return self._log.rows() if row_id is None else [self._row(row_id)]

    def _download(self, parts: Iterable[str], kind: str, media_type: str) -> Response:
        name = quote(f"{self._log.board}-{time.strftime('%Y-%m-%d')}-{kind}", safe="")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
        return StreamingResponse(iter(parts), media_type=media_type, headers=headers)


def _checked_name(name: str) -> str:
    name = name.strip()
    if not 0 < len(name) <= MAX_NAME or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise FruitjetError(f"A row's name must be one line of 1 to {MAX_NAME} characters.")
    return name
