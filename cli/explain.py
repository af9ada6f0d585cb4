"""fruitjet explain"""

from pathlib import Path
from typing import Optional, Tuple

import click

from fruitjet.cli.export import code_option
from fruitjet.cli.options import CHECKPOINT, FRACTION, PATH, needs_extra, output_option
from fruitjet.cli.output import refuse_overwriting
from fruitjet.core.files import replacing


@click.command("explain")
@click.argument("checkpoint", type=CHECKPOINT)
@click.argument("photo", type=PATH)
@output_option(".jpeg", ".jpg", ".png", text="The .jpg or .png file to write.")
@click.option("--features", is_flag=True, help="Show feature maps in place of the heat map.")
@click.option(
    "--layer", "layers", type=int, multiple=True, help="From 0. May be repeated.  [default: those that the head reads]"
)
@click.option("--class", "classes", metavar="NAME", multiple=True, help="Explain this class only. May be repeated.")
@click.option("--conf", type=FRACTION, default=0.25, help="Explain the scores above this.")
@click.option("--size", type=click.IntRange(64, 2048), help="The input's long side.  [default: the trained size]")
@code_option
@needs_extra("export")
def command(
    checkpoint: Path,
    photo: Path,
    output: Path,
    features: bool,
    layers: Tuple[int, ...],
    classes: Tuple[str, ...],
    conf: float,
    size: Optional[int],
    code: Optional[Path],
) -> None:
    """Draw where CHECKPOINT (or an ONNX file) looks in PHOTO, as a Grad-CAM heat map, or draw its feature maps.

    \b
    Example: fruitjet explain strawberry photo.jpg -o heat.jpg
    """
    from fruitjet.core.images import read_image
    from fruitjet.runtime.drawing import encode_image
    from fruitjet.workflows.explanation_torch import Explainer

    if features and classes:
        raise click.UsageError("Feature maps are the same for every class. Leave out --class.")
    refuse_overwriting(output, checkpoint, photo)
    explainer = Explainer(checkpoint, read_image(photo), size, code)
    picture = explainer.feature_grid(layers) if features else explainer.heat_map(layers, classes, conf)
    with replacing(output) as partial:
        partial.write_bytes(encode_image(picture, output.suffix))
    click.echo(f"Wrote {output}.")
