"""The routes that list and send recordings."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Dict, Iterator, List, Optional

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from fruitjet.runtime.outputs.segments import Recording, list_recordings
from fruitjet.runtime.service.replies import BINARY, compressed, reply

_MEDIA_TYPES = {".mp4": "video/mp4", ".jsonl": "application/x-ndjson"}
_CHUNK_BYTES = 2**18
_LIMIT = Query(None, ge=0, description="The most to list; all of them if left out")


class Segment(BaseModel):
    source: int
    started: str = Field(description="ISO 8601, in UTC")
    video: Optional[str] = Field(description="A name under /api/recordings/, or null once the video is deleted")
    video_bytes: int
    detections: Optional[str]


class Recordings:
    """`folder` is None when recording is off."""

    def __init__(self, folder: Optional[Path]) -> None:
        self._folder = folder

    def add_to(self, router: APIRouter) -> None:
        content = {"content": dict.fromkeys(_MEDIA_TYPES.values(), BINARY)}
        router.add_api_route("/api/recordings", self.recordings, response_model=List[Segment])
        router.add_api_route(
            "/api/recordings/{name}", self.recording, response_class=Response, responses={200: content, 206: content}
        )

    def recordings(self, request: Request, limit: Optional[int] = _LIMIT) -> Response:
        """The recording's segments, newest first."""
        return compressed(reply([_describe(recording) for recording in self._listed()[:limit]]), request)

    def recording(self, request: Request, name: str) -> Response:
        """One of the listed files, or a range of its bytes."""
        paths = (path for recording in self._listed() for path in (recording.video, recording.detections) if path)
        for path in paths:
            if path.name == name:
                with suppress(FileNotFoundError):  # the cap may delete it at any moment
                    return _send(path.open("rb"), _MEDIA_TYPES[path.suffix], request.headers.get("range", ""))
        raise HTTPException(404, "There is no such recording. It may have been deleted to make room.")

    def _listed(self) -> List[Recording]:
        return list_recordings(self._folder) if self._folder else []


def _describe(recording: Recording) -> Dict[str, Any]:
    video, detections, size = recording.video, recording.detections, 0
    with suppress(FileNotFoundError):
        size = video.stat().st_size if video else 0
    names = {"video": video and video.name, "detections": detections and detections.name}
    return {"source": recording.source_index, "started": recording.started, "video_bytes": size, **names}


def _send(file: BinaryIO, media_type: str, wanted: str) -> Response:
    """A player needs ranges, which the Nano's FileResponse lacks. A file that still grows is sent as it is now."""
    size = os.fstat(file.fileno()).st_size
    part, status, headers = range(size), 200, {"Accept-Ranges": "bytes"}
    asked = re.fullmatch(r"bytes=(?:(\d{1,19})-(\d{1,19})?|-(\d{1,19}))", wanted)
    if asked:
        first, last, suffix = asked.groups()
        part = part[max(0, size - int(suffix)) :] if suffix else part[int(first) : int(last or size) + 1]
        if not part:
            file.close()
            raise HTTPException(416, f"The file has {size} bytes.", {"Content-Range": f"bytes */{size}"})
        status, headers["Content-Range"] = 206, f"bytes {part[0]}-{part[-1]}/{size}"
    return StreamingResponse(_read(file, part), status, {**headers, "Content-Length": str(len(part))}, media_type)


def _read(file: BinaryIO, part: range) -> Iterator[bytes]:
    with file:
        file.seek(part.start)
        for start in part[::_CHUNK_BYTES]:
            yield file.read(min(_CHUNK_BYTES, part.stop - start))
