"""Boards that the installer must refuse. test_boards.py covers installing, upgrading and removing."""

import shutil

import pytest

from tests.deploy.scratch import CHECKOUT, INSTALLED_FILES, LOCK, scratch_nano


@pytest.fixture
def nano(workstation, tmp_path):
    with scratch_nano(tmp_path) as nano:
        shutil.copytree(CHECKOUT / "deploy", nano.inbox / "deploy")
        yield nano


def release(major, revision):
    return f"echo '# R{major} (release), REVISION: {revision}, GCID: 1, BOARD: generic' >/etc/nv_tegra_release"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("rm /etc/nv_tegra_release", "This is not a Jetson"),
        ("echo >/etc/nv_tegra_release", "is not supported"),
        (release(32, "6.1"), "L4T 32.6.1 is not supported. Flash JetPack 4.6.1"),
        (release(40, "0.0"), "L4T 40.0.0 is not supported"),
        (release(35, "4.1"), "/usr/bin/python3.8, is missing"),
        (release(36, "4.3"), "/usr/bin/python3.10, is missing"),
        (release(39, "2.1"), "/usr/bin/python3.12, is missing"),
        ("rm -r /usr/local/cuda", "The CUDA toolkit is not in /usr/local/cuda. Install it: sudo apt"),
        ("rm -r /usr/lib/python3.6/site-packages/tensorrt", "TensorRT is not installed for /usr/bin/python3.6"),
        ("echo 'exit 100' >>/usr/local/bin/apt-get", "apt could not install: python3-dev python3-venv."),
        ("mkdir /home/grower/wheels", "was gathered for another JetPack"),
    ],
)
def test_a_board_that_cannot_work_is_refused_with_the_reason_and_left_alone(nano, change, message):
    nano.run(f"cp -R /run/test/deploy /home/grower; rm -f /usr/bin/python3.{{8,10,12}}; {change}", user="root")
    assert message in nano.run("sudo ~/deploy/install.sh", expect=1)
    assert nano.run(f"{INSTALLED_FILES}; getent passwd fruitjet", expect=2) == ""


def test_the_scripts_need_root_and_do_not_run_during_a_deployment(nano):
    for script in ("/run/test/deploy/install.sh", "/run/test/deploy/uninstall.sh"):
        assert "This needs root. Run: sudo" in nano.run(script, expect=1)
        assert "Another deployment" in nano.run(f"sudo flock {LOCK} {script}", expect=1)
