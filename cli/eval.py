"""fruitjet eval"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional

import click

from fruitjet.cli.options import PATH, engine_options, result_options, take_result_files, tile_option
from fruitjet.cli.output import show_progress

if TYPE_CHECKING:
    from fruitjet.core.progress import Progress
    from fruitjet.evaluation.accuracy import Accuracy
    from fruitjet.evaluation.datasets import Dataset

log = logging.getLogger(__name__)


@click.command("eval")
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option("--split", default="val", help="train, val or test. Data with no splits is scored whole.")
@result_options
@engine_options
@tile_option
def command(model: Path, data: Path, split: str, **options: Any) -> None:
    """Measure MODEL's accuracy on DATA, a set of labelled photos.

    The labels may be YOLO, Pascal VOC, COCO, LabelMe, CVAT, Supervisely or CSV. If most of their objects would be too
    small to find, the photos are cut into tiles.

    \b
    Example: fruitjet eval model.onnx data/ --report report.html
    """
    from fruitjet.evaluation.datasets import load_dataset, name_of
    from fruitjet.evaluation.report.accuracy import accuracy_charts, accuracy_table, render_report
    from fruitjet.workflows.model_kinds import require_model
    from fruitjet.workflows.models import resolve_model

    files = take_result_files(options)
    require_model(model)
    with show_progress() as progress:
        progress("Reading labels", 0, 0)
        dataset = load_dataset(data, split)
        files.check(model, data, *dataset.files)
        accuracy = _measure(resolve_model(model, progress), dataset, progress, **options)

    for note in accuracy.notes:
        log.warning(note)
    setting = _setting(accuracy)
    if not files.uses_stdout:
        click.echo(f"{setting}\n\n{_summary(accuracy)}")
    files.write(
        accuracy.to_json(),
        accuracy_table(accuracy),
        charts=lambda: accuracy_charts(accuracy),
        page=lambda: render_report(accuracy, f"{model.name} on {name_of(data)}", setting),
    )


def _measure(model: Path, dataset: "Dataset", progress: "Progress", tile: Optional[int], **engine: Any) -> "Accuracy":
    from fruitjet.core.card import read_card
    from fruitjet.core.images import read_image
    from fruitjet.evaluation.accuracy import evaluate
    from fruitjet.evaluation.tile_choice import choose_tile
    from fruitjet.runtime import Detector

    card = read_card(model)
    size = max(card.fixed_shape or engine["shape"] or [engine["size"] or card.size])
    tile, note = choose_tile(dataset, size, tile, card.tile)
    if note:
        log.warning(note)
    frames, sample = sorted({sample.shape for sample in dataset.samples}), read_image(dataset.samples[0].image)
    with Detector(model, tile=tile or 0, frames=frames, sample=sample, progress=progress, **engine) as detector:
        return evaluate(detector, dataset, progress)


def _setting(accuracy: "Accuracy") -> str:
    from fruitjet.evaluation.datasets.dataset import describe_photos

    dataset, engine = accuracy.dataset, accuracy.engine
    long_side = "" if engine.shape else f", with a long side of {accuracy.size}"
    tiles = f", in tiles of {accuracy.tile} pixels" if accuracy.tile else ""
    photos = describe_photos(len(dataset.samples), dataset.split)
    return f"{dataset.form} labels for {photos}\nRun on {engine}{long_side}{tiles}."


def _summary(accuracy: "Accuracy") -> str:
    from fruitjet.evaluation.report.accuracy import DETAILS_NOTE, accuracy_table

    scores, details = (part.to_text() for part in accuracy_table(accuracy).parts(6))
    return (
        f"{scores}\n\n{details}\n\n"
        f"Precision, recall, F1 and counts are at IoU 0.5 and --conf {accuracy.confidence:g}, where F1 is best.\n"
        f"{accuracy.detection_limit}\n{DETAILS_NOTE}"
    )
