"""The committed package, installed outside the checkout."""

import sys
import sysconfig
from pathlib import Path

import pytest

from tests.deploy.scratch import CHECKOUT, run
from tests.support.service import Served

OFFLINE = ("--quiet", "--no-index", "--no-deps", "--no-build-isolation")


@pytest.fixture
def venv(tmp_path):
    """Sees this environment's packages, but not the hook that leads its fruitjet to the checkout."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "venv"


def test_it_is_whole_and_runs_the_demo(venv, program, tmp_path):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("needs a git checkout")
    committed = run(program("git"), "ls-tree", "-r", "--name-only", "HEAD", cwd=CHECKOUT).split()
    source = f"git+{CHECKOUT.as_uri()}"  # pip builds a wheel from it, and installs that
    run(venv / "bin/python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", source, cwd=tmp_path)

    (package,) = venv.glob("lib/*/site-packages/fruitjet")
    folders = {"core", "engines", "runtime", "evaluation", "networks", "export", "training", "workflows", "cli"}
    needed = [name for name in committed if Path(name).parts[0] in folders and not name.endswith(".sh")]
    assert [name for name in needed if not (package / name).exists()] == []

    # Served adds "serve", which the shell drops.
    demo = ["sh", "-c", 'shift; exec "$0" demo "$@"', str(venv / "bin/fruitjet")]
    with Served(command=demo, cwd=tmp_path) as served:
        assert served.wait(served.labels)
        assert "<title>" in served.get("/").text
