"""Options that several commands share."""

import os
import re
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Dict, Optional, Sequence, Tuple, TypeVar

import click

from fruitjet.cli.output import ResultFiles, is_stdout, require_writable
from fruitjet.core.errors import FruitjetError
from fruitjet.core.table import FORMATS

if TYPE_CHECKING:
    from fruitjet.runtime.sources import CaptureOptions

Command = TypeVar("Command", bound=Callable[..., Any])


class LocalPath(click.Path):
    """Refuses an address, which would become a folder with a password in its name."""

    def convert(self, value: Any, param: Optional[click.Parameter], ctx: Optional[click.Context]) -> Path:
        if re.search(r"\b(rtsps?|rtmp|https?|mqtts?):/", str(value), re.IGNORECASE):
            self.fail("give a file or a folder on this machine, not an address.", param, ctx)
        return Path(os.fsdecode(super().convert(value, param, ctx)))


PATH = click.Path(path_type=Path)
OUTPUT_FILE = LocalPath(dir_okay=False)
FRACTION = click.FloatRange(0, 1)


class Dimensions(click.ParamType):
    """Two whole numbers with an x between them."""

    def __init__(self, name: str) -> None:
        self.name = name

    def convert(self, value: Any, param: Optional[click.Parameter], ctx: Optional[click.Context]) -> Tuple[int, int]:
        match = re.fullmatch(r"\s*(\d+)\s*[xX*\u00d7]\s*(\d+)\s*", str(value))
        if match is None:
            self.fail(f"{value!r} is not {self.name}.", param, ctx)
        return int(match.group(1)), int(match.group(2))


class _Checkpoint(click.Path):
    def convert(self, value: Any, param: Optional[click.Parameter], ctx: Optional[click.Context]) -> Path:
        from fruitjet.workflows.model_kinds import require_model

        return require_model(Path(value))


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def add_all(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add_all


def choice(*values: str) -> click.Choice:
    return click.Choice(values, case_sensitive=False)


def output_option(*suffixes: str, text: str) -> Callable[[Any], Any]:
    """The suffix is checked, so that a slip cannot replace a file of another kind."""

    def check(ctx: click.Context, option: click.Parameter, output: Path) -> Path:
        if output.suffix.lower() not in suffixes:
            raise FruitjetError(f"The output must end in {' or '.join(suffixes)}, and {output} does not.")
        require_writable(output)
        return output

    return click.option("-o", "--output", type=OUTPUT_FILE, required=True, callback=check, help=text)


class _ResultFile(LocalPath):
    """A file whose suffix must not promise another format. A name with no suffix, such as -, promises none."""

    def __init__(self, suffixes: Sequence[str]) -> None:
        super().__init__(dir_okay=False)
        self._suffixes = suffixes

    def convert(self, value: Any, param: Optional[click.Parameter], ctx: Optional[click.Context]) -> Path:
        path = super().convert(value, param, ctx)
        if path.suffix.lower() not in ("", *self._suffixes):
            endings = " or ".join(self._suffixes)
            raise FruitjetError(
                f"This option cannot write a {path.suffix} file such as {path}. End its name in {endings}."
            )
        if not is_stdout(path):
            require_writable(path)
        return path


def file_option(*names: str, suffixes: Sequence[str], text: str, multiple: bool = False) -> Callable[[Any], Any]:
    """A file for results, which is checked before the command starts its work."""
    return click.option(*names, type=_ResultFile(suffixes), multiple=multiple, help=text)


def needs_extra(extra: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Goes on a command's function, before its options, so that --help works without the extra."""

    def guard(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def guarded(**keywords: Any) -> None:
            from fruitjet.workflows.extras import require_extra

            require_extra(extra, "This command", "run it there.")
            command(**keywords)

        return guarded

    return guard


CHECKPOINT = _Checkpoint()
BACKEND = choice("auto", "tensorrt", "cuda", "cpu", "openvino")
PRECISION = choice("fp32", "fp16", "bf16", "int8")
OPTIMIZER = choice("adamw", "sgd")
AUGMENTATION = choice("standard", "papers", "none")
PRUNING_METHOD = choice("lamp", "group", "l1", "taylor", "hessian")
DISTILLATION_METHOD = choice("cross-task", "block-correlation", "response")

backend_option = click.option("--backend", type=BACKEND, default="auto", help="Force a back end.")
size_option = click.option("--size", type=int, help="The input's long side.  [default: the model's]")
shape_option = click.option("--shape", type=Dimensions("HEIGHTxWIDTH"), help="The exact input, such as 384x640.")
precision_option = click.option(
    "--precision", type=PRECISION, help="[default: the fastest that model and device allow]"
)
tile_option = click.option(
    "--tile",
    type=click.IntRange(0),
    metavar="PIXELS",
    help="Cut large pictures into overlapping tiles with this side; 0 uses them whole.  [default: the model's]",
)

# Their names are Detector's keywords.
engine_options = together(backend_option, precision_option, size_option, shape_option)
threshold_options = together(
    click.option("--conf", type=FRACTION, default=0.25, help="Keep boxes that score above this."),
    click.option("--iou", type=FRACTION, default=0.45, help="Drop a box that overlaps a better one by more than this."),
)
json_option = file_option(
    "--json", "json_path", suffixes=(".json", ".jsonl", ".ndjson"), text="Write JSON to this file; - prints it."
)
result_options = together(
    json_option,
    file_option(
        "--report", "report_path", suffixes=(".html", ".htm"), text="Write an HTML page of figures and charts."
    ),
    file_option(
        "--table",
        "table_paths",
        suffixes=tuple(FORMATS),
        multiple=True,
        text="Write the table as .csv, .md or .tex. Repeatable.",
    ),
    click.option(
        "--charts",
        "charts_folder",
        type=LocalPath(file_okay=False),
        help="Write each chart to this folder, as an SVG file.",
    ),
)
capture_options = together(
    click.option("--camera-size", type=Dimensions("WIDTHxHEIGHT"), help="Ask a USB or CSI camera for this size."),
    click.option("--camera-fps", type=click.FloatRange(1, 1000), help="Ask a USB or CSI camera for this rate."),
    click.option("--camera-format", type=choice("mjpg", "yuyv"), help="Ask a USB camera for this format."),
    click.option("--flip", type=choice("horizontal", "vertical"), help="Mirror each frame."),
    click.option("--rotate", type=choice("0", "90", "180", "270"), default="0", help="Turn each frame clockwise."),
)


def take_capture_options(keywords: Dict[str, Any]) -> "CaptureOptions":
    """Removes the values of `capture_options` from a command's keywords."""
    from fruitjet.runtime.sources import CaptureOptions

    size, fps, pixel_format = (keywords.pop(f"camera_{name}") for name in ("size", "fps", "format"))
    return CaptureOptions(size, fps, pixel_format, keywords.pop("flip"), int(keywords.pop("rotate")))


def take_result_files(keywords: Dict[str, Any]) -> ResultFiles:
    """Removes the values of `result_options` from a command's keywords."""
    return ResultFiles(*map(keywords.pop, ResultFiles._fields))
