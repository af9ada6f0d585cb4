"""RTSP and HTTP cameras."""

import logging
import math
import threading
import time
from contextlib import closing
from urllib.parse import urlsplit

from fruitjet.core.errors import SourceError
from fruitjet.core.passwords import escape_credentials, safe_address
from fruitjet.runtime.sources import gstreamer
from fruitjet.runtime.sources.cameras import Camera
from fruitjet.runtime.sources.capture_gstreamer import REORDERED
from fruitjet.runtime.sources.capture_parent import SILENT, GrabError, Job, Pictures, grab
from fruitjet.runtime.sources.options import CaptureOptions

_PAUSE_S, _FLUSH_S = 1.5, 0.5

log = logging.getLogger(__name__)


class NetworkCamera(Camera):
    def __init__(self, address: str, options: CaptureOptions) -> None:
        address = escape_credentials(address)
        super().__init__(safe_address(address), address, options)
        self._is_in_order = True  # most cameras send no B-frames, so the decoder need hold nothing back
        if not _has_host(address):
            form = f"{address.partition(':')[0]}://USER:PASSWORD@HOST:PORT/PATH"
            raise SourceError(f"The camera's address has no valid host and port. Write it as {form}")

    def _pictures(self, job: Job, stop: threading.Event) -> Pictures:
        pictures = self._decode(job, stop)
        return _without_held_back(pictures) if job["live"] and self._target.startswith("rtsp") else pictures

    def _decode(self, job: Job, stop: threading.Event) -> Pictures:
        warning = None
        if self._target.startswith("rtsp") and gstreamer.has_jetson_decoder():
            has_decoded = False
            try:
                with closing(self._decode_in_hardware(job, stop)) as pictures:
                    for picture in pictures:
                        has_decoded = True
                        yield picture
                if stop.is_set():
                    return
                raise GrabError(SILENT)  # rtspsrc takes a lost connection for the end of the stream
            except GrabError as error:
                if has_decoded or error.is_unreachable:
                    raise
                warning = f"Decoding {self.name} on the CPU: the hardware decoder failed. {self._scrubbed(error)}"
        with closing(grab({**job, "address": self._target}, stop)) as pictures:
            for number, picture in enumerate(pictures):
                if number == 0 and warning:  # only now is it clear that the camera was not at fault
                    log.warning("%s", warning)
                yield picture

    def _decode_in_hardware(self, job: Job, stop: threading.Event) -> Pictures:
        decoding = gstreamer.job(gstreamer.rtsp(self._target), self._options.needed_side, self._is_in_order)
        try:
            yield from grab({**job, **decoding}, stop)
        except GrabError as error:
            if str(error) != REORDERED:
                raise
            log.info("%s sends B-frames, which delay each picture. Turn them off in the camera if you can.", self.name)
            self._is_in_order = False
            yield from self._decode_in_hardware(job, stop)


def _without_held_back(pictures: Pictures) -> Pictures:
    """A decoder keeps its last pictures until more data comes or the connection ends, so a pause ends in old ones."""
    previous = fresh_from = -math.inf
    was_flowing = False  # a camera that is always this slow has not paused
    with closing(pictures):
        for picture in pictures:
            now = time.monotonic()
            is_flowing = now - previous < _PAUSE_S
            has_given = previous >= fresh_from  # or a stream that comes in bursts would be withheld for ever
            if was_flowing and has_given and not is_flowing:
                fresh_from = now + _FLUSH_S
            previous, was_flowing = now, is_flowing
            if now >= fresh_from:
                yield picture
            elif picture.pixels:
                picture.request()  # in place of the one that is withheld


def _has_host(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
