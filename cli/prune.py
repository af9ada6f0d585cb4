"""fruitjet prune"""

from pathlib import Path
from typing import Any, Optional

import click

from fruitjet.cli.export import code_option
from fruitjet.cli.options import CHECKPOINT, PATH, PRUNING_METHOD, needs_extra, output_option
from fruitjet.cli.output import refuse_overwriting, show_progress
from fruitjet.core.errors import FruitjetError


@click.command("prune")
@click.argument("checkpoint", type=CHECKPOINT)
@click.argument("data", type=PATH, required=False)
@output_option(".safetensors", text="The checkpoint to write, such as pruned.safetensors.")
@click.option("--ratio", default=2.0, help="FLOPs before, divided by FLOPs after.")
@click.option("--method", type=PRUNING_METHOD, default="lamp", help="Ranks channels. taylor and hessian need DATA.")
@click.option("--align", type=click.IntRange(1, 64), default=8, help="Keep a multiple of this many channels.")
@click.option("--refit", is_flag=True, help="Fit the weights that stay to stand in for the rest. Needs DATA.")
@click.option("--sparse-epochs", type=click.IntRange(0), default=0, help="First train with the group penalty on DATA.")
@click.option("--penalty", default=0.0005, help="The strength of that penalty.")
@click.option("--size", type=int, help="The long side of DATA's photos.  [default: the trained size, else 640]")
@code_option
@needs_extra("train")
def command(
    checkpoint: Path,
    data: Optional[Path],
    output: Path,
    sparse_epochs: int,
    penalty: float,
    code: Optional[Path],
    **options: Any,
) -> None:
    """Remove whole channels from a checkpoint or an ONNX file, down to a share of its FLOPs.

    \b
    Example: fruitjet prune best.pt --ratio 2 -o pruned.safetensors
    """
    from fruitjet.export.trainable_torch import load_trainable
    from fruitjet.networks.checkpoints.safetensors_file import save_checkpoint
    from fruitjet.training.pruning import prune
    from fruitjet.training.pruning.chart import chart_path, draw_channels

    refuse_overwriting(output, checkpoint)
    start = load_trainable(checkpoint, code)
    with show_progress() as progress:
        if sparse_epochs:
            from fruitjet.training.pruning.sparsity import train_sparse

            if data is None:
                raise FruitjetError("Sparse training needs labelled photos. Give DATA.")
            sparse = output.with_suffix(".sparse.safetensors")
            refuse_overwriting(sparse, checkpoint)
            prune(start, ratio=options["ratio"], align=options["align"])  # finds a ratio out of reach before training
            start = train_sparse(
                start, data, sparse, sparse_epochs, strength=penalty, size=options["size"], progress=progress
            ).checkpoint
        pruned = prune(start, data, progress=progress, **options)
    save_checkpoint(pruned.checkpoint, output)
    draw_channels(pruned, chart_path(output))
    click.echo(
        f"Wrote {output} and {chart_path(output)}.\n"
        f"{pruned.gflops_before:.2f} to {pruned.gflops_after:.2f} GFLOPs at 640x640, a ratio of {pruned.ratio:.2f}. "
        "Recover its accuracy with fruitjet distill."
    )
    if pruned.left_whole:
        click.echo(pruned.whole_note)
