"""fruitjet serve"""

import os
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Sequence, Tuple, Union

import click

from fruitjet.cli import options
from fruitjet.cli.address import print_address
from fruitjet.cli.config import SourceEntry, classes_option, config_option, given_or_configured
from fruitjet.cli.output import show_progress
from fruitjet.cli.output_options import output_options, take_output_options

if TYPE_CHECKING:
    from fruitjet.workflows.serving import SourceConfig

MAX_SOURCES = 16


def source_and_options(metavar: str) -> Callable[[options.Command], options.Command]:
    """All that `serve` takes but the model."""
    return options.together(
        click.argument("source", nargs=-1, metavar=metavar, callback=given_or_configured),
        config_option,
        click.option("--host", default="127.0.0.1", help="0.0.0.0 opens the service to the network, behind a token."),
        click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes any free port."),
        click.option("--name", help="The board's name, in the field log and in MQTT topics.  [default: its host name]"),
        click.option("--gps", metavar="ADDRESS", help="Log each fruit's position from gpsd, or from gpsd://HOST:PORT."),
        click.option(
            "--extra-model", type=options.PATH, multiple=True, help="Another model to switch to. May be repeated."
        ),
        options.threshold_options,
        classes_option,
        options.engine_options,
        options.tile_option,
        options.capture_options,
        output_options,
    )


@click.command("serve")
@click.argument("model", type=options.PATH)
@source_and_options("SOURCE...")
def command(**keywords: Any) -> None:
    """Detect and count live, with a page and an API.

    MODEL is a file, or strawberry for the bundled one. SOURCE is a photo, a folder, a video, usb:0, csi:0, an rtsp://
    or http:// address, gst:PIPELINE, or simulated.

    \b
    Example: fruitjet serve model.onnx csi:0 --host 0.0.0.0
    """
    serve(**keywords)


def serve(
    model: Path,
    source: Sequence[Union[str, SourceEntry]],
    host: str,
    port: int,
    name: Optional[str],
    extra_model: Tuple[Path, ...],
    **keywords: Any,
) -> None:
    from fruitjet.runtime.service.access import remember_address, token_for
    from fruitjet.runtime.service.server import listen
    from fruitjet.workflows.model_kinds import require_model
    from fruitjet.workflows.models import resolve_models
    from fruitjet.workflows.serving import Service, ServiceConfig

    require_model(model)
    sources, outputs = _take_sources(source, keywords), take_output_options(keywords)
    with show_progress() as progress:
        models = resolve_models([model, *extra_model], progress)
    own = {key: keywords.pop(key) for key in ("conf", "iou", "classes", "gps", "config")}
    service = Service(ServiceConfig(name or socket.gethostname(), models, sources, outputs, keywords, **own))
    listener = listen(host, port)
    address = listener.getsockname()[:2]
    remember_address(*address)
    print_address(*address)

    def load() -> None:
        with show_progress() as progress:
            service.load(progress)

    status = service.run(listener, token_for(address[0]), load)
    sys.stderr.flush()
    os._exit(status)  # open streams and a hung engine would hold up the interpreter's own exit


def _take_sources(given: Sequence[Union[str, SourceEntry]], keywords: Dict[str, Any]) -> List["SourceConfig"]:
    """Removes the camera options from `keywords`. A source's own options override them."""
    from fruitjet.workflows.serving import SourceConfig

    if len(given) > MAX_SOURCES:
        raise click.UsageError(f"Give at most {MAX_SOURCES} sources. To show many photos, give their folder.")
    entries = [entry if isinstance(entry, SourceEntry) else SourceEntry(entry) for entry in given]
    sources = [
        SourceConfig(entry.address, entry.name, options.take_capture_options({**keywords, **entry.camera}))
        for entry in entries
    ]
    options.take_capture_options(keywords)
    return sources
