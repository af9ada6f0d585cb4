"""What `make demo` and `make run` hand to the command, which here only prints its arguments."""

import subprocess
from pathlib import Path

import pytest

MAKEFILE = Path(__file__).resolve().parents[1] / "Makefile"
INSTALL = "pip install --quiet --disable-pip-version-check -e"
AWKWARD = "rtsp://me:pa$$w$(x)`y`@camera/a b?c='1'&d=\"2\"#e"


@pytest.fixture
def make(program, tmp_path):
    def run(*arguments, path="/usr/bin:/bin"):
        done = subprocess.run(
            [program("make"), "--silent", "--file", str(MAKEFILE), "JETSON=", *arguments],
            cwd=str(tmp_path),
            env={"PATH": str(path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        return done.stdout.splitlines()

    (tmp_path / "setup.cfg").touch()
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    for name, script in (("pip", 'echo "pip $*"'), ("fruitjet", 'printf "%s\\n" "$@"')):
        (tmp_path / ".venv" / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / ".venv" / "bin" / name).chmod(0o755)
    return run


def test_the_demo_installs_the_board_side_once(make):
    assert make("demo")[1:] == [f"{INSTALL} .", "demo", "--"]
    assert make("demo", f"SOURCE={AWKWARD}", "ARGS=--port 0") == ["demo", "--port", "0", "--", AWKWARD]


@pytest.mark.parametrize(("model", "extra"), [("old.pt runs/$a & b.onnx", ""), ("my runs/best.pt", "[export]")])
def test_run_passes_both_as_typed_and_installs_pytorch_only_for_a_checkpoint(make, model, extra):
    printed = make("run", f"MODEL={model}", f"SOURCE={AWKWARD}")
    assert printed[1:] == [f"{INSTALL} .{extra}", "serve", "--", model, AWKWARD]


def test_the_gpus_onnx_runtime_is_installed_last(make):
    assert make("gpu")[-2:] == ["pip install -e .[gpu]", "pip install --force-reinstall --no-deps onnxruntime-gpu"]


def test_run_asks_for_both_before_it_installs(make):
    (printed,) = make("run", "MODEL=best.pt")
    assert "Give both" in printed


def test_a_jetson_uses_what_its_installer_made(make, tmp_path):
    programs = tmp_path / ".venv" / "bin"
    assert "deploy/install.sh" in make("demo", "JETSON=yes", path=tmp_path)[0]
    assert make("demo", "JETSON=yes", path=programs) == ["demo", "--"]
    (programs / "systemctl").symlink_to("/bin/true")
    assert "sudo systemctl stop fruitjet" in make("demo", "JETSON=yes", path=programs)[0]
