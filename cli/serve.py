import os
import sys
from pathlib import Path
from typing import Any, Callable, Optional, Tuple

import click

from fruitjet.cli import options
from fruitjet.cli.address import print_address
from fruitjet.cli.config import config_option, given_or_configured
from fruitjet.cli.output import show_progress

MAX_SOURCES = 16


def source_and_options(metavar: str) -> Callable[[options.Command], options.Command]:
    """All that `serve` takes but the model."""
    return options.together(
        click.argument("source", nargs=-1, metavar=metavar, callback=given_or_configured),
        config_option,
        click.option("--host", default="127.0.0.1", help="0.0.0.0 opens the service to the network, behind a token."),
        click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes any free port."),
        click.option(
            "--extra-model", type=options.PATH, multiple=True, help="Another model to switch to. May be repeated."
        ),
        options.threshold_options,
        options.engine_options,
        options.capture_options,
        click.option(
            "--record", type=click.Path(file_okay=False, path_type=Path), help="Keep detections and video here."
        ),
        click.option("--record-cap", type=click.FloatRange(0.004, 1e6), default=2.0, help="The most to keep, in GB."),
    )


@click.command("serve")
@click.argument("model", type=options.PATH)
@source_and_options("SOURCE...")
def command(**keywords: Any) -> None:
    """Detect live, with a page and an API.

    MODEL is a file, or strawberry for the bundled one. SOURCE is a photo, a folder, a video, usb:0, csi:0, an rtsp://
    or http:// address, gst:PIPELINE, or simulated.
    """
    serve(**keywords)


def serve(
    model: Path,
    source: Tuple[str, ...],
    host: str,
    port: int,
    extra_model: Tuple[Path, ...],
    record: Optional[Path],
    record_cap: float,
    **keywords: Any,
) -> None:
    from fruitjet.runtime.outputs.recording import Recorder
    from fruitjet.runtime.service.access import remember_address, token_for
    from fruitjet.runtime.service.server import listen
    from fruitjet.runtime.sources import open_source
    from fruitjet.workflows.model_kinds import require_model
    from fruitjet.workflows.models import resolve_models
    from fruitjet.workflows.serving import Service

    if len(source) > MAX_SOURCES:
        raise click.UsageError(f"Give at most {MAX_SOURCES} sources. To show many photos, give their folder.")
    require_model(model)
    capture = options.take_capture_options(keywords)
    sources = [open_source(text, capture) for text in source]
    with show_progress() as progress:
        files = resolve_models([model, *extra_model], progress)
    service = Service(files, sources, Recorder(record, round(record_cap * 1e9)) if record else None)
    listener = listen(host, port)
    address = listener.getsockname()[:2]
    remember_address(*address)
    print_address(*address)

    def load() -> None:
        with show_progress() as progress:
            service.load(capture, progress, **keywords)

    status = service.run(listener, token_for(address[0]), load)
    sys.stderr.flush()
    os._exit(status)  # open streams and a hung engine would hold up the interpreter's own exit
