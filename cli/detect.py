"""fruitjet detect"""

import json
import signal
import sys
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, List, Mapping, Optional

import click

from fruitjet.cli.options import (
    PATH,
    capture_options,
    engine_options,
    json_option,
    take_capture_options,
    threshold_options,
)
from fruitjet.cli.output import is_stdout, refuse_overwriting, refuse_sharing, show_progress
from fruitjet.core.progress import no_progress

if TYPE_CHECKING:
    from fruitjet.runtime import Result
    from fruitjet.runtime.sources import Source
    from fruitjet.workflows.detection import DetectionRun

Writer = Callable[["Result"], None]


@click.command("detect")
@click.argument("model", type=PATH)
@click.argument("source_text", metavar="SOURCE")
@threshold_options
@json_option
@click.option("-o", "--output", type=PATH, help="Save the annotated photo, folder or video here.")
@engine_options
@capture_options
def command(model: Path, source_text: str, json_path: Optional[Path], output: Optional[Path], **options: Any) -> None:
    """Detect objects in every frame of a photo, folder, video or camera."""
    from fruitjet.runtime.outputs.saving import input_files, media_saver, plan_outputs
    from fruitjet.runtime.sources import open_source
    from fruitjet.workflows.detection import open_run
    from fruitjet.workflows.model_kinds import require_model
    from fruitjet.workflows.models import resolve_model

    if is_stdout(output):
        raise click.BadParameter("pictures cannot be printed. For detections, use --json -", param_hint="-o")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no half-written output is left behind
    require_model(model)
    source = open_source(source_text, take_capture_options(options))
    targets = plan_outputs(source, output) if output else {}
    if json_path and not is_stdout(json_path):
        refuse_overwriting(json_path, model, *input_files(source).values())
        refuse_sharing(json_path, "-o", output, *targets.values())

    with ExitStack() as stack:
        writers = [_json_writer(json_path, source, stack)] if json_path else []
        if output:
            writers.append(stack.enter_context(media_saver(source, targets)))
        with show_progress() as progress:
            run = stack.enter_context(open_run(resolve_model(model, progress), source, progress=progress, **options))
        click.echo(f"Back end: {run.detector.engine.info}", err=True)
        if source.kind == "camera":
            _finish_on_signal(run)
        if writers or source.kind == "video":
            _write_all(run, writers, with_progress=not is_stdout(json_path) and source.kind != "photo")
        else:
            _write_all(run, [partial(_print_result, source.kind)], with_progress=False)
        _print_summary(run, to_stderr=is_stdout(json_path))
        if run.failure:
            raise run.failure
    if output:
        click.echo(f"Saved {output if source.kind == 'folder' else targets[source.name]}", err=True)


def _json_writer(path: Path, source: "Source", stack: ExitStack) -> Writer:
    from fruitjet.runtime.outputs.saving import output_file

    file = sys.stdout
    if not is_stdout(path):
        file = stack.enter_context(stack.enter_context(output_file(path, source)).open("w", encoding="utf-8"))
    return lambda result: print(json.dumps(result.to_json()), file=file, flush=True)


def _finish_on_signal(run: "DetectionRun") -> None:
    """A camera has no end of its own, so an interrupt is how a good run ends."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, run.stop)
    click.echo("Press Ctrl-C to finish.", err=True)


def _write_all(run: "DetectionRun", writers: List[Writer], with_progress: bool) -> None:
    with ExitStack() as stack:
        progress = stack.enter_context(show_progress()) if with_progress else no_progress
        for done, result in enumerate(run.results(), 1):
            for write in writers:
                write(result)
            progress("Detecting", done, run.source.frame_count or 0)


def _print_result(kind: str, result: "Result") -> None:
    """A line for each frame, and for a lone photo a line for each box too."""
    found = result.detections.to_json(result.names)
    name = f"Frame {result.frame.number}" if kind == "camera" else click.format_filename(result.frame.source)
    click.echo(f"{name}: {_tally(Counter(each['label'] for each in found))}")
    if kind == "photo":
        for each in found:
            click.echo("  {label} {score:.2f} at ({0:.0f}, {1:.0f}) to ({2:.0f}, {3:.0f})".format(*each["box"], **each))


def _print_summary(run: "DetectionRun", to_stderr: bool) -> None:
    if run.source.kind == "photo" or not run.frames_done:
        return
    click.echo(f"{'Counted' if run.tracker else 'Total'}: {_tally(run.totals())}", err=to_stderr)
    frames = "1 frame" if run.frames_done == 1 else f"{run.frames_done} frames"
    click.echo(f"{frames} in {run.seconds:.1f} s: {run.frames_done / run.seconds:.1f} FPS", err=True)


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count) or "nothing found"
