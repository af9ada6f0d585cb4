import ctypes.util
import os

import pytest

from fruitjet.runtime.telemetry.machine import identify
from fruitjet.workflows.doctor import cameras
from fruitjet.workflows.doctor.board import check_board
from fruitjet.workflows.doctor.engines import check_engines
from tests.runtime.telemetry import boards
from tests.support.gpu import stand_in
from tests.support.jetsons import flashed_nano, release

SWAPS = "Filename Type Size Used Priority\n/dev/zram0 partition 2029568 0 5\n"


@pytest.fixture
def nano(tmp_path):
    return flashed_nano(tmp_path / "root")


def board_findings(board):
    return {finding.check: finding for finding in check_board(identify(board.root), board.root)}


def camera_findings(board, monkeypatch, lacking=()):
    monkeypatch.setattr(cameras, "_has", lambda *elements: not set(elements) & set(lacking))
    return {finding.check: finding for finding in cameras.check_cameras(identify(board.root), board.root, None)}


def gpu_findings(board):
    return {finding.check: finding for finding in check_engines(identify(board.root))}


def deny(monkeypatch, name):
    """The tests may run as root, whom no file mode stops."""
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: not str(path).endswith(name) and access(path, mode))


@pytest.mark.parametrize(
    ("l4t", "jetpack"),
    [("32.6.1", None), ("32.7.1", "4.6.1"), ("32.7.6", "4.6.6"), ("35.4.1", "5"), ("36.4.3", "6"), ("39.2.0", "7")],
)
def test_jetpack_is_known_by_its_l4t(nano, l4t, jetpack):
    nano.write("etc/nv_tegra_release", release(l4t))
    assert identify(nano.root)[:3] == ("NVIDIA Jetson Nano Developer Kit", l4t, jetpack)


def test_another_arm_board_is_no_jetson(tmp_path):
    boards.Board(tmp_path).write("proc/device-tree/model", "Raspberry Pi 5")
    assert identify(tmp_path).board is None


def test_a_sound_nano_passes_despite_its_100_degree_pmic(nano):
    findings = board_findings(nano)
    assert {finding.status for finding in findings.values()} == {"ok"}
    assert findings["JetPack"].detail == "4.6.1 (L4T 32.7.1)"
    assert findings["Sensors"].detail == "GPU load 88%, 48 \u00b0C, 6.2 W"


@pytest.mark.parametrize(
    ("file", "content", "check", "status", "remedy"),
    [
        ("etc/nv_tegra_release", release("32.6.1"), "JetPack", "fail", "Flash JetPack 4.6.1"),
        ("var/lib/nvpmodel/status", "pmode:0001", "Power mode", "warn", "sudo nvpmodel -m 0"),
        ("proc/swaps", SWAPS, "Swap", "warn", "sudo swapon"),
        ("sys/devices/virtual/thermal/thermal_zone2/temp", 96000, "Sensors", "warn", "run a fan"),
        ("sys/bus/i2c/devices/6-0040/iio:device0/in_power0_input", "", "Sensors", "warn", "start fruitjet-power"),
        ("sys/class/devfreq/57000000.gpu/cur_freq", "", "Clocks", "warn", "jetson_clocks"),
    ],
)
def test_each_fault_shows_alone_with_its_remedy(nano, file, content, check, status, remedy):
    nano.write(file, content)
    (finding,) = [finding for finding in board_findings(nano).values() if finding.status != "ok"]
    assert finding[:2] == (check, status)
    assert remedy in finding.detail


def test_a_closed_gpu_and_cache_fail(nano, monkeypatch):
    deny(monkeypatch, "nvmap")
    deny(monkeypatch, os.environ["XDG_CACHE_HOME"])
    findings = board_findings(nano)
    assert (findings["Permissions"].status, findings["Folders"].status) == ("fail", "fail")
    assert "/dev/nvmap. Run 'sudo usermod -aG video" in findings["Permissions"].detail


def test_cameras_are_named_as_sources_and_a_csi_one_needs_argus(nano, monkeypatch):
    for device, label in (("video0", "C920"), ("video1", "vi-output, imx219 7-0010")):
        nano.write(f"sys/class/video4linux/{device}/name", label)
        nano.write(f"dev/{device}", "")
    assert "restart nvargus-daemon" in camera_findings(nano, monkeypatch)["Cameras"].detail
    nano.write("tmp/argus_socket", "")
    assert camera_findings(nano, monkeypatch)["Cameras"][1:] == ("ok", "usb:0 (C920), csi:0 (vi-output, imx219 7-0010)")
    deny(monkeypatch, "video0")
    assert camera_findings(nano, monkeypatch)["Cameras"].status == "fail"


def test_a_missing_element_is_named_with_its_package(nano, monkeypatch):
    finding = camera_findings(nano, monkeypatch, lacking=["nvvidconv"])["GStreamer"]
    assert "lacks nvvidconv, so" in finding.detail
    assert "--reinstall nvidia-l4t-gstreamer &&" in finding.detail


@pytest.mark.skipif(not ctypes.util.find_library("gstapp-1.0"), reason="needs GStreamer")
def test_elements_are_really_looked_up():
    assert cameras._has("rtspsrc", "rtph264depay")
    assert not cameras._has("rtspsrc", "nosuchelement")


@pytest.mark.parametrize(
    ("fault", "statuses", "cause"),
    [
        ({"fail": ["init"]}, ["fail", "skip", "skip"], "video group"),
        ({"fail": ["letterbox"]}, ["ok", "fail", "ok"], "differs from OpenCV"),
        ({"outputs": {"fp16": "zeroed"}}, ["ok", "ok", "fail"], "failed its check"),
    ],
)
def test_a_gpu_fault_is_put_down_to_its_own_step(nano, tmp_path, fault, statuses, cause):
    with stand_in(tmp_path, **fault):
        findings = gpu_findings(nano)
    steps = [findings[name] for name in ("GPU", "Kernel", "Engine")]
    assert [step.status for step in steps] == statuses
    assert cause in steps[statuses.index("fail")].detail


@pytest.mark.parametrize(
    ("tensorrt", "pycuda", "check", "cause"),
    [
        ("raise ImportError('libnvinfer.so.8')", "", "TensorRT", "does not import (libnvinfer.so.8)"),
        ("__version__ = '8.2'", "import os; os.kill(os.getpid(), 11)", "PyCUDA", "SIGSEGV"),
    ],
)
def test_a_broken_library_is_a_finding(nano, tmp_path, monkeypatch, tensorrt, pycuda, check, cause):
    (tmp_path / "tensorrt.py").write_text(tensorrt)
    (tmp_path / "pycuda.py").write_text(pycuda)
    monkeypatch.syspath_prepend(str(tmp_path))
    findings = gpu_findings(nano)
    assert findings[check].status == "fail"
    assert cause in findings[check].detail
    assert findings["Engine"][1:] == ("skip", f"Needs {check}")
