"""The `fruitjet` command."""

import importlib
import logging
import os
import sys
from typing import List, Optional

import click

from fruitjet.core.errors import FruitjetError
from fruitjet.core.passwords import hide_passwords

# The summaries are kept here so that --help imports no command.
GROUPS = {
    "Detect and count": {
        "demo": "Serve the bundled strawberry model on a simulated row.",
        "detect": "Detect objects in a photo, folder, video or camera.",
        "serve": "Detect live, with a web page and an API.",
        "counts": "Show the rows that serve has counted, or save them as CSV.",
        "address": "Show the service's address, with a QR code for a phone.",
    },
    "Prepare a model": {
        "export": "Convert a checkpoint or an ONNX file to a model file.",
        "quantize": "Make an INT8 model within an accuracy budget.",
        "build": "Build, check and cache a TensorRT engine.",
        "inspect": "Show a model's classes, cost and supported JetPacks.",
    },
    "Manage boards": {
        "deploy": "Switch boards to a model, roll back, or install fruitjet.",
        "status": "Show each board's model, speed, heat and problems.",
        "doctor": "Check this machine, and say how to fix what is wrong.",
    },
    "Measure": {
        "eval": "Measure a model's accuracy on labelled photos.",
        "bench": "Measure speed, GPU load, power and memory.",
        "explain": "Draw a Grad-CAM heat map, or feature maps, for a photo.",
    },
    "Train and compress": {
        "train": "Train or fine-tune a detector.",
        "prune": "Remove channels to cut a network's FLOPs.",
        "distill": "Train a student network with a teacher's help.",
        "compress": "Prune and distil until a measured speed-up is reached.",
        "recipe": "Run a paper's whole recipe, and tabulate each stage.",
        "sweep": "Repeat a recipe over combinations of its settings.",
    },
}
COMMANDS = tuple(name for group in GROUPS.values() for name in group)


class _Commands(click.Group):
    """Each command is `command` in the module of its name."""

    def list_commands(self, ctx: click.Context) -> List[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> Optional[click.Command]:
        return importlib.import_module(f"fruitjet.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, summaries in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except FruitjetError as error:
            raise click.ClickException(hide_passwords(str(error))) from error
        except click.ClickException as error:
            error.message = hide_passwords(error.message)  # type: ignore[misc]
            raise
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(hide_passwords(f"{where}{error.strerror or error}.")) from error


class _LogFormatter(logging.Formatter):
    """An address can be typed where a file is expected, and is then repeated by code that knows nothing of cameras."""

    def format(self, record: logging.LogRecord) -> str:
        return hide_passwords(super().format(record))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="fruitjet")
def fruitjet() -> None:
    """Run PyTorch fruit detectors on a Jetson, or on any CPU.

    For a command's options and an example, run: fruitjet COMMAND --help
    """


def main() -> None:
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("LC_ALL") != "C.UTF-8":
        # Python 3.6 with no locale, as under systemd, cannot name most files, and click refuses to start.
        start_again = [sys.executable, "-c", f"from {__name__} import main; main()", *sys.argv[1:]]
        os.execve(sys.executable, start_again, {**os.environ, "LC_ALL": "C.UTF-8"})
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the cores that inference needs
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_LogFormatter("%(levelname)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("fruitjet").setLevel(logging.INFO)
    fruitjet(prog_name="fruitjet")
