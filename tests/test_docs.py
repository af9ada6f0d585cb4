"""The manual's examples run, its commands exist with the options shown, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import cv2
import numpy as np
import paho.mqtt
import pytest

from fruitjet.cli.main import COMMANDS, fruitjet
from tests.support.blobs import picture
from tests.support.brokers import Mosquitto
from tests.support.cameras import LoopbackCamera, wait_for
from tests.support.service import Served
from tests.support.spheres import as_measured, box_of, sphere

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
FRUIT = (0.1, -0.05, 0.5, 0.06)
RANDOM = np.random.RandomState(0)


def examples(page):
    return re.findall(r"```python\n(.*?)```", PAGES[page].read_text(encoding="utf-8"), re.DOTALL)


def run(example, folder=None):
    return subprocess.check_output([sys.executable, "-c", example], encoding="utf-8", cwd=folder)


def printed_until(pattern, example, folder):
    """Runs an example that has no end, and gives the first match of the pattern."""
    path = folder / "printed"
    with path.open("w") as file, subprocess.Popen([sys.executable, "-c", example], stdout=file, cwd=folder) as process:
        try:
            wait_for(lambda: re.search(pattern, path.read_text()) or process.poll() is not None, 60)
            return re.search(pattern, path.read_text()).group()
        finally:
            process.kill()


@pytest.fixture
def folder(blob_model, tmp_path):
    """The files that the examples name. Each shows one red fruit."""
    shutil.copy(str(blob_model), str(tmp_path / "model.onnx"))
    depth = sphere(*FRUIT)
    scene = picture(480, 640, red=box_of(np.isfinite(depth)))
    for name, image in {"photo.jpg": scene, "colour.png": scene, "depth.png": as_measured(depth, RANDOM)}.items():
        cv2.imwrite(str(tmp_path / name), image)
    video = cv2.VideoWriter(str(tmp_path / "row.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 10, (640, 480))
    for _ in range(20):
        video.write(scene)
    video.release()
    return tmp_path


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(("number", "printed"), [(0, r"\{'ripe': [1-9]"), (1, r"FP\d\d.* 0\.[5-9]")])
def test_the_architecture_examples_run(number, printed):
    assert re.search(printed, run(examples("architecture.md")[number]))


@pytest.mark.parametrize("page", ["cameras.md", "telemetry.md"])
def test_the_examples_that_need_no_files_run(page):
    assert [example for example in examples(page) if not run(example)] == []


def test_the_detect_example_runs(folder):
    (example,) = examples("detect.md")
    photo, *frames = run(example, folder).splitlines()
    assert photo.endswith("['red']")
    assert len(frames) == 20


def test_the_tiles_example_runs(folder):
    assert run(*examples("tiles.md"), folder).startswith("[[")


def test_the_robot_examples_track_and_locate_a_fruit(folder):
    tracking, locating, _, _ = examples("robots.md")
    with LoopbackCamera("http").start() as camera:
        tracking = tracking.replace("VideoCapture(0)", f"VideoCapture({camera.url!r})")
        assert printed_until(r".*\n", tracking, folder).startswith("New fruit: 1 red ")
    assert list(map(float, re.findall(r"-?\d\.\d+", run(locating, folder)))) == pytest.approx(FRUIT, abs=0.005)


def test_the_robot_examples_receive_events_and_mqtt_messages(folder, program):
    _, _, events, mqtt = examples("robots.md")
    if paho.mqtt.__version__.startswith("1."):  # as the page says
        mqtt = mqtt.replace("mqtt.CallbackAPIVersion.VERSION2, ", "")
    with Mosquitto(program("mosquitto"), folder) as broker:
        options = ("--name", "cart-3", "--mqtt", f"{broker.address}/farm")
        with Served("model.onnx", "row.mp4", *options, cwd=folder) as service:
            assert "'red'" in printed_until(r"\d+ \[.*\n", events.replace("8000", str(service.port)), folder)
            fruit = printed_until(r".*\n", mqtt.replace("1883", str(broker.port)), folder)  # each pass counts it anew
    assert fruit.startswith("farm/cart-3/0 red [")


@pytest.mark.parametrize("name", PAGES)
def test_links_and_commands_are_real(name):
    page = PAGES[name]
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), anchor
    for command, arguments in re.findall(rf"(?:^ *|`)fruitjet ({'|'.join(COMMANDS)}) ([^`\n#\\]*)", text, re.MULTILINE):
        options = fruitjet.get_command(click.Context(fruitjet), command).params
        known = {"--help", *(flag for option in options for flag in (*option.opts, *option.secondary_opts))}
        assert {word for word in shlex.split(arguments) if re.match(r"--?[a-z]", word)} <= known, arguments
