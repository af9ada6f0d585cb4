"""Everything that one run of `detect` writes: its own files, and the outputs that it shares with `serve`."""

import logging
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Any, List, Optional, Tuple

from fruitjet.core.errors import FruitjetError
from fruitjet.core.files import digest
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.outputs.group import open_outputs
from fruitjet.runtime.outputs.options import OutputOptions
from fruitjet.runtime.outputs.saving import plan_annotated, plan_destinations, protect_json, refuse_inside
from fruitjet.runtime.outputs.writers import FileWriter, FruitCsvWriter, JsonWriter, PhotoWriter, VideoWriter
from fruitjet.runtime.sources import Source
from fruitjet.workflows.detection import DetectionRun

log = logging.getLogger(__name__)


class DetectionOutputs:
    """Refuses harmful names when it is made, and writes nothing until it is entered."""

    def __init__(
        self,
        source: Source,
        options: OutputOptions,
        json_path: Optional[Path] = None,
        csv_path: Optional[Path] = None,
        annotated: Optional[Path] = None,
    ) -> None:
        if options.collect:
            refuse_inside(source, options.collect / "images", "--collect")
        if json_path and not source.is_live:
            protect_json(json_path)
        self.targets = plan_annotated(source, annotated) if annotated else {}
        video = self.targets.get(source.name) if source.is_tracked else None
        self._paths = {kind: path for kind, path in (("json", json_path), ("csv", csv_path), ("video", video)) if path}
        self._source, self._annotated = source, annotated
        self.field_log = FieldLog(None, socket.gethostname(), [source])
        self.group = open_outputs(options, [source], self.field_log.board, self.field_log, is_service=False)

    def __enter__(self) -> "DetectionOutputs":
        with ExitStack() as stack:
            stack.enter_context(self.field_log)
            stack.enter_context(self.group)
            stack.callback(self.field_log.close_rows)  # before the outputs close, so that they get the last events
            self._include_files()
            self._close = stack.pop_all().close
        return self

    def __exit__(self, error_type: Any, *details: Any) -> None:
        self._close()
        for writer in self._file_writers() if error_type else ():
            if writer.file.path.exists():
                log.warning("The results so far are in %s.", writer.file.path)

    def count_for(self, run: DetectionRun, model: Path, hidden: Tuple[str, ...]) -> None:
        """Has the run count in the field log, from which the CSV file and MQTT take their fruit."""
        for source_log in filter(None, self.field_log.sources):
            run.counting = source_log.counting
            conf, iou = run.detector.thresholds.conf, run.detector.thresholds.iou
            settings = {"model": model.stem, "model_hash": digest(model), "conf": conf, "iou": iou}
            self.field_log.note_settings({**settings, "hidden": list(hidden), "tile": run.detector.tile})

    @property
    def has_failed(self) -> bool:
        """Whether every output has failed, so that there is no point in reading more of a file."""
        return bool(self.group.members) and all(output.loss for output in self.group.members)

    def settle(self, is_whole: bool) -> List[Path]:
        """Gives the files their final names after a run that was not interrupted, and says what was saved."""
        writers = [writer for writer in self._file_writers() if writer.file.path.exists()]
        saved = [each.file.path if each.loss else each.destination.settle(is_whole) for each in writers]
        if self._annotated and not self._source.is_tracked and not self.group.problems()[PhotoWriter.name]:
            saved.append(self._annotated if self._source.is_folder else self.targets[self._source.name])
        folders = (self.group.options.record, self.group.options.collect)
        return saved + [folder for folder in folders if folder and folder.exists()]

    def require_no_loss(self) -> None:
        losses = [output.loss for output in self.group.members if output.loss]
        if losses:
            raise FruitjetError("\n".join(losses))

    def _include_files(self) -> None:
        source, style = self._source, self.group.options.style
        destinations = dict(zip(self._paths, plan_destinations(source, list(self._paths.values()))))
        if "json" in destinations:
            self.group.include(JsonWriter(destinations["json"], source))
        if "csv" in destinations:
            self.group.include(FruitCsvWriter(destinations["csv"], source, self.field_log))
        if "video" in destinations:
            self.group.include(VideoWriter(destinations["video"], source, style))
        elif self.targets:
            self.group.include(PhotoWriter(self.targets, style))

    def _file_writers(self) -> List[FileWriter]:
        return [output for output in self.group.members if isinstance(output, FileWriter)]
