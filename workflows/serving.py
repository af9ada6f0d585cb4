"""Starts the live service, watches over it, and takes it down."""

import faulthandler
import logging
import os
import signal
import socket
import threading
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, Dict, NamedTuple, Optional, Sequence

from fruitjet.core.files import state_dir
from fruitjet.core.progress import Progress
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.fieldlog.gps import Gps
from fruitjet.runtime.frames import Result
from fruitjet.runtime.live.classes import others
from fruitjet.runtime.live.loading import Loader
from fruitjet.runtime.live.models import Model, Models
from fruitjet.runtime.live.pipeline import Pipeline
from fruitjet.runtime.live.settings import KeptSettings, Settings
from fruitjet.runtime.outputs.group import open_outputs
from fruitjet.runtime.outputs.options import OutputOptions
from fruitjet.runtime.service import systemd
from fruitjet.runtime.service.server import Server
from fruitjet.runtime.service.state import ServiceState
from fruitjet.runtime.sources import CaptureOptions, Source, open_source
from fruitjet.runtime.telemetry import Telemetry
from fruitjet.runtime.tiling import resolve_tile

_VIEWED_SIDE = 1280  # enough for the page and for recordings
_WATCH_EVERY_S = 2.0
_FROZEN_S = 60.0
_SHUTDOWN_S = 2.7

log = logging.getLogger(__name__)


class SourceConfig(NamedTuple):
    address: str
    name: Optional[str]
    capture: CaptureOptions


@dataclass(frozen=True)
class ServiceConfig:
    board: str
    models: Dict[str, Path]  # the first one runs
    sources: Sequence[SourceConfig]
    outputs: OutputOptions
    detector: Dict[str, Any]  # keywords of Detector, except the thresholds
    conf: float
    iou: float
    classes: Sequence[str]
    gps: Optional[str]
    config: Optional[Path]  # the YAML file, if one was given


class Service:
    """Owns the process: `run` belongs on the main thread, and the process should end when it returns."""

    def __init__(self, config: ServiceConfig) -> None:
        """Raises FruitjetError for a configuration that can never work. Nothing runs yet."""
        self._config = config
        known = {name: Model.read(path) for name, path in config.models.items()}
        side = _needed_side(config, list(known.values()))
        sources = [open_source(text, replace(camera, needed_side=side), name) for text, name, camera in config.sources]
        gps = None if config.gps is None else Gps(config.gps)
        field_log = FieldLog(state_dir(), config.board, sources, gps)
        pipeline = Pipeline(sources, field_log.sources)
        self._kept = _kept_settings(config, known, sources, field_log)
        models = Models(known, self._kept.restore(known), pipeline)
        outputs = open_outputs(config.outputs, sources, config.board, field_log)
        feeds, captures = [channel.feed for channel in pipeline.channels], [one.capture for one in config.sources]
        loader = Loader(models, feeds, captures, config.detector)
        self._state = ServiceState(pipeline, models, loader, Telemetry(), field_log, outputs, gps)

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
                self._state.log.stop_counting()  # first, because a camera or the engine may hang until the end
        return status

    def load(self, progress: Progress) -> None:
        def report(stage: str, done: int, total: int) -> None:
            systemd.report_starting(" ".join(filter(None, (self._state.models.error, stage))))
            progress(stage, done, total)

        self._state.loader.load(report)

    def _start(self, workers: ExitStack) -> None:
        state = self._state
        state.models.listeners.append(self._record_settings)
        self._record_settings(state.models.settings)
        if state.gps:
            workers.enter_context(state.gps)
        workers.enter_context(state.log)
        workers.callback(state.telemetry.close)
        workers.callback(state.models.close)
        state.telemetry.start()
        workers.enter_context(state.outputs)
        state.pipeline.listeners.append(self._output)
        state.pipeline.start()
        workers.callback(state.pipeline.close)

    def _output(self, index: int, shown: Result) -> None:
        self._state.outputs.add(index, shown, self._state.pipeline.channels[index].unfiltered)

    def _record_settings(self, settings: Settings) -> None:
        model = self._state.models.known[settings.model]
        self._kept.keep(settings)
        self._state.log.note_settings(
            {
                **settings._asdict(),
                "model_hash": model.hash,
                "classes": list(others(model.card.names, settings.hidden)),
                "hidden": list(settings.hidden),
                "tile": resolve_tile(self._config.detector["tile"], model.card.tile),
            }
        )

    def _watch(self, server: Server) -> str:
        """Returns only with what went wrong."""
        while server.is_alive():
            # A driver call that hangs holding the GIL stops this loop too; faulthandler's timer needs no GIL.
            faulthandler.dump_traceback_later(_FROZEN_S, exit=True)
            fault = self._state.pipeline.fault() or self._state.log.fault()
            if fault:
                return fault
            systemd.report_alive()
            self._state.loader.fit_late_cameras()
            server.join(_WATCH_EVERY_S)
        return "The HTTP server has stopped."


def _kept_settings(
    config: ServiceConfig, models: Dict[str, Model], sources: Sequence[Source], field_log: FieldLog
) -> KeptSettings:
    """A service is known by its YAML file, or else by its sources. A new file under a model's name is a new model."""
    service = config.config.resolve() if config.config else sorted(source.identity(b"") for source in sources)
    names = {name: model.card.names for name, model in models.items()}
    configured = Settings.configured(names, config.conf, config.iou, config.classes)
    given = {"model": models[configured.model].hash, "hidden": config.classes}
    return KeptSettings(field_log, str(service), configured, given)


def _needed_side(config: ServiceConfig, models: Sequence[Model]) -> Optional[int]:
    """The longest side of a frame that anything uses. Tiles and frames for labelling need every pixel."""
    options = config.detector
    if config.outputs.collect or any(resolve_tile(options["tile"], model.card.tile) for model in models):
        return None
    return max(_VIEWED_SIDE, options["size"] or 0, *(options["shape"] or ()), *(model.card.size for model in models))


def _exit_soon(status: int) -> None:
    """A hung worker cannot be closed, but ending the process frees its camera or GPU all the same."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    deadline = threading.Timer(_SHUTDOWN_S, os._exit, [status])
    deadline.daemon = True
    deadline.start()
