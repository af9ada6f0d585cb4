"""The field day and the robot, as their pages give them. Steps on a board are parsed here, and run in tests/deploy."""

import csv
import json
import re
import socket
import sys
from contextlib import closing
from itertools import islice
from types import SimpleNamespace

import cv2
import pytest
import yaml

from fruitjet.runtime.simulation import NAMES
from tests.support import realsense
from tests.support.blobs import write_blob_model
from tests.support.cameras import LoopbackCamera
from tests.support.commands import fruitjet
from tests.support.manual import DOCS, blocks, commands, parsed
from tests.support.service import Served

FIELD_DAY, ROBOT = "walkthrough-field-day.md", "walkthrough-robot.md"
BOARD = "grower@nano1"


def test_the_field_days_commands_reach_the_board():
    deploy, status, _, counts, _ = map(parsed, commands(FIELD_DAY))
    assert (deploy["install"], deploy["arguments"]) == (True, ("best.pt", BOARD))
    assert (BOARD,) in status.values()
    assert (counts["on_boards"], counts["boards"]) == (True, (BOARD,))


def test_a_field_day_ends_with_the_rows_in_a_spreadsheet(tmp_path):
    _, _, address, _, counts = commands(FIELD_DAY)
    installed = (DOCS.parent / "deploy/serve.yaml").read_text(encoding="utf-8")
    settings = installed + blocks(FIELD_DAY, "yaml")[0].replace("/var/lib/fruitjet", str(tmp_path))
    (tmp_path / "serve.yaml").write_text(settings, encoding="utf-8")
    model = write_blob_model(tmp_path / "best.onnx", names=("ripe", "unripe", "peduncle"))
    with LoopbackCamera("http").start() as camera, closing(socket.socket()) as absent_gpsd:
        absent_gpsd.bind(("127.0.0.1", 0))
        gps = f"{yaml.safe_load(settings)['gps']}://127.0.0.1:{absent_gpsd.getsockname()[1]}"
        here = ("--host", "127.0.0.1", "--name", "nano1", "--gps", gps)
        with Served(model, camera.url, "--config", tmp_path / "serve.yaml", *here) as service:
            assert service.url in fruitjet(*address).stdout
            assert service.request("POST", "/api/rows", json={"name": "North 1"}).ok
            service.wait(lambda: service.json("/api/counts")["total"])
    fruitjet(*counts, cwd=tmp_path)

    row = next(csv.DictReader((tmp_path / "rows.csv").read_text(encoding="utf-8-sig").splitlines()))
    columns = re.findall(r"\w+", re.search(r"\| name \|.*", (DOCS / FIELD_DAY).read_text(encoding="utf-8")).group())
    assert [row[column] for column in columns] == ["North 1", "nano1", "1", "0", "0", "1"]
    features = json.loads((tmp_path / "fruit.geojson").read_text())["features"]
    assert [fruit["properties"]["label"] for fruit in features if fruit["properties"]["row"] == "North 1"] == ["ripe"]
    assert list(tmp_path.glob("recordings/*.jsonl"))


def test_the_robot_finds_the_nearest_ripe_fruit(tmp_path, monkeypatch, capsys):
    export, build = commands(ROBOT)
    camera, check, pick = blocks(ROBOT, "python")
    monkeypatch.chdir(tmp_path)
    fruitjet(*(word.replace("best.pt", "strawberry") for word in export))
    assert f"shape={tuple(parsed(build)['shape'])}" in pick  # or the engine would be built again

    monkeypatch.setitem(sys.modules, "pyrealsense2", realsense)
    endless = run(camera)["read_camera"]
    monkeypatch.setitem(sys.modules, "camera", SimpleNamespace(read_camera=lambda: islice(endless(), 10)))
    picture, fruit = realsense.view()
    run(check)
    assert cv2.imread("check.jpg").shape == picture.shape

    run(pick)
    x, y, z, diameter = min((ball for class_id, ball in fruit if NAMES[class_id] == "ripe"), key=lambda ball: ball[2])
    printed = list(map(float, re.findall(r"-?\d\.\d+", capsys.readouterr().out.splitlines()[-1])))
    assert printed == pytest.approx([z, -x, 0.3 - y, diameter], abs=0.01)


def run(example):
    """Gives the names that it defines."""
    names = {}
    exec(example, names)
    return names
