"""Checks boards, and then installs fruitjet on them, switches their model, or both."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional

from fruitjet.core.errors import FruitjetError
from fruitjet.core.files import digest
from fruitjet.core.progress import Progress
from fruitjet.workflows.boards.jobs import run_job
from fruitjet.workflows.boards.queries import Survey, read_status, require_root, survey
from fruitjet.workflows.boards.ssh import AGENT, Board, BoardError

_BUNDLE_SCRIPT = Path(__file__).resolve().parents[2] / "deploy" / "bundle.sh"
_INSTALL = ("sh", "-c", "tar -xf bundle.tar --no-same-owner && rm bundle.tar && bash fruitjet-*/deploy/install.sh")
_INSTALL_MB = 1500  # the bundle, its unpacked copy, the installed packages and PyCUDA's build
_COPIES = 3  # of a model's size: the upload, the stored file and the engine


class Model(NamedTuple):
    name: str
    file: Path
    hash: str
    blockers: Dict[str, List[str]]  # by JetPack

    @classmethod
    def read(cls, name: str, file: Path) -> "Model":
        import onnx

        from fruitjet.export.targets import blockers_by_jetpack

        return cls(name, file, digest(file), blockers_by_jetpack(onnx.load(str(file))))


class Request(NamedTuple):
    """What to do on every board."""

    model: Optional[Model]
    install: bool
    rollback: bool
    ready_seconds: int  # how long a loaded model may take to give its first results


class Checked(NamedTuple):
    survey: Survey
    unchanged: Optional[Dict[str, Any]]  # the board's status, if it already runs the model and there is nothing to do


def check(board: Board, request: Request) -> Checked:
    """Raises for whatever can be known to fail before anything is copied."""
    found, model = survey(board), request.model
    if not request.install:
        status = read_status(board)
        if status["busy"]:
            raise BoardError(status["problem"])
        if model and status["model_hash"] == model.hash:
            return Checked(found, status)
    if model and model.blockers[found.jetpack]:
        reasons = "; ".join(model.blockers[found.jetpack])
        raise BoardError(f"JetPack {found.jetpack} cannot build {model.name}. {reasons}.")
    if not request.rollback:  # going back must work on a full disk
        model_mb = model.file.stat().st_size / 2**20 if model else 0
        found.require_space(_COPIES * model_mb + (_INSTALL_MB if request.install else 0))
    require_root(board)
    return Checked(found, None)


def carry_out(board: Board, request: Request, bundle: Optional[Path], progress: Progress) -> str:
    """Runs the board's jobs, and returns the text for the table's Result column."""
    done = []
    order: Dict[str, Any] = {"ready_seconds": request.ready_seconds}
    if bundle:
        run_job(board, _INSTALL, {"bundle.tar": bundle}, order, progress)
        done.append("installed")
    if request.rollback:
        run_job(board, [*AGENT, "rollback"], {}, order, progress)
        done.append("rolled back")
    model = request.model
    if model and not (bundle and read_status(board)["model_hash"] == model.hash):
        order.update(name=model.name, hash=model.hash)
        run_job(board, [*AGENT, "deploy"], {"model.onnx": model.file}, order, progress)
        done.append("deployed")
    return ", ".join(done)


def make_bundle(board: Survey, folder: Path) -> Path:
    """Packs this checkout with the board's pinned packages, unless `folder` has that bundle already."""
    major, place = board.jetpack[0], folder / board.cpu
    bundle = place / f"fruitjet-jetpack{major}.tar"
    if bundle.exists():
        return bundle
    if not _BUNDLE_SCRIPT.exists():
        raise FruitjetError("--install needs fruitjet's checkout. Run it from one, or give a bundle with --bundle.")
    place.mkdir(exist_ok=True)
    packed = subprocess.run(
        ["bash", str(_BUNDLE_SCRIPT), major],
        cwd=str(place),
        env={**os.environ, "CPU": board.cpu, "PYTHON": sys.executable},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
    )
    if packed.returncode:
        reason = "\n".join(packed.stderr.splitlines()[-3:])
        raise FruitjetError(f"Could not download JetPack {major}'s packages. With no internet, use --bundle.\n{reason}")
    return bundle
