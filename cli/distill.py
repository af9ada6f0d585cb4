"""fruitjet distill"""

from pathlib import Path
from typing import Any

import click

from fruitjet.cli.options import CHECKPOINT, DISTILLATION_METHOD, PATH, needs_extra
from fruitjet.cli.output import refuse_overwriting
from fruitjet.cli.train import checkpoint_output, run_training, train_options


@click.command("distill")
@click.argument("student")
@click.argument("teacher", type=CHECKPOINT)
@click.argument("data", type=PATH)
@checkpoint_output
@click.option("--method", type=DISTILLATION_METHOD, default="cross-task")
@click.option("--temperature", default=20.0, help="Softens the scores that response distillation compares.")
@click.option("--weight", default=1.0, help="The weight of the distillation loss. The labels' loss has 1.")
@train_options
@needs_extra("train")
def command(
    student: str,
    teacher: Path,
    data: Path,
    output: Path,
    method: str,
    temperature: float,
    weight: float,
    **options: Any,
) -> None:
    """Train a student on labelled photos and on a teacher's predictions.

    TEACHER is a checkpoint or an ONNX file. STUDENT is anything that train takes.

    \b
    Example: fruitjet distill pruned.safetensors best.pt photos/ -o small.safetensors
    """
    from fruitjet.export.trainable_torch import load_trainable
    from fruitjet.training.distillation import Distillation

    refuse_overwriting(output, teacher)
    distillation = Distillation(load_trainable(teacher, options["code"]), method, temperature, weight)
    run_training(student, data, output, distillation, **options)
