"""fruitjet inspect"""

from pathlib import Path
from typing import Any, Dict, Iterator, Optional, Tuple

import click

from fruitjet.cli.options import PATH, json_option
from fruitjet.cli.output import is_stdout, refuse_overwriting, show_progress, write_json
from fruitjet.core.errors import ModelError
from fruitjet.core.progress import Progress

Report = Dict[str, Any]


@click.command("inspect")
@click.argument("model", type=PATH)
@json_option
def command(model: Path, json_path: Optional[Path]) -> None:
    """Show a model's card and cost, and which JetPacks can build it.

    \b
    Example: fruitjet inspect strawberry
    """
    refuse_overwriting(json_path, model)
    with show_progress() as progress:
        report = _inspect(model, progress)
    if json_path is not None:
        write_json(json_path, report)
    if not is_stdout(json_path):
        for label, value in (*_card_lines(report), *_graph_lines(report)):
            click.echo(f"{label:<13}{value}")
        for paragraph in filter(None, (*report["notes"], report.get("problem"))):
            click.echo(f"\n{paragraph}")


def _inspect(model: Path, progress: Progress) -> Report:
    from fruitjet.export.inspection import inspect_conversion, inspect_model_file, inspect_unconverted
    from fruitjet.runtime.bundled import locate_model
    from fruitjet.workflows.model_kinds import Kind, kind_of
    from fruitjet.workflows.models import resolve_model

    if kind_of(locate_model(model)) is not Kind.FOREIGN_ONNX:
        return inspect_model_file(resolve_model(model, progress))
    try:
        model_file = resolve_model(model, progress)
    except ModelError as error:
        return inspect_unconverted(model, problem=str(error))
    return inspect_conversion(model, model_file)


def _card_lines(report: Report) -> Iterator[Tuple[str, str]]:
    names, fixed = report["names"], report.get("fixed_shape")
    yield "Origin", report.get("origin", "an ONNX file that cannot be converted; see below")
    yield "Classes", f"{len(names)}: {', '.join(names)}" if names else "unknown"
    if fixed:
        yield "Input", "{}x{} only".format(*fixed)
    elif "stride" in report:
        yield "Input", f"long side {report['size']}, or any multiple of {report['stride']}"
    if report.get("trained_size"):
        yield "Trained at", str(report["trained_size"])
    if report.get("tile"):
        yield "Tiles", f"larger pictures are cut into tiles of {report['tile']} pixels"
    if "precision" in report:
        where = " (FP16 on a GPU with no fast INT8, such as the Nano's)" if report["precision"] == "int8" else ""
        yield "Precision", report["precision"].upper() + where
    if report.get("accuracy"):
        yield "Accuracy", _plain_values(report["accuracy"])
        for form, figures in report["accuracy"].items():
            if isinstance(figures, dict):
                yield "", f"  {form}: {_plain_values(figures)}"
    if report["parameters"] is not None:
        yield "Parameters", f"{report['parameters']:,}"
        yield "GFLOPs", f"{report['gflops']:.2f} at 640x640"


def _graph_lines(report: Report) -> Iterator[Tuple[str, str]]:
    yield "File", f"{report['bytes'] / 1e6:.1f} MB, opset {report['opset']}"
    yield "Operators", ", ".join(f"{name} {count}" for name, count in report["operators"].items())
    original = report.get("original_jetpack") or report["jetpack"]
    for jetpack, verdict in report["jetpack"].items():
        outcome = "should build" if verdict["builds"] else "is stopped"
        yield f"JetPack {jetpack}", f"{outcome} (TensorRT {verdict['tensorrt']})"
        for blocker in verdict["blockers"]:
            yield "", f"  {blocker}"
        for blocker in original[jetpack]["blockers"]:
            if blocker not in verdict["blockers"]:
                yield "", f"  cured by conversion: {blocker}"


def _plain_values(values: Report) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items() if not isinstance(value, dict))
