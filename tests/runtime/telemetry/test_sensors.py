import itertools
import shutil
from dataclasses import asdict

import pytest

from fruitjet.runtime.telemetry import Readings, sampler
from fruitjet.runtime.telemetry.power_mode import read_power_mode
from fruitjet.runtime.telemetry.sysfs import Sensors
from tests.runtime.telemetry import boards
from tests.runtime.telemetry.boards import sampling
from tests.support.cameras import wait_for

EXPECTED = {
    boards.nano: Readings(87.5, 921.6, 921.6, 45, 47.5, None, 6.25, 1000, 3964, "MAXN", None),
    boards.orin_jetpack5: Readings(0, 306, 624.75, None, 46.125, None, 6.12, 1000, 3964, "7W", 0),
    boards.orin_jetpack6: Readings(99.9, 612, 612, 52.5, 51, None, 12.48, 1000, 3964, "15W", 2),
}


@pytest.mark.parametrize("board", EXPECTED)
def test_each_board_is_read_in_the_right_units(board, tmp_path):
    with sampling(board(tmp_path).root) as telemetry:
        assert asdict(telemetry.latest()) == pytest.approx(asdict(EXPECTED[board]))


def test_a_machine_with_no_sensors_reads_none(tmp_path):
    assert Sensors(tmp_path).read() == read_power_mode(tmp_path) == Readings()
    assert Sensors(tmp_path).gpu_load_percent() is None


def test_load_is_found_without_devfreq(tmp_path):
    boards.Board(tmp_path).write("sys/devices/gpu.0/load", 421)
    assert Sensors(tmp_path).gpu_load_percent() == 42.1


@pytest.mark.parametrize("content", ["", "N/A", "\0\0"])
def test_one_bad_sensor_spoils_no_other(content, tmp_path):
    board = boards.orin_jetpack6(tmp_path)
    board.heat("gpu-thermal", content)
    current = tmp_path / "sys/bus/i2c/devices/1-0040/hwmon/hwmon3/curr1_input"
    current.unlink()
    current.mkdir()  # unreadable even by root
    readings = Sensors(tmp_path).read()
    assert (readings.gpu_temperature_c, readings.power_watts, readings.cpu_temperature_c) == (None, None, 51)


def test_an_agx_orin_s_power_is_the_sum_of_its_rails(tmp_path):
    rails = {"VDD_GPU_SOC": (20000, 250), "VDD_CPU_CV": (20000, 50), "VIN_SYS_5V0": (5000, 800), "VDDQ": (5000, 99)}
    boards.Board(tmp_path).add_hwmon_rails(rails)
    assert Sensors(tmp_path).read().power_watts == pytest.approx(5 + 1 + 4)


def test_cpu_load_covers_the_time_between_readings(tmp_path):
    board = boards.Board(tmp_path)
    sensors = Sensors(tmp_path)
    board.write("proc/stat", "cpu  160 0 65 820 55 0 0 0 0 0")
    assert sensors.read().cpu_load_percent == 75
    board.write("proc/stat", "cpu  170 0 65 400 55 0 0 0 0 0")  # a power mode took cores away, with their idle time
    assert sensors.read().cpu_load_percent is None


def test_a_load_that_jumps_is_averaged(tmp_path, monkeypatch):
    loads = itertools.cycle([100, 0, 0, 0])
    monkeypatch.setattr(Sensors, "gpu_load_percent", lambda self: next(loads))
    with sampling(boards.nano(tmp_path).root) as telemetry:
        wait_for(lambda: telemetry.latest().gpu_load_percent != 100)
        assert 20 < telemetry.latest().gpu_load_percent < 30


def test_readings_follow_the_board(tmp_path, monkeypatch):
    monkeypatch.setattr(sampler, "_READ_EVERY_S", 0.02)
    board = boards.nano(tmp_path)
    with sampling(tmp_path) as telemetry:
        board.set_mode(boards.NANO_MODES, "pmode:0001 fmode:quiet")
        wait_for(lambda: telemetry.latest().power_mode == "5W")
        assert telemetry.latest().faster_power_mode_id == 0
        shutil.rmtree(tmp_path / "sys")
        wait_for(lambda: telemetry.latest().gpu_load_percent is None)
        assert telemetry.latest().memory_total_mb == 3964


@pytest.mark.parametrize("board", EXPECTED)
def test_sensors_that_appear_after_the_start_are_found(board, tmp_path, monkeypatch):
    monkeypatch.setattr(sampler, "_READ_EVERY_S", 0.02)
    boards.Board(tmp_path)
    with sampling(tmp_path) as telemetry:
        assert telemetry.latest().gpu_clock_mhz is None
        board(tmp_path)
        wait_for(lambda: asdict(telemetry.latest()) == pytest.approx(asdict(EXPECTED[board])))


@pytest.mark.parametrize(
    ("names", "current", "faster"),
    [
        (["MODE_15W_2CORE", "MODE_20W_2CORE", "MODE_20W_6CORE"], 2, None),
        (["MODE_15W_2CORE", "MODE_20W_2CORE", "MODE_20W_6CORE"], 0, 1),
        (["MAXN", "5W", "ORCHARD"], 2, None),
        (["ORCHARD", "5W"], 1, None),
    ],
)
def test_a_faster_mode_is_named_only_where_it_is_known(names, current, faster, tmp_path):
    modes = "".join(f"< POWER_MODEL ID={number} NAME={name} >\r\n" for number, name in enumerate(names))
    boards.Board(tmp_path).set_mode(modes, f"pmode:{current:04}")
    assert read_power_mode(tmp_path) == Readings(power_mode=names[current], faster_power_mode_id=faster)
