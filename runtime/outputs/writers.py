"""The outputs that only `detect` has: JSON lines, the fruit CSV, and the annotated video or photos."""

from functools import partial
from pathlib import Path
from typing import Any, Dict, Optional

from fruitjet.core.files import replacing
from fruitjet.core.images import JPEG_SUFFIXES
from fruitjet.runtime.drawing import Style, annotate, encode_image, encode_jpeg
from fruitjet.runtime.fieldlog.downloads import Origin, fruit_csv, fruit_csv_header, fruit_csv_lines
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.fieldlog.records import Fruit
from fruitjet.runtime.frames import Result
from fruitjet.runtime.outputs.base import QueuedOutput
from fruitjet.runtime.outputs.growing_files import GrowingFile, LineFile, VideoFile
from fruitjet.runtime.outputs.saving import MARK, Destination, marked
from fruitjet.runtime.sources import Source
from fruitjet.runtime.sources.video import USUAL_FPS

_QUEUED_LINES = 2000
_QUEUED_PICTURES = 3
_QUEUED_LIVE_PICTURES = 8  # enough to ride out a memory card's pauses


class FileWriter(QueuedOutput):
    """Writes one growing file, and sends it to the disk every second."""

    file: GrowingFile

    def __init__(self, destination: Destination, source: Source, capacity: int) -> None:
        super().__init__(f"{destination.growing} is incomplete.", capacity, source.is_live)
        self.destination = destination
        destination.growing.parent.mkdir(parents=True, exist_ok=True)

    def _tick(self) -> None:
        self.file.sync()

    def _finish(self) -> None:
        self.file.close()


class JsonWriter(FileWriter):
    """After a failure it tries every later line, so it goes on once the disk has room."""

    name = "json"
    file: LineFile

    def __init__(self, destination: Destination, source: Source) -> None:
        super().__init__(destination, source, _QUEUED_LINES)
        self.file = LineFile(destination.growing)

    def add(self, source_index: int, result: Result) -> None:
        if not self._submit(partial(self.file.write_json, result.to_json())):
            self._report("The disk does not keep up. Use a faster one.")


class FruitCsvWriter(FileWriter):
    """Adds fruit as they are counted, and writes the file again at the end, since some change class on the way."""

    name = "csv"
    file: LineFile

    def __init__(self, destination: Destination, source: Source, field_log: FieldLog) -> None:
        super().__init__(destination, source, capacity=1)
        self.file = LineFile(destination.growing)
        self._field_log = field_log
        self._last_event = 0
        self._has_results = False

    def add(self, source_index: int, result: Result) -> None:
        self._has_results = True

    def _tick(self) -> None:
        self._field_log.save()
        (source_log,) = filter(None, self._field_log.sources)
        events, row = source_log.events(self._last_event, _QUEUED_LINES), source_log.open_row()
        fruit = [_fruit_of(event.data) for event in events if event.kind == "fruit"]
        if row and fruit:
            header = "" if self.file.size() else fruit_csv_header()
            self.file.write(header + fruit_csv_lines(Origin(row.board, row.source, row.id, row.name), fruit))
            self._last_event = events[-1].id
            self.file.sync()

    def _finish(self) -> None:
        self.file.close()
        if self._has_results:
            with replacing(self.file.path) as unfinished, unfinished.open("w", encoding="utf-8", newline="") as file:
                file.writelines(fruit_csv(self._field_log.fruit()))


def _fruit_of(fields: Dict[str, Any]) -> Fruit:
    fields = {**fields, **dict(zip(("left", "top", "right", "bottom"), fields["box"]))}
    return Fruit._make(fields[name] for name in Fruit._fields)


class VideoWriter(FileWriter):
    """A file's every frame, at the file's rate; a camera's frames at the moments when they were taken."""

    name = "video"
    file: VideoFile

    def __init__(self, destination: Destination, source: Source, style: Style) -> None:
        super().__init__(destination, source, _QUEUED_LIVE_PICTURES if source.is_live else _QUEUED_PICTURES)
        self.file = VideoFile(destination.growing, source.fps or USUAL_FPS, comment="" if source.is_live else MARK)
        self._style = style
        self._first_captured: Optional[float] = None

    def add(self, source_index: int, result: Result) -> None:
        self._submit(partial(self._write, result))  # if the encoder is behind a camera, the last picture stays longer

    def _write(self, result: Result) -> None:
        if self._first_captured is None:
            self._first_captured = result.frame.captured
        seconds = result.frame.captured - self._first_captured if self._is_live else None
        # A video cannot go on past a hole, so it ends at the first failure.
        if not self.loss and (seconds is None or self.file.is_due(seconds)):
            self.file.write(annotate(result, style=self._style), seconds)


class PhotoWriter(QueuedOutput):
    name = "photos"

    def __init__(self, targets: Dict[str, Path], style: Style) -> None:
        super().__init__("Not every annotated photo could be saved.", _QUEUED_PICTURES, is_live=False)
        self._targets, self._style = targets, style

    def add(self, source_index: int, result: Result) -> None:
        self._submit_photo(self._write, result)

    def _write(self, result: Result) -> None:
        path = self._targets[result.frame.source]
        suffix = path.suffix.lower()
        encode = encode_jpeg if suffix in JPEG_SUFFIXES else partial(encode_image, suffix=suffix)
        data = marked(encode(annotate(result, style=self._style)))
        # Waiting for the disk is slow, and only matters where there is an older picture to lose.
        with replacing(path, durable=path.exists()) as unfinished:
            unfinished.write_bytes(data)
