"""Detection on pictures that clients send, beside the live sources."""

import asyncio
import ctypes
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from fruitjet.core.errors import UnavailableError
from fruitjet.core.images import decode_image
from fruitjet.runtime.frames import Frame
from fruitjet.runtime.live.pipeline import Pipeline
from fruitjet.runtime.service.slots import Slots

MAX_UPLOADS = 4
MAX_PIXELS = 51_000_000  # a 50-megapixel phone photo
_DECODING_BYTES = 205_000_000  # enough for such a JPEG or PNG. With a YOLOv8n, the service stays under 500 MB
_IN_MEMORY_BYTES = 2**20  # a larger body waits in a temporary file
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


class Uploads:
    """One picture at a time is decoded and detected, so a flood cannot starve the cameras or fill memory."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._slots = Slots(MAX_UPLOADS, "pictures waiting")
        self._worker = ThreadPoolExecutor(1, "fruitjet-uploads")

    async def detect(self, request: Request) -> Dict[str, Any]:
        """The result as JSON, which unlike a `Result` does not keep the pixels in memory."""
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise HTTPException(400, "Send the picture itself as the body, as in: curl --data-binary @photo.jpg")
        with self._slots, tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as body:
            try:
                async for chunk in request.stream():
                    body.write(chunk)
            except ClientDisconnect as error:
                raise HTTPException(408, "The connection closed before the whole picture arrived.") from error
            except OSError as error:
                raise UnavailableError(f"Cannot hold the picture in a temporary file: {error.strerror}.") from error
            return await asyncio.wrap_future(self._worker.submit(self._detect, body))

    def _detect(self, body: Any) -> Dict[str, Any]:
        if _malloc_trim:  # glibc keeps what earlier pictures freed, which would add to this one's peak
            _malloc_trim(0)
        return self._pipeline.detect(Frame(decode_image(body, MAX_PIXELS, _DECODING_BYTES), "upload")).to_json()
