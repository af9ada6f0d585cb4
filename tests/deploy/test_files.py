"""The scripts, units, pins and image, held against linters and against each other."""

import configparser
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fruitjet.workflows.boards.agent.service import drop_in
from tests.deploy.scratch import BOARD_PYTHON, BOARD_WHEELS, CHECKOUT, run

DEPLOY = CHECKOUT / "deploy"

# All came with version 235 or earlier. Look a new setting up in systemd's NEWS before adding it.
KNOWN_TO_SYSTEMD_237 = """
    After CacheDirectory CapabilityBoundingSet Description Environment ExecStart KillMode LimitCORE LockPersonality
    NoNewPrivileges PathExists ProtectControlGroups ProtectHome ProtectKernelModules ProtectSystem ReadWritePaths
    Restart RestartSec RestrictAddressFamilies RestrictNamespaces RuntimeDirectory StandardError StandardOutput
    StartLimitIntervalSec StateDirectory StateDirectoryMode SystemCallArchitectures TimeoutStartSec TimeoutStopSec
    Type User WantedBy Wants WatchdogSec
"""


def test_shellcheck_passes(program):
    scripts = [*DEPLOY.glob("*.sh"), *CHECKOUT.glob("workflows/boards/*.sh"), *Path(__file__).parent.glob("*.sh")]
    scripts.append(CHECKOUT / ".ci/board")
    assert run(program("shellcheck"), "--external-sources", *scripts, cwd=CHECKOUT) == ""


def test_hadolint_passes(program):
    hadolint = shutil.which("hadolint", path=Path(sys.executable).parent) or program("hadolint")
    assert run(hadolint, CHECKOUT / "Dockerfile.l4t") == ""


def test_systemd_accepts_the_units(program, tmp_path):
    for unit in (DEPLOY / "systemd").glob("fruitjet*"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/fruitjet/bin/fruitjet", sys.executable))
    (tmp_path / "fruitjet.service.d").mkdir()
    shutil.copy(DEPLOY / "systemd/csi.conf", tmp_path / "fruitjet.service.d")
    assert re.search(r"^After=.* nvpmodel.service", (tmp_path / "fruitjet.service").read_text(), re.M)
    units = [path for path in tmp_path.iterdir() if path.is_file()]
    assert len(units) == 4
    assert run(program("systemd-analyze"), "verify", *units) == ""  # an unknown key is only a warning


def test_systemd_reads_a_trial_models_name_as_text(program, tmp_path):
    """systemd itself turns $$ into $, but only when it starts the command."""
    shutil.copy(DEPLOY / "systemd/fruitjet.service", tmp_path)
    (tmp_path / "fruitjet.service.d").mkdir()
    trial = drop_in(Path("/bin/true"), Path('/-it\'s "my" $HOME %h \\ ;\n草莓.onnx'))
    (tmp_path / "fruitjet.service.d/trial.conf").write_text(trial, encoding="utf-8")
    verify = [program("systemd-analyze"), "verify", tmp_path / "fruitjet.service"]
    dump = run(*verify, env={"SYSTEMD_LOG_LEVEL": "debug", "SYSTEMD_LOG_TARGET": "null"})
    (line,) = re.findall(r"Command Line: (/bin/true.*)", dump)
    assert line.endswith(r'''serve.yaml "/-it's \"my\" \$\$HOME %h \\ ;\n草莓.onnx"''')


def test_the_units_use_only_what_the_nanos_systemd_knows():
    text = "\n".join(path.read_text() for path in (DEPLOY / "systemd").iterdir())
    assert set(re.findall(r"^(\w+)=", text, re.M)) == set(KNOWN_TO_SYSTEMD_237.split())


def test_the_path_unit_watches_the_file_that_the_service_is_told_to_leave():
    (request,) = re.findall(r"FRUITJET_ARGUS_REQUEST=(\S+)", (DEPLOY / "systemd/fruitjet.service").read_text())
    assert f"PathExists={request}\n" in (DEPLOY / "systemd/fruitjet-argus.path").read_text()
    assert f"rm --force {request}\n" in (DEPLOY / "systemd/fruitjet-argus.service").read_text()


@pytest.mark.parametrize("jetpack", [4, 5, 6, 7])
def test_pins_are_exact_and_avoid_releases_that_crash_on_a_jetson(jetpack):
    lines = (DEPLOY / f"pins/jetpack{jetpack}.txt").read_text().splitlines()
    pins = dict(re.fullmatch(r"([\w-]+)==([\d.]+)", line).groups() for line in lines if not line.startswith("#"))
    assert pins["numpy"] != "1.19.5"
    assert not pins["onnxruntime"].startswith("1.21.")  # it has instructions that the Nano's CPU lacks


@pytest.mark.parametrize("base", [None, "nvcr.io/nvidia/l4t-jetpack:r36.4.0"])
@pytest.mark.parametrize("version", ["Ubuntu 18.04's", "this system's"])
def test_docker_compose_reads_the_file_and_always_has_a_base_image(program, version, base):
    oldest = BOARD_WHEELS.with_name("compose")
    if version == "this system's":
        compose, settings = [program("docker-compose")], {}
    elif oldest.is_dir():
        compose, settings = [BOARD_PYTHON / "bin/python", "-m", "compose"], {"PYTHONPATH": str(oldest)}
    else:
        pytest.skip("needs docker-compose 1.17.1: run .ci/board 3.6")
    settings.update({"BASE": base, "SOURCE": "csi:0"} if base else {})
    printed = subprocess.check_output([*compose, "-f", DEPLOY / "compose.yaml", "config"], env=settings)
    service = yaml.safe_load(printed)["services"]["fruitjet"]
    (default,) = re.findall(r"^ARG BASE=(.+)", (CHECKOUT / "Dockerfile.l4t").read_text(), re.M)
    assert service["build"]["args"] == {"BASE": base or default}
    assert service["command"][:3] == ["serve", "strawberry", "csi:0" if base else "usb:0"]


def test_sudo_accepts_its_rule(program):
    assert "parsed OK" in run(program("/usr/sbin/visudo"), "--check", "--file", DEPLOY / "sudoers")


def test_the_image_is_given_every_folder_and_licence_of_the_package():
    setup = configparser.ConfigParser()
    setup.read(CHECKOUT / "setup.cfg")
    folders = re.findall(r"= (\w+)", setup["options"]["package_dir"])
    assert folders
    needed = (*folders, *setup["metadata"]["license_files"].split())
    assert {f"!{name}" for name in needed} <= set((CHECKOUT / ".dockerignore").read_text().split())
