"""Measures models on a board, whose service is stopped meanwhile and started again however the work ends."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Sequence

from fruitjet.core.images import list_images
from fruitjet.core.letterbox import Shape
from fruitjet.core.progress import Progress
from fruitjet.evaluation.bench.results import Benchmark, Case
from fruitjet.evaluation.datasets import load_dataset
from fruitjet.workflows.benchmarking import Conditions
from fruitjet.workflows.boards.jobs import run_job
from fruitjet.workflows.boards.queries import survey
from fruitjet.workflows.boards.ssh import AGENT, Board, BoardError


class Timing(NamedTuple):
    rates: List[float]  # frames per second, for each model
    machine: str
    engine: str


def run_benchmark_on(board: Board, cases: Sequence[Case], conditions: Conditions, progress: Progress) -> Benchmark:
    """A source that is a file or folder here is copied, as the data is. Any other source is opened on the board."""
    parcel = _Parcel()
    order = conditions._asdict()
    order["cases"] = [case._replace(file=parcel.add(case.file)) for case in cases]  # type: ignore[arg-type]
    order["capture"] = asdict(conditions.capture)
    source = Path(conditions.source)
    if os.path.isfile(source) or os.path.isdir(source):  # noqa: PTH112, PTH113 (pathlib raises for a long pipeline)
        order["source"] = parcel.add(source, list_images(source) if source.is_dir() else ())
    if conditions.data:
        dataset = load_dataset(conditions.data, conditions.split)
        order.update(data=parcel.add(conditions.data, dataset.files), photos=len(dataset.samples))
    return Benchmark.from_json(parcel.send(board, "bench", order, progress))


def frame_rates_on(
    board: Board,
    models: Sequence[Path],
    photos: Sequence[Path],
    frames: Sequence[Shape],
    backend: str,
    progress: Progress,
) -> Timing:
    """Times the models side by side at the first one's size, with engines that suit `frames`."""
    parcel = _Parcel()
    order = {
        "models": [parcel.add(model) for model in models],
        "photos": [parcel.add(photo) for photo in photos],
        "frames": frames,
        "backend": backend,
    }
    return Timing(**parcel.send(board, "rates", order, progress))


class _Parcel:
    """The files that a measurement needs, by their paths in the job's folder."""

    def __init__(self) -> None:
        self._files: Dict[str, Path] = {}

    def add(self, path: Path, related: Sequence[Path] = ()) -> str:
        """Gives the path on the board. The files keep their places relative to each other."""
        places = [os.path.abspath(each) for each in (path, *related)]  # noqa: PTH100 (resolve would follow links)
        names = [f"files{place}" for place in places]
        self._files.update({name: Path(place) for name, place in zip(names, places) if Path(place).is_file()})
        return names[0]

    def send(self, board: Board, verb: str, order: Dict[str, Any], progress: Progress) -> Dict[str, Any]:
        try:
            survey(board).require_space(sum(path.stat().st_size for path in self._files.values()) / 2**20)
            return run_job(board, [*AGENT, verb], self._files, order, progress)
        except BoardError as error:
            raise BoardError(f"{board.name}: {error}") from error
