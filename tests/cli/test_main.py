"""What holds for all commands."""

import configparser
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from fruitjet.cli.main import COMMANDS
from fruitjet.cli.main import fruitjet as cli

CHECKOUT = Path(__file__).resolve().parents[2]
EVERY_HELP = """
import sys
from fruitjet.cli.main import COMMANDS, fruitjet
for command in ([], *([name] for name in COMMANDS)):
    fruitjet.main([*command, "--help"], "fruitjet", standalone_mode=False)
print("Imported:", *{"torch", "numpy", "cv2", "onnx", "onnxruntime", "fastapi"} & set(sys.modules))
"""


def test_no_help_imports_pytorch_or_another_slow_package():
    printed = subprocess.check_output([sys.executable, "-c", EVERY_HELP], encoding="utf-8")
    assert printed.count("Usage: fruitjet") == 1 + len(COMMANDS)
    assert printed.splitlines()[-1] == "Imported:"


def test_the_help_lists_every_command_under_its_job_with_a_whole_summary():
    printed = CliRunner().invoke(cli, ["--help"], terminal_width=78).output
    modules = {path.stem for path in CHECKOUT.glob("cli/*.py") if "@click.command(" in path.read_text(encoding="utf-8")}
    assert set(re.findall(r"^  (\w+)  +[A-Z].*\w\.$", printed, re.M)) == modules
    assert re.search(r"^Train and compress:\n  train ", printed, re.M)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_commands_help_has_an_example(name):
    printed = CliRunner().invoke(cli, [name, "--help"]).output
    assert f"\n\n  Example: fruitjet {name}" in printed


def test_setup_lists_every_package_folder():
    setup = configparser.ConfigParser()
    setup.read(CHECKOUT / "setup.cfg")
    tops = {path.parent for path in CHECKOUT.glob("*/__init__.py")} - {CHECKOUT / "tests", CHECKOUT / "benchmarks"}
    folders = {module.parent.relative_to(CHECKOUT) for top in tops for module in top.rglob("*.py")}
    assert set(setup["options"]["packages"].split()) == {".".join(("fruitjet", *folder.parts)) for folder in folders}


@pytest.mark.parametrize(
    "arguments",
    [
        "train melon data -o a.safetensors",
        "distill melon best.pt data -o a.safetensors",
        "prune best.pt -o a.safetensors",
        "compress best.pt data -o a.onnx",
        "recipe melon data -o runs",
        "sweep melon data -o runs --ratio 2",
        "explain best.pt a.jpg -o b.jpg",
    ],
)
def test_without_pytorch_a_command_that_needs_it_says_what_to_install(arguments, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "best.pt").write_bytes(b"PK\3\4")
    result = CliRunner().invoke(cli, arguments.split(), catch_exceptions=False)
    assert result.exit_code == 1
    assert f"pip install '.[{'export' if arguments.startswith('explain') else 'train'}]'" in result.output


@pytest.mark.parametrize(
    "arguments", ["detect . strawberry", "detect a.jpg strawberry", "serve usb:0 strawberry", "eval . strawberry"]
)
def test_a_model_in_second_place_is_not_blamed(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tmp_path / "a.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    result = CliRunner().invoke(cli, arguments.split(), catch_exceptions=False)
    assert "before the source or the data" in result.output or "Give the model first" in result.output
