"""fruitjet train"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional

import click

from fruitjet.cli.export import code_option
from fruitjet.cli.options import AUGMENTATION, OPTIMIZER, PATH, needs_extra, output_option, tile_option, together
from fruitjet.cli.output import refuse_overwriting, show_progress

if TYPE_CHECKING:
    from fruitjet.training.distillation import Distillation

_POOR_MAP50 = 0.3

log = logging.getLogger(__name__)

checkpoint_output = output_option(".safetensors", text="The checkpoint to write, such as best.safetensors.")
# But for --anchor-free and --code, their names are TrainOptions' fields.
train_options = together(
    click.option("--epochs", default=100, help="Passes over the training photos."),
    click.option("--size", type=int, help="The photos' long side.  [default: the checkpoint's, else 640]"),
    tile_option,
    code_option,
    click.option("--batch", default=16, help="Photos in one step, over all processes."),
    click.option("--optimizer", type=OPTIMIZER, default="adamw"),
    click.option(
        "--learning-rate", type=float, help="The peak learning rate.  [default: 0.002 for adamw, 0.01 for sgd]"
    ),
    click.option(
        "--augment",
        type=AUGMENTATION,
        default="standard",
        help="standard: mosaic, flip, scale and colour. papers: also vertical flip, rotation, shear and noise.",
    ),
    click.option("--validations", default=10, help="Score this many epochs and keep the best. 1 keeps the last."),
    click.option("--anchor-free", is_flag=True, help="Give a YOLOv5 or v7 network an untrained head like YOLOv8's."),
    click.option("--seed", default=0, help="Seeds the starting weights, the order and the augmentation."),
    click.option("--origin", default="", help="Text for the model card: how it was made, credits and licence."),
)


@click.command("train")
@click.argument("network")
@click.argument("data", type=PATH)
@checkpoint_output
@train_options
@needs_extra("train")
def command(network: str, data: Path, output: Path, **options: Any) -> None:
    """Train a detector on labelled photos.

    NETWORK is a checkpoint, an ONNX file, strawberry for the bundled model, or a name such as melon or
    yolov8:width=0.25. After a kill, the same command resumes from the last whole epoch.

    \b
    Example: fruitjet train strawberry photos/ -o mine.safetensors
    """
    run_training(network, data, output, **options)


def run_training(
    network: str, data: Path, output: Path, distillation: Optional["Distillation"] = None, **options: Any
) -> None:
    from accelerate import PartialState

    from fruitjet.networks.catalogue import is_spec
    from fruitjet.training.curves import curves_path
    from fruitjet.training.loop import TrainOptions, train
    from fruitjet.training.preparation import anchor_free, starting_point

    refuse_overwriting(output, Path(network))
    needs_new_head, code = options.pop("anchor_free"), options.pop("code")
    settings = TrainOptions(**options)
    start = starting_point(network, data, settings.seed, code)
    if needs_new_head:
        start = anchor_free(start, settings.seed)
    with show_progress() as progress:
        accuracy = train(start, data, output, settings, distillation=distillation, progress=progress).accuracy
    if PartialState().is_main_process:
        click.echo(
            f"Wrote {output} and {curves_path(output)}.\n"
            f"On the validation photos: mAP50 {accuracy.map50:.3f}, mAP50-95 {accuracy.map50_95:.3f}."
        )
        if accuracy.map50 < _POOR_MAP50:
            log.warning(
                "At that score the model misses or mistakes most objects. Try more --epochs, a larger --size or more "
                "photos%s.",
                ", or start from strawberry or a trained YOLO checkpoint, which need far fewer"
                if is_spec(network)
                else "",
            )
