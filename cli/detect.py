"""fruitjet detect"""

import json
import logging
import signal
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Mapping, Optional, Tuple

import click

from fruitjet.cli import options
from fruitjet.cli.config import classes_option
from fruitjet.cli.output import is_stdout, refuse_overwriting, refuse_sharing, show_progress
from fruitjet.cli.output_options import output_options, take_output_options
from fruitjet.core.progress import no_progress

if TYPE_CHECKING:
    from fruitjet.runtime import Result
    from fruitjet.runtime.sources import Source
    from fruitjet.workflows.detection import DetectionRun
    from fruitjet.workflows.detection_outputs import DetectionOutputs

Printer = Callable[["Source", "Result"], None]

log = logging.getLogger(__name__)


@click.command("detect")
@click.argument("model", type=options.PATH)
@click.argument("source_text", metavar="SOURCE")
@options.threshold_options
@classes_option
@options.tile_option
@options.json_option
@options.file_option(
    "--csv", "csv_path", suffixes=(".csv",), text="Write a line for each fruit that a video or a camera counts."
)
@click.option("-o", "--output", type=options.LocalPath(), help="Save the annotated photo, folder or video here.")
@output_options
@options.engine_options
@options.capture_options
def command(
    model: Path,
    source_text: str,
    classes: Tuple[str, ...],
    json_path: Optional[Path],
    csv_path: Optional[Path],
    output: Optional[Path],
    **keywords: Any,
) -> None:
    """Detect objects in every frame of a photo, folder, video or camera.

    Example: fruitjet detect strawberry row.mp4 --json row.jsonl -o annotated.mp4
    """
    from fruitjet.runtime.outputs.saving import input_files
    from fruitjet.runtime.sources import open_source
    from fruitjet.workflows.detection_outputs import DetectionOutputs
    from fruitjet.workflows.model_kinds import require_model

    if is_stdout(output) or is_stdout(csv_path):
        raise click.UsageError("Pictures and the CSV file cannot be printed. For detections, use --json -")
    _on_signals(signal.default_int_handler)
    require_model(model)
    source = open_source(source_text, options.take_capture_options(keywords))
    if csv_path and not source.is_tracked:
        raise click.UsageError("--csv lists the fruit counted in a video or by a camera. For photos, use --json.")
    json_file = None if is_stdout(json_path) else json_path
    for path in filter(None, (json_file, csv_path)):
        refuse_overwriting(path, model, *input_files(source).values())
    outputs = DetectionOutputs(source, take_output_options(keywords), json_file, csv_path, output)
    refuse_sharing(json_file, "-o", output, *outputs.targets.values())
    refuse_sharing(json_file, "--csv", csv_path)

    with outputs:
        printer = _print_json if is_stdout(json_path) else None
        if not (printer or outputs.group.members or source.is_video):
            printer = _print_objects
        run = _detect(model, source, classes, outputs, printer, keywords)
    for path in outputs.settle(is_whole=not run.failure):
        click.echo(f"Saved {click.format_filename(path)}", err=True)
    outputs.require_no_loss()
    if run.failure:
        raise run.failure


def _on_signals(handler: Callable[..., Any]) -> None:
    """A dropped ssh connection sends SIGHUP, which stays ignored under nohup."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def _detect(
    model: Path,
    source: "Source",
    classes: Tuple[str, ...],
    outputs: "DetectionOutputs",
    printer: Optional[Printer],
    detector_options: Mapping[str, Any],
) -> "DetectionRun":
    from fruitjet.core.card import read_card
    from fruitjet.runtime.live.classes import hidden_classes
    from fruitjet.workflows.detection import open_run
    from fruitjet.workflows.models import resolve_model

    with ExitStack() as stack:
        with show_progress() as progress:
            file = resolve_model(model, progress)
            hidden = hidden_classes(classes, read_card(file).names)
            run = stack.enter_context(open_run(file, source, progress=progress, **detector_options))
        outputs.count_for(run, file, hidden)
        click.echo(f"Back end: {run.detector.engine.info}", err=True)
        if source.is_live:
            _on_signals(run.stop)  # a camera has no end of its own, so an interrupt is how a good run ends
            click.echo("Press Ctrl-C to finish.", err=True)
        _feed(run, hidden, outputs, printer)
        _print_summary(run, hidden, to_stderr=printer is _print_json)
    return run


def _feed(
    run: "DetectionRun", hidden: Tuple[str, ...], outputs: "DetectionOutputs", printer: Optional[Printer]
) -> None:
    from fruitjet.runtime.live.classes import without

    source, has_warned = run.source, False
    with ExitStack() as stack:
        progress = no_progress if printer or source.is_photo else stack.enter_context(show_progress())
        for result in stack.enter_context(closing(run.results())):
            shown = without(result, hidden)
            outputs.group.add(0, shown, result)
            if printer:
                printer(source, shown)
            has_warned = has_warned or _warn(run, result)
            progress("Detecting", run.frames_done + 1, source.frame_count or 0)
            if outputs.has_failed and not (source.is_live or printer):
                outputs.require_no_loss()
            del result, shown


def _warn(run: "DetectionRun", result: "Result") -> bool:
    """Says so if a photo is shrunk a lot, or if a camera moves too fast while there is time to slow down."""
    from fruitjet.runtime.tiling import shrink_note

    shape, note = result.frame.shape, None
    if not (run.source.is_tracked or run.detector.tile):
        note = shrink_note(shape, run.detector.input_shape(shape))
    elif run.source.is_live and result.too_fast:
        note = "The camera moves too fast to count reliably. Slow down."
    if note:
        log.warning("%s", note)
    return bool(note)


def _print_json(source: "Source", result: "Result") -> None:
    print(json.dumps(result.to_json()), flush=True)


def _print_objects(source: "Source", result: "Result") -> None:
    """A line for each frame, and for a lone photo a line for each object too."""
    from fruitjet.runtime.tracking import count_objects, distinct

    name = f"Frame {result.frame.number}" if source.is_live else click.format_filename(result.frame.source)
    click.echo(f"{name}: {_tally(count_objects(result.detections, result.names))}")
    for each in distinct(result.detections).to_json(result.names) if source.is_photo else ():
        click.echo("  {label} {score:.2f} at ({0:.0f}, {1:.0f}) to ({2:.0f}, {3:.0f})".format(*each["box"], **each))


def _print_summary(run: "DetectionRun", hidden: Tuple[str, ...], to_stderr: bool) -> None:
    if run.source.is_photo or not run.frames_done:
        return
    totals = {label: count for label, count in run.totals().items() if label not in hidden}
    click.echo(f"{'Counted' if run.source.is_tracked else 'Total'}: {_tally(totals)}", err=to_stderr)
    frames = "1 frame" if run.frames_done == 1 else f"{run.frames_done} frames"
    if run.frames_too_fast:
        log.warning("The camera moved too fast to count reliably in %d of %s.", run.frames_too_fast, frames)
    click.echo(f"{frames} in {run.seconds:.1f} s: {run.frames_done / run.seconds:.1f} FPS", err=True)


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing found"
