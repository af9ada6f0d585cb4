"""The scrape example and alert rules, held against promtool. test_boards.py checks their metrics' names."""

import shutil

import yaml

from tests.deploy.scratch import CHECKOUT, run

EXAMPLES = CHECKOUT / "deploy/prometheus"
ENGINE = 'engine_info{model="berries",model_hash="aaa",'
SOUND = {
    "build_info{": "1x60",
    ENGINE: "1x60",
    'ready{source="0",': "1x60",
    'picture_fault{source="0",fault="black",': "0x60",
    'frames_total{source="0",': "0+1800x60",
    'dropped_frames_total{source="0",': "0x60",
    "gpu_temperature_celsius{": "60x60",
    "cpu_temperature_celsius{": "60x60",
    "gpu_load_ratio{": "0.9x60",
    "gpu_clock_hertz{": "921e6x60",
    "gpu_max_clock_hertz{": "921e6x60",
    "disk_free_bytes{": "9e9x60",
}
SLOW_CLOCK = {"gpu_clock_hertz{": "300e6x60"}
# Each board differs from a sound one as shown, and must raise just these alerts.
FLEET = {
    "sound": ({}, []),
    "lost": ({'ready{source="0",': "0x60"}, ["CameraLost"]),
    "blip": ({'ready{source="0",': "1x39 0 1x20"}, []),
    "unloaded": ({'ready{source="0",': "0x60", ENGINE: None}, ["NoModel"]),
    "blind": ({'picture_fault{source="0",fault="black",': "1x60"}, ["CameraBlind"]),
    "hot": ({"cpu_temperature_celsius{": "95x60"}, ["Throttling"]),
    "held": ({**SLOW_CLOCK, 'dropped_frames_total{source="0",': "0+900x60"}, ["Throttling"]),
    "resting": (SLOW_CLOCK, []),
    "full": ({"disk_free_bytes{": "5e8x60"}, ["LowDisk"]),
    "behind": ({ENGINE: None, ENGINE.replace("aaa", "bbb"): "1x60"}, ["WrongModel"]),
}


def test_promtool_accepts_the_example(program, tmp_path):
    folder = shutil.copytree(EXAMPLES, tmp_path / "prometheus")
    (folder / "tokens").mkdir()
    for board in ("nano1", "nano2"):
        (folder / "tokens" / board).write_text("a-token")
    assert "7 rules found" in run(program("promtool"), "check", "config", folder / "prometheus.yml")


def test_each_fault_raises_its_alert_and_no_other(program, tmp_path):
    series = [{"series": 'up{job="fruitjet-off",instance="off"}', "values": "0x60"}]
    alerts = [("off", "Down")]
    for board, (changes, raised) in FLEET.items():
        values = {f'fruitjet_{name}instance="{board}"}}': each for name, each in {**SOUND, **changes}.items() if each}
        series += [{"series": name, "values": each} for name, each in values.items()]
        alerts += [(board, alert) for alert in raised]
    firing = {
        "expr": 'count by (instance, alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "40m",
        "exp_samples": [
            {"labels": '{{instance="{}",alertname="Fruitjet{}"}}'.format(*each), "value": 1} for each in alerts
        ],
    }
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(EXAMPLES / "alerts.yml")], "tests": [case]}))
    assert "SUCCESS" in run(program("promtool"), "test", "rules", tmp_path / "test.yml")
