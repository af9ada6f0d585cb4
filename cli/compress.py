"""fruitjet compress"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional

import click

from fruitjet.cli.export import code_option
from fruitjet.cli.options import BACKEND, CHECKPOINT, PATH, needs_extra, output_option, tile_option
from fruitjet.cli.output import refuse_overwriting, show_progress

if TYPE_CHECKING:
    from fruitjet.workflows.compress_torch import Compressed


@click.command("compress")
@click.argument("model", type=CHECKPOINT)
@click.argument("data", type=PATH)
@output_option(".onnx", text="The model file to write, such as fast.onnx.")
@click.option("--speedup", default=2.0, help="How many times the original's frame rate to reach.")
@click.option("--relu", is_flag=True, help="Replace SiLU with ReLU, which TensorRT and INT8 run at no cost.")
@click.option(
    "--size", type=int, help="The long side to time, train and run at.  [default: the trained size, else 640]"
)
@tile_option
@code_option
@click.option(
    "--backend",
    type=BACKEND,
    help="The back end to time.  [default: cpu here, or auto on a board]",
)
@click.option("--on", "destination", metavar="BOARD", help="Take the final timings on this board, over ssh.")
@click.option("--epochs", default=50, help="How many epochs to distil from the original.")
@click.option("--batch", default=8, help="Photos in one step.")
@click.option("--learning-rate", default=0.001, help="The peak learning rate.")
@needs_extra("train")
def command(model: Path, data: Path, output: Path, speedup: float, destination: Optional[str], **keywords: Any) -> None:
    """Prune a model until it is measured to be faster, then recover its accuracy.

    MODEL is a checkpoint or an ONNX file, and DATA holds the labelled photos that it was trained on.

    \b
    Example: fruitjet compress best.pt photos/ --speedup 2 -o fast.onnx
    """
    from fruitjet.cli.boards import connect_for_measuring
    from fruitjet.training.options import TrainOptions
    from fruitjet.training.pruning.chart import chart_path, draw_channels
    from fruitjet.workflows.compress_torch import checkpoint_path, compress

    for written in (output, checkpoint_path(output)):
        refuse_overwriting(written, model)
    how = {name: keywords.pop(name) for name in ("relu", "code", "backend")}
    options = TrainOptions(**keywords)
    board = connect_for_measuring(destination) if destination else None
    with show_progress() as progress:
        result = compress(model, data, output, speedup, options, board=board, progress=progress, **how)
    click.echo(f"Wrote {output} and {checkpoint_path(output)}.")
    if result.pruned:
        draw_channels(result.pruned, chart_path(output))
        click.echo(f"{chart_path(output)} shows each layer's channels. {result.pruned.whole_note}".strip())
    click.echo(f"\n{_table(result)}\n\n{_summary(result, speedup)}")


def _table(result: "Compressed") -> str:
    from fruitjet.core.table import Table

    rows = [
        (
            title,
            f"{fps:.1f}",
            f"{accuracy.map50:.3f}",
            f"{accuracy.map50_95:.3f}",
            f"{card.gflops:.2f}",
            f"{card.parameters:,}",
            f"{megabytes:.1f}",
        )
        for title, (card, fps, accuracy, megabytes) in (("Before", result.before), ("After", result.after))
    ]
    return Table(("", "FPS", "mAP50", "mAP50-95", "GFLOPs", "Parameters", "MB"), rows).to_text()


def _summary(result: "Compressed", wanted: float) -> str:
    accuracy = result.after.accuracy
    shortfall = "" if result.speedup >= wanted else f", short of the {wanted:g} asked for"
    change = 100 * (accuracy.map50 - result.before.accuracy.map50)
    return (
        f"{result.speedup:.2f} times as fast{shortfall}, at size {result.after.card.size}. "
        "On a CPU, FPS is for one core.\n"
        f"mAP50 changed by {change:+.1f} points on the validation photos.\n"
        f"Machine: {result.timing.machine}\nBack end: {result.timing.engine}"
    )
