"""Measurements for a workstation. They run as the service's user, so a later deployment finds their engines."""

import os
import pwd
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Dict

from fruitjet.core.errors import FruitjetError
from fruitjet.core.progress import Progress
from fruitjet.workflows.boards.agent import service


def bench(order: Dict[str, Any], progress: Progress) -> Dict[str, Any]:
    _stop_service_and_drop_root(progress)
    from fruitjet.evaluation.bench.results import Case
    from fruitjet.evaluation.datasets import load_dataset
    from fruitjet.runtime.sources import CaptureOptions
    from fruitjet.workflows.benchmarking import Conditions, run_benchmark

    cases = [Case(name, Path(file), precision, _tupled(shape)) for name, file, precision, shape in order.pop("cases")]
    order["capture"] = CaptureOptions(**{name: _tupled(value) for name, value in order["capture"].items()})
    if order["data"]:
        order["data"] = Path(order["data"])
        if len(load_dataset(order["data"], order["split"]).samples) != order.pop("photos"):
            raise FruitjetError("The copy of the data has other photos. Use relative paths in its data.yaml.")
    return run_benchmark(cases, Conditions(**order), progress).to_json()


def frame_rates(order: Dict[str, Any], progress: Progress) -> Dict[str, Any]:
    _stop_service_and_drop_root(progress)
    from fruitjet.core.card import read_card
    from fruitjet.core.images import read_image
    from fruitjet.core.letterbox import Shape
    from fruitjet.runtime import Detector
    from fruitjet.runtime.telemetry.machine import identify
    from fruitjet.workflows.frame_rates import compare_frame_rates

    models, frames = [Path(model) for model in order["models"]], [Shape(*frame) for frame in order["frames"]]
    backend, size = order["backend"], read_card(models[0]).size

    def open_detector(model: Path) -> Detector:
        return Detector(model, backend=backend, frames=frames, size=size, progress=progress)

    for model in models[1:]:  # a Nano has no memory to build one engine while another is loaded
        open_detector(model).close()
    with ExitStack() as stack:
        detectors = [stack.enter_context(open_detector(model)) for model in models]
        progress("Timing", 0, 0)
        rates = compare_frame_rates(detectors, [read_image(Path(photo)) for photo in order["photos"]])
        return {"rates": rates, "machine": str(identify()), "engine": str(detectors[0].engine.info)}


def _stop_service_and_drop_root(progress: Progress) -> None:
    service.stop(progress)
    user = pwd.getpwnam(service.USER)
    os.initgroups(user.pw_name, user.pw_gid)
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    os.environ.update(service.ENVIRONMENT)


def _tupled(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
