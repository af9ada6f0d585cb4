"""fruitjet build"""

from pathlib import Path
from typing import Any, Dict, Optional, Tuple

import click

from fruitjet.cli.options import (
    PATH,
    capture_options,
    precision_option,
    shape_option,
    size_option,
    take_capture_options,
)
from fruitjet.cli.output import show_progress


@click.command("build")
@click.argument("model", type=PATH)
@precision_option
@size_option
@shape_option
@click.option("--source", metavar="SOURCE", help="Fit the engine to this source's frames.  [default: a square]")
@click.option("--rebuild", is_flag=True, help="Build even if an engine, or a failure, is cached.")
@capture_options
def command(
    model: Path,
    precision: Optional[str],
    size: Optional[int],
    shape: Optional[Tuple[int, int]],
    source: Optional[str],
    rebuild: bool,
    **capture: Any,
) -> None:
    """Build, check and cache a TensorRT engine ahead of time, and print its path.

    \b
    Example: fruitjet build model.onnx --source csi:0
    """
    from fruitjet.engines.tensorrt.installation import require_tensorrt

    require_tensorrt()
    from fruitjet.core.card import read_card
    from fruitjet.core.letterbox import Shape
    from fruitjet.engines.base import EngineRequest
    from fruitjet.engines.tensorrt.engine import TensorRTEngine
    from fruitjet.runtime.sources import open_source
    from fruitjet.workflows.detection import read_first_frame
    from fruitjet.workflows.models import resolve_model

    fit: Dict[str, Any] = {}
    if source:
        with read_first_frame(open_source(source, take_capture_options(capture))) as opened:
            fit = opened.fit
    with show_progress() as progress:
        model = resolve_model(model, progress)
        exact_shape = None if shape is None else Shape(*shape)
        request = EngineRequest(model, read_card(model), precision, size, exact_shape, progress=progress, **fit)
        engine = TensorRTEngine(request, rebuild)
    engine.close()
    for fallback in engine.info.fallbacks:
        click.echo(f"WARNING: {fallback}", err=True)
    click.echo(f"Ready and checked: {engine.info}", err=True)
    click.echo(click.format_filename(engine.entry.plan_path))
