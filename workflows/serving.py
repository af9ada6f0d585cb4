"""Starts the live service, watches over it, and takes it down."""

import faulthandler
import importlib.util
import logging
import os
import signal
import socket
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Sequence

import numpy as np

from fruitjet.core.files import state_dir
from fruitjet.core.letterbox import PADDING, shape_of
from fruitjet.core.progress import Progress
from fruitjet.runtime import Detector
from fruitjet.runtime.live.models import Models
from fruitjet.runtime.live.pipeline import Pipeline
from fruitjet.runtime.outputs.recording import Recorder
from fruitjet.runtime.service import systemd
from fruitjet.runtime.service.server import Server
from fruitjet.runtime.service.state import ServiceState
from fruitjet.runtime.sources import CaptureOptions, Source
from fruitjet.runtime.telemetry import Telemetry
from fruitjet.runtime.tracking import CountStore

_FIRST_FRAME_S = 10.0
_SAVE_EVERY_S = 2.0
_FROZEN_S = 60.0
_SHUTDOWN_S = 2.7

log = logging.getLogger(__name__)


class Service:
    """Owns the process: `run` belongs on the main thread, and the process should end when it returns."""

    def __init__(self, files: Dict[str, Path], sources: Sequence[Source], recorder: Optional[Recorder]) -> None:
        store = CountStore(state_dir() / "counts.json")
        pipeline = Pipeline(sources, store.load())
        self._state = ServiceState(pipeline, Models(files, pipeline), Telemetry(), store, recorder)

    def run(self, listener: socket.socket, token: Optional[str], load: Callable[[], None]) -> int:
        """Serves until SIGTERM or Ctrl-C, which give 0, or until a worker fails, which gives 1."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        status = 1
        with ExitStack() as workers:
            try:
                self._start(workers)
                server = Server(listener, self._state, token)
                server.start()
                load()
                server.model_loaded.set()
                systemd.report_ready()
                log.error("%s Exiting, to be restarted.", self._watch(server))
            except KeyboardInterrupt:
                status = 0
            finally:
                _exit_soon(status)
                self._state.save_counts()
        return status

    def load(self, capture: CaptureOptions, progress: Progress, **detector_options: Any) -> None:
        models = self._state.models
        images = self._first_images(capture)
        has_folder = any(channel.source.kind == "folder" for channel in self._state.pipeline.channels)
        frames = [] if has_folder else [shape_of(image) for image in images]

        def open_detector(path: Path) -> Detector:
            return Detector(path, frames=frames, sample=images[0], progress=report, **detector_options)

        def report(stage: str, done: int, total: int) -> None:
            if models.running is None:
                models.stage = stage
                systemd.report_starting(stage)
                progress(stage, done, total)

        models.load(open_detector, images[0])

    def _start(self, workers: ExitStack) -> None:
        state = self._state
        workers.callback(state.telemetry.close)
        workers.callback(state.models.close)
        state.telemetry.start()
        if state.recorder is not None:
            state.recorder.start()
            workers.callback(state.recorder.close)
            state.pipeline.listeners.append(state.recorder.add)
        state.pipeline.start()
        workers.callback(state.pipeline.close)

    def _first_images(self, capture: CaptureOptions) -> List[np.ndarray]:
        """A frame of each source that gives one in time, or else a blank of the likeliest size."""
        feeds = [channel.feed for channel in self._state.pipeline.channels]
        # Only TensorRT is tied to the aspect that it starts with, so only then is a slow camera worth waiting for.
        deadline = time.monotonic() + (_FIRST_FRAME_S if importlib.util.find_spec("tensorrt") else 0)
        while not all(feed.peek() for feed in feeds) and time.monotonic() < deadline:
            time.sleep(0.02)
        width, height = capture.size or (1280, 720)
        blank = np.full((width, height, 3) if capture.rotate % 180 else (height, width, 3), PADDING, np.uint8)
        images = [frame.image for frame in (feed.peek() for feed in feeds) if frame]
        return images + [blank] * (len(feeds) - len(images))

    def _watch(self, server: Server) -> str:
        """Returns only with what went wrong."""
        while server.is_alive():
            # A driver call that hangs holding the GIL stops this loop too; faulthandler's timer needs no GIL.
            faulthandler.dump_traceback_later(_FROZEN_S, exit=True)
            fault = self._state.pipeline.fault()
            if fault:
                return fault
            systemd.report_alive()
            self._state.save_counts()
            server.join(_SAVE_EVERY_S)
        return "The HTTP server has stopped."


def _exit_soon(status: int) -> None:
    """A hung worker cannot be closed, but ending the process frees its camera or GPU all the same."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    deadline = threading.Timer(_SHUTDOWN_S, os._exit, [status])
    deadline.daemon = True
    deadline.start()
