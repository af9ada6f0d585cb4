"""What every source offers, and the two ways in which files are played."""

import hmac
import os
import threading
import time
from abc import ABC, abstractmethod
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Generator, NamedTuple, Optional, Union

from fruitjet.runtime import ahead
from fruitjet.runtime.ahead import SharedGenerator
from fruitjet.runtime.frames import Frame

Frames = Generator[Frame, None, None]


class Offer(NamedTuple):
    """A frame that has arrived in a camera's own process. It is copied to ours only on request."""

    number: int
    captured: float


Arrivals = Generator[Union[Frame, Offer], None, None]


class Source(ABC):
    name: str  # safe to show: it holds no password
    kind: str  # "photo", "folder", "video" or "camera"
    path: Optional[Path] = None
    fps: Optional[float] = None
    frame_count: Optional[int] = None  # a video's is what its header claims
    is_simulated = False
    has_key_frames = False  # a camera that may send H.264 or H.265, whose other frames hold only what has changed
    _own_name: Optional[str] = None  # once the user has chosen another

    @property
    def default_name(self) -> str:
        """What it is called unless the user names it."""
        return self._own_name or self.name

    @property
    def is_named(self) -> bool:
        return self._own_name is not None

    def rename(self, name: str) -> None:
        self._own_name, self.name = self.default_name, name

    @property
    def is_live(self) -> bool:
        """A camera: it has no end of its own, and its frames go stale."""
        return self.kind == "camera"

    @property
    def is_video(self) -> bool:
        """A video file, which shows the same objects on every pass."""
        return self.kind == "video"

    @property
    def is_tracked(self) -> bool:
        """A video or a camera: each frame follows from the last, so objects can be tracked and counted."""
        return self.is_live or self.is_video

    @property
    def is_photo(self) -> bool:
        return self.kind == "photo"

    @property
    def is_folder(self) -> bool:
        """Its frames each have their own name and size."""
        return self.kind == "folder"

    @property
    def interval_s(self) -> float:
        """The time from one frame to the next, as the source states it; 0 if it states none."""
        return 1 / self.fps if self.fps else 0

    def identity(self, key: bytes) -> str:
        """What the source is known by across restarts: its given name, or else a hash of its address.

        The hash has a secret `key`, because an address can hold a password in a place where we do not recognise it.
        """
        return self.name if self.is_named else hmac.new(key, os.fsencode(self._address()), "sha256").hexdigest()[:16]

    def _address(self) -> str:
        """The whole address without its password, spelled in one way."""
        return str(self.path.resolve()) if self.path else self.name

    @abstractmethod
    def frames(self) -> Frames:
        """Every frame, in order. Closing the generator, from any thread, releases the source."""

    @abstractmethod
    def live(self, stop: threading.Event) -> Arrivals:
        """Frames at the source's own pace, until `stop` is set or the source fails."""

    def request_frame(self) -> None:  # noqa: B027 (most sources make no offers)
        """From any thread: has `live` give the frame that it last offered, or else the next one."""


def read_ahead(frames: Frames) -> Frames:
    """Runs a generator on another thread, a few frames ahead of the caller."""
    return SharedGenerator(ahead.read_ahead(frames))


def paced(frames: Frames, fps: float, stop: threading.Event) -> Frames:
    """Gives out frames as a camera would: evenly, and stamped with the moment at which they appear."""
    due = time.monotonic()
    with closing(frames):
        for frame in frames:
            due = max(due, time.monotonic() - 1 / fps)  # a long delay is not made up for with a burst
            if stop.wait(due - time.monotonic()):
                return
            yield replace(frame, captured=time.monotonic())
            due += 1 / fps
