"""Opens a command's outputs, and feeds them together."""

from typing import Any, Dict, List, Optional, Sequence

from fruitjet.runtime.frames import Result
from fruitjet.runtime.outputs.base import Output
from fruitjet.runtime.outputs.options import OutputOptions
from fruitjet.runtime.outputs.recording import Recorder
from fruitjet.runtime.sources import Source


class Outputs:
    """Starts its members on entry, and closes them on exit."""

    def __init__(self, options: OutputOptions, members: Sequence[Output]) -> None:
        self.options = options
        self._members = list(members)

    def add(self, source_index: int, result: Result) -> None:
        for output in self._members:
            output.add(source_index, result)

    def problems(self) -> Dict[str, Optional[str]]:
        """For each output that is on, by name: why it is not working, or None."""
        return {output.name: output.problem for output in self._members}

    def __enter__(self) -> "Outputs":
        for output in self._members:
            output.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        for output in self._members:
            output.close()


def open_outputs(options: OutputOptions, sources: Sequence[Source], board: str, field_log: Any) -> Outputs:
    """Raises FruitjetError for settings that can never work. Nothing runs until the result is entered."""
    members: List[Output] = []
    if options.record:
        members.append(Recorder(options.record, round(options.record_cap * 1e9)))
    return Outputs(options, members)
