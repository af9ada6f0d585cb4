"""fruitjet export"""

from pathlib import Path
from typing import Optional

import click

from fruitjet.cli.options import PATH, choice, output_option, together
from fruitjet.cli.output import refuse_overwriting, show_progress

code_option = click.option(
    "--code", type=PATH, metavar="DIR", help="Trust the checkpoint, and run it on the modules in this folder."
)
conversion_options = together(
    click.option("--size", type=int, help="The long side to run at.  [default: the trained size, else 640]"),
    click.option(
        "--names", "names_file", type=PATH, metavar="FILE", help="Class names: one on each line, or a data.yaml."
    ),
    code_option,
    click.option("--layout", metavar="NAME", help="How to read an ONNX file's outputs, where export asks for it."),
)


@click.command("export")
@click.argument("model", type=PATH)
@output_option(".onnx", text="The model file to write, such as model.onnx.")
@conversion_options
@click.option(
    "--format",
    "file_format",
    type=choice("fruitjet", "ultralytics"),
    default="fruitjet",
    help="ultralytics writes that library's output layout and metadata, for use there.",
)
def command(
    model: Path,
    output: Path,
    size: Optional[int],
    names_file: Optional[Path],
    code: Optional[Path],
    layout: Optional[str],
    file_format: str,
) -> None:
    """Convert a checkpoint or ONNX file to a checked model file, or change a model file's size or names.

    \b
    Example: fruitjet export best.pt -o model.onnx
    """
    from fruitjet.evaluation.names import read_names
    from fruitjet.workflows.models import export_for_ultralytics, export_model

    refuse_overwriting(output, model, names_file or model)
    names = None if names_file is None else read_names(names_file)
    export = export_for_ultralytics if file_format == "ultralytics" else export_model
    with show_progress() as progress:
        card = export(model, output, size=size, names=names, code=code, layout=layout, progress=progress)
    click.echo(
        f"Wrote {output}: size {card.size}, {len(card.names)} {'class' if len(card.names) == 1 else 'classes'}, "
        f"{card.parameters / 1e6:.2f} M parameters, {card.gflops:.1f} GFLOPs at 640x640."
    )
