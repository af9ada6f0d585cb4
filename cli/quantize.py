"""fruitjet quantize"""

from pathlib import Path
from typing import Any, Dict

import click

from fruitjet.cli.options import PATH, output_option, size_option, tile_option
from fruitjet.cli.output import refuse_overwriting, show_progress
from fruitjet.core.table import Table

_ROWS = {"fp32": "FP32", "cpu": "INT8, CPU", "tensorrt": "INT8, TensorRT"}
_COLUMNS = ("map50", "map50_95", "drop", "layers")


@click.command("quantize")
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@output_option(".onnx", text="The file to write, such as model-int8.onnx.")
@click.option("--max-drop", default=1.0, metavar="POINTS", help="The most mAP50, and mAP50-95, to lose. 1 is 0.01.")
@size_option
@tile_option
def command(model: Path, data: Path, output: Path, **options: Any) -> None:
    """Make an INT8 model within an accuracy budget. DATA is a labelled data set, or a folder of photos.

    \b
    Example: fruitjet quantize model.onnx data/ -o model-int8.onnx
    """
    from fruitjet.export.int8.quantize import quantize
    from fruitjet.workflows.models import resolve_model

    refuse_overwriting(output, model)
    with show_progress() as progress:
        card = quantize(resolve_model(model, progress), data, output, progress=progress, **options)
    tiles = f", in tiles of {card.tile} pixels" if card.tile else ""
    click.echo(f"Wrote {output}: size {card.size}{tiles}.\n{_table(card.accuracy or {})}")


def _table(accuracy: Dict[str, Any]) -> str:
    labelled = accuracy["against"] == "labels"
    measure, drop = ("Accuracy", "Drop") if labelled else ("There are no labels. Agreement with FP32", "Est. drop")
    rows = []
    for key, title in _ROWS.items():
        map50, map50_95, lost, layers = (accuracy.get(f"{key}_{name}") for name in _COLUMNS)
        rows.append([title, f"{map50:.4f}", f"{map50_95:.4f}", *((f"{lost:.2f}", str(layers)) if layers else ("", ""))])
    return (
        f"{measure} on {accuracy['data']} ({accuracy['photos']} photos), which played no part in any choice:\n\n"
        f"{Table(['', 'mAP50', 'mAP50-95', drop, 'INT8 layers'], rows).to_text()}\n\n"
        "Drops are in points. TensorRT's rounding was simulated on the CPU: run eval on the GPU to confirm."
    )
