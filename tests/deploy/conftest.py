import importlib.util
import os
import subprocess

import pytest

# These check files and scripts from the workstation, and would only be repeated under each board's Python.
collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*"]


@pytest.fixture(scope="module")
def workstation(tmp_path_factory, program):
    """One that can be given scratch boards."""
    from tests.deploy.scratch import BOARD_WHEELS, UNSHARE, Workstation

    for name in ("unshare", "nsenter", "setpriv", "ip", "sudo", "systemctl", "curl", "g++", "ssh", "/usr/sbin/sshd"):
        program(name)
    if not BOARD_WHEELS.is_dir():
        pytest.skip("needs Python 3.6 and its packages: run .ci/board 3.6")
    if os.geteuid() or subprocess.call([*UNSHARE, "true"]):
        pytest.skip("needs root, to make namespaces")
    with Workstation(tmp_path_factory.mktemp("workstation")) as workstation:
        yield workstation
