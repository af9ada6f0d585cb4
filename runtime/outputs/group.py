"""Opens a command's outputs, and feeds them together."""

import time
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence

from fruitjet.core.errors import FruitjetError
from fruitjet.core.files import state_dir
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.frames import Result
from fruitjet.runtime.outputs.base import Output
from fruitjet.runtime.outputs.collecting import Collector, PreLabeller, frame_name
from fruitjet.runtime.outputs.dataset import GrowingDataset
from fruitjet.runtime.outputs.options import OutputOptions
from fruitjet.runtime.outputs.recording import Recorder
from fruitjet.runtime.sources import Source

_SERVICE_CLOSE_S = 1.2  # a disk or a broker that hangs must not hold up the service's exit
_USUAL_COLLECT_CAP = 1.0


class Outputs:
    """Starts its members on entry. On exit it waits for them to finish, for at most `patience` seconds."""

    def __init__(
        self, options: OutputOptions, members: List[Output], dataset: GrowingDataset, patience: Optional[float]
    ) -> None:
        self.options = options
        self.members = members
        self._dataset, self._patience = dataset, patience

    def include(self, output: Output) -> None:
        """Adds a member after entry."""
        self.members.append(output)
        output.start()

    def add(self, source_index: int, shown: Result, unfiltered: Optional[Result] = None) -> None:
        """`unfiltered` is the same result with the classes that are hidden."""
        for output in self.members:
            output.add(source_index, unfiltered if unfiltered and output.needs_every_class else shown)

    def problems(self) -> Dict[str, Optional[str]]:
        """For each output that is on, by name: why it is not working, or None."""
        return {output.name: output.problem for output in self.members}

    def save_frame(self, result: Result) -> Path:
        """Adds a frame to the data set for labelling, however sure the model is. It waits for the disk."""
        try:
            return self._dataset.add(frame_name(result.frame), result)
        except OSError as error:
            raise FruitjetError(f"Cannot save the frame in {self._dataset.folder}: {error.strerror}.") from error

    def __enter__(self) -> "Outputs":
        for output in self.members:
            output.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        for output in self.members:
            output.stop()
        started = time.monotonic()
        for output in self.members:
            output.join(self._patience and max(0, started + self._patience - time.monotonic()))


def open_outputs(
    options: OutputOptions, sources: Sequence[Source], board: str, field_log: FieldLog, is_service: bool = True
) -> Outputs:
    """Raises FruitjetError for settings that can never work. Nothing runs until the result is entered."""
    is_live = is_service or sources[0].is_live
    labels_every_photo = not (is_service or sources[0].is_tracked)
    cap = options.collect_cap or (None if labels_every_photo else _USUAL_COLLECT_CAP)
    dataset = GrowingDataset(options.collect or state_dir() / "collected", round(cap * 1e9) if cap else None)
    members: List[Output] = []
    if options.record:
        if not is_live:
            raise FruitjetError("--record is for cameras. To keep the results of a file, use --json and -o.")
        members.append(Recorder(options.record, round(options.record_cap * 1e9), options.style))
    if options.mqtt:
        from fruitjet.runtime.outputs.broker import Broker
        from fruitjet.runtime.outputs.mqtt import MqttPublisher

        members.append(MqttPublisher(Broker.parse(options.mqtt, options.mqtt_ca), board, sources, field_log.sources))
    if options.collect:
        dataset.description()  # refuses somebody else's data set
        members.append(
            PreLabeller(dataset) if labels_every_photo else Collector(dataset, sources, options.collect_every, is_live)
        )
    return Outputs(options, members, dataset, _SERVICE_CLOSE_S if is_service else None)
