"""Brings results and pictures to viewers. Each gets the newest when it is ready, so a slow one delays nobody."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import AsyncIterator, Callable, Dict, Set, Tuple

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from fruitjet.core.errors import UnavailableError
from fruitjet.runtime.drawing import Style
from fruitjet.runtime.frames import Result
from fruitjet.runtime.live.channel import Channel, Published
from fruitjet.runtime.live.pipeline import Pipeline
from fruitjet.runtime.service import encodings
from fruitjet.runtime.service.slots import CpuBudget, Slots

MAX_VIEWERS = 32
_RESULT_WAIT_S = 1.0
# Shares of a core. One page has two requests under way at most, and on a Nano needs more to look smooth.
_ONE_PAGE_CPU, _MANY_PAGES_CPU = 0.2, 0.08

Encode = Callable[[Result], bytes]


def fresh(channel: Channel) -> Published:
    """An old result is refused, so that a lost camera cannot pass for a still scene."""
    problem = channel.problem()
    if problem or channel.newest is None:
        raise UnavailableError(problem)
    return channel.newest


class Viewers:
    def __init__(self, pipeline: Pipeline, style: Style) -> None:
        self._streams = Slots(MAX_VIEWERS, "viewers")
        self._pictures = Slots(MAX_VIEWERS, "requests for a picture")  # so that streams cannot freeze the page
        self._budget = CpuBudget()
        self._annotated = encodings.Annotated(style)
        self._channels = pipeline.channels
        self._waiting: Dict[Channel, Set[asyncio.Future]] = {channel: set() for channel in pipeline.channels}
        self._encodings: Dict[Tuple[Channel, Encode], Tuple[int, float, asyncio.Future]] = {}
        self._encoder = ThreadPoolExecutor(1, "fruitjet-encoder")
        self._pictures_encoded = 0
        pipeline.listeners.append(self._on_result)

    def stats(self) -> Dict[str, int]:
        return {"viewers": self._streams.used + self._pictures.used, "pictures_encoded": self._pictures_encoded}

    async def snapshot(self, channel: Channel) -> Response:
        fresh(channel)
        with self._pictures:
            _, _, picture = await self._encode(channel, self._annotated.snapshot)
        return Response(picture, media_type="image/jpeg")

    async def frame(self, channel: Channel, after: int, side: int) -> Response:
        asked = time.monotonic()
        with self._pictures:
            await asyncio.sleep(self._budget.delay(_ONE_PAGE_CPU if self._pictures.used <= 2 else _MANY_PAGES_CPU))
            if not await self._wait_for_newer(channel, after):
                fresh(channel)
                return Response(status_code=204)
            sequence, captured, form = await self._encode(channel, encodings.PlainPicture.fitting(side))
        now = time.monotonic()
        # With these two times a client can tell the picture's age and the link's speed, whatever its clock says.
        headers = {"X-Sequence": str(sequence), "X-Age": f"{now - captured:.3f}", "X-Waited": f"{now - asked:.3f}"}
        return Response(form, media_type=encodings.FORM_TYPE, headers=headers)

    def stream(self, channel: Channel) -> Response:
        parts = self._follow(channel, self._annotated.stream_part, encodings.STREAM_OPENING, idle=b"")
        return _Stream(parts, encodings.STREAM_TYPE, self._streams)

    def events(self, channel: Channel) -> Response:
        parts = self._follow(channel, encodings.event, b"retry: 1000\n\n", idle=b": waiting\n\n")
        return _Stream(parts, "text/event-stream", self._streams)

    async def _follow(self, channel: Channel, encode: Encode, opening: bytes, idle: bytes) -> AsyncIterator[bytes]:
        yield opening
        seen = 0
        while True:
            if await self._wait_for_newer(channel, seen):
                seen, _, part = await self._encode(channel, encode)
                yield part
            else:
                yield idle

    async def _wait_for_newer(self, channel: Channel, seen: int) -> bool:
        """Whether a fresh result other than number `seen` is there, or comes in time."""
        self._loop = asyncio.get_event_loop()
        arrival = self._loop.create_future()
        self._waiting[channel].add(arrival)  # before looking, or a result could slip in between
        try:
            if channel.frames == seen or channel.problem():
                await asyncio.wait([arrival], timeout=_RESULT_WAIT_S)
            return channel.frames != seen and not channel.problem()
        finally:
            self._waiting[channel].discard(arrival)

    def _on_result(self, index: int, result: Result) -> None:
        waiting = self._waiting[self._channels[index]]
        if waiting:
            self._loop.call_soon_threadsafe(_wake, waiting)

    async def _encode(self, channel: Channel, encode: Encode) -> Tuple[int, float, bytes]:
        """The newest result's sequence number, capture time and bytes. Viewers share one encoding of it."""
        sequence, captured, encoding = self._encodings.get((channel, encode), (0, 0.0, None))
        if encoding is None or (encoding.done() and sequence != channel.frames):
            assert channel.newest is not None
            sequence, result = channel.newest
            captured, encoding = result.frame.captured, asyncio.wrap_future(self._encoder.submit(encode, result))
            self._encodings[channel, encode] = sequence, captured, encoding
            self._pictures_encoded += encode is not encodings.event
        return sequence, captured, await asyncio.shield(encoding)


class _Stream(StreamingResponse):
    """Holds a viewer's slot for as long as the connection lasts."""

    def __init__(self, parts: AsyncIterator[bytes], media_type: str, slots: Slots) -> None:
        super().__init__(parts, media_type=media_type)
        self._slots = slots

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._slots:
            await super().__call__(scope, receive, send)


def _wake(waiting: Set[asyncio.Future]) -> None:
    while waiting:
        waiting.pop().set_result(None)
