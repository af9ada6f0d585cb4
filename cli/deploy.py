"""fruitjet deploy"""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Dict, Optional, Sequence, Tuple, Union

import click

from fruitjet.cli.export import conversion_options
from fruitjet.cli.output import show_progress
from fruitjet.core.errors import FruitjetError
from fruitjet.core.table import Table

if TYPE_CHECKING:
    from fruitjet.workflows.boards.deployment import Checked, Model, Request
    from fruitjet.workflows.boards.ssh import Board

Outcome = Union[str, FruitjetError]  # what was done, or why it was not

_MODEL_SUFFIXES = (".onnx", ".pt", ".pth", ".safetensors")


@click.command("deploy")
@click.argument("arguments", metavar="[MODEL] BOARD...", nargs=-1, required=True)
@click.option("--rollback", is_flag=True, help="Return to the previous model. Give no MODEL.")
@click.option("--install", is_flag=True, help="First install or upgrade fruitjet, from this checkout.")
@click.option(
    "--bundle",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Like --install, but from this archive, which deploy/bundle.sh makes.",
)
@click.option(
    "--ready-timeout",
    type=click.IntRange(1, 3600),
    default=60,
    help="How many seconds a loaded model may take to give its first results.",
)
@conversion_options
def command(
    arguments: Tuple[str, ...],
    rollback: bool,
    install: bool,
    bundle: Optional[Path],
    ready_timeout: int,
    **conversion: Any,
) -> None:
    """Switch boards to MODEL. A board on which anything fails goes back to its previous model.

    MODEL is anything that `fruitjet export` takes. BOARD is an ssh destination, such as user@nano1 or a name from
    ~/.ssh/config. A board does not detect while it builds the engine, which takes minutes the first time.

    \b
    Example: fruitjet deploy best.pt nano1 nano2
             fruitjet deploy --rollback nano2
             fruitjet deploy --install grower@192.168.1.20
    """
    from fruitjet.cli.boards import named_boards
    from fruitjet.workflows.boards.deployment import Request

    install = install or bundle is not None
    given, destinations = _split(arguments, install, rollback)
    if given is None and any(conversion.values()):
        raise click.UsageError("--size, --names, --code and --layout need a MODEL.")
    with tempfile.TemporaryDirectory() as folder:
        model = None if given is None else _convert(given, Path(folder), **conversion)
        request = Request(model, install, rollback, ready_timeout)
        outcomes, statuses = _deploy(named_boards(destinations), request, bundle, Path(folder))
    click.echo(_table(outcomes, statuses))
    failures = [f"\n\n{board.name}: {each}" for board, each in outcomes.items() if isinstance(each, FruitjetError)]
    if failures:
        raise click.ClickException(f"{len(failures)} of {len(outcomes)} failed.{''.join(failures)}")


def _split(arguments: Sequence[str], install: bool, rollback: bool) -> Tuple[Optional[Path], Sequence[str]]:
    """With --install the model is optional, so there the first argument counts as one only if it looks like one."""
    from fruitjet.workflows.model_kinds import names_a_file

    first = arguments[0]
    looks_like_model = names_a_file(first) or first.lower().endswith(_MODEL_SUFFIXES)
    if rollback and (install or first.lower().endswith(_MODEL_SUFFIXES)):
        raise click.UsageError("--rollback takes only boards, and cannot be combined with --install.")
    if rollback or (install and not looks_like_model):
        return None, arguments
    if len(arguments) < 2:
        raise click.UsageError("Give a model and at least one board, as in: fruitjet deploy best.pt user@nano1")
    return Path(first), arguments[1:]


def _convert(given: Path, folder: Path, names_file: Optional[Path], **options: Any) -> "Model":
    from fruitjet.workflows.boards.deployment import Model
    from fruitjet.workflows.models import export_model, resolve_model

    with show_progress() as progress:
        if names_file is None and all(value is None for value in options.values()):
            file = resolve_model(given, progress)
        else:
            from fruitjet.evaluation.names import read_names

            file, names = folder / "model.onnx", read_names(names_file) if names_file else None
            export_model(given, file, names=names, progress=progress, **options)
    return Model.read(click.format_filename(given.stem), file)


def _deploy(
    boards: Sequence["Board"], request: "Request", bundle: Optional[Path], folder: Path
) -> Tuple[Dict["Board", Outcome], Dict["Board", Dict[str, Any]]]:
    """Gives each board's outcome, and the status of those that could be asked afterwards."""
    from fruitjet.cli.boards import on_each_with_sudo
    from fruitjet.workflows.boards.deployment import check

    outcomes: Dict[Board, Outcome] = {}
    statuses, due = {}, {}
    for board, checked in on_each_with_sudo(boards, lambda board: check(board, request)).items():
        outcomes[board] = "unchanged"  # set for every board now, so that the table keeps the given order
        if isinstance(checked, FruitjetError):
            outcomes[board] = checked
        elif checked.unchanged:
            statuses[board] = checked.unchanged
        else:
            due[board] = bundle or (_bundle(checked, folder) if request.install else None)
    if due:
        outcomes.update(_change(due, request, statuses))
    return outcomes, statuses


def _bundle(checked: "Checked", folder: Path) -> Path:
    from fruitjet.workflows.boards.deployment import make_bundle

    with show_progress() as progress:
        progress(f"Gathering the packages for JetPack {checked.survey.jetpack}", 0, 0)
        return make_bundle(checked.survey, folder)


def _change(
    bundles: Dict["Board", Optional[Path]], request: "Request", statuses: Dict["Board", Dict[str, Any]]
) -> Dict["Board", Outcome]:
    from fruitjet.cli.boards import show_board_progress
    from fruitjet.workflows.boards.deployment import carry_out
    from fruitjet.workflows.boards.jobs import AFTER_DISCONNECTING
    from fruitjet.workflows.boards.queries import read_status
    from fruitjet.workflows.boards.ssh import on_each

    def work(board: "Board") -> str:
        try:
            return carry_out(board, request, bundles[board], lines[board])
        finally:
            with suppress(FruitjetError):
                statuses[board] = read_status(board)
            lines[board]("Finished", 0, 0)

    pause = "for a restart" if request.rollback else "for a restart, and for any engine build, which can take minutes"
    click.echo(f"Detection on {', '.join(board.name for board in bundles)} will stop {pause}.", err=True)
    try:
        with show_board_progress(list(bundles)) as lines:
            return on_each(list(bundles), work)
    except KeyboardInterrupt:
        raise click.ClickException(f"Interrupted. {AFTER_DISCONNECTING}") from None


def _table(outcomes: Dict["Board", Outcome], statuses: Dict["Board", Dict[str, Any]]) -> str:
    rows = []
    for board, outcome in outcomes.items():
        status = statuses.get(board, {})
        version, model, model_hash, backend = (
            status.get(field) or "-" for field in ("version", "model", "model_hash", "backend")
        )
        result = "failed" if isinstance(outcome, FruitjetError) else outcome
        rows.append([board.name, result, version, model, model_hash[:12], backend])
    return Table(["Board", "Result", "Version", "Serving", "Hash", "Back end"], rows, labels=6).to_text()
