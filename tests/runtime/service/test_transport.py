"""Connections, and how pictures and recordings are sent."""

import email
import json
import socket
import sys
import time
from contextlib import ExitStack

import cv2
import numpy as np
import pytest
import requests

from fruitjet.runtime.service import slots
from fruitjet.runtime.service.server import MAX_CONNECTIONS
from tests.support.service import BOXES, Served

VIDEO = "fruitjet-000001-source0-20260601T080000Z.mp4"
CONTENT = np.random.RandomState(0).bytes(600_000)
IMPATIENT = (
    "from fruitjet.runtime.service import connections, guard\n"
    "connections._REQUEST_WITHIN_S = guard._BODY_WITHIN_S = 1\n"
    "from fruitjet.cli.main import main; main()"
)


@pytest.fixture(scope="module")
def impatient(blob_model, clips, tmp_path_factory):
    """A service with short deadlines and an earlier recording."""
    folder = tmp_path_factory.mktemp("recordings")
    (folder / VIDEO).write_bytes(CONTENT)
    (folder / "notes.mp4").write_text("not a recording")
    with Served(blob_model, clips[0], "--record", folder, command=[sys.executable, "-c", IMPATIENT]) as served:
        yield served


def connect(served):
    return socket.create_connection(("127.0.0.1", served.port), timeout=30)


def test_silent_connections_give_way_to_a_client(served):
    with ExitStack() as silent:
        for _ in range(MAX_CONNECTIONS + 20):
            silent.enter_context(connect(served))
        assert requests.get(served.url + "/health").status_code == 200


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        ("", b""),
        ("GET /health HTTP/1.1\r\nHost: loc", b""),
        ("GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGET /hea", b"HTTP/1.1 200"),
        ("POST /api/detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nab", b"HTTP/1.1 408"),
    ],
)
def test_an_unfinished_request_is_timed_out(impatient, sent, answer):
    with connect(impatient) as connection:
        connection.sendall(sent.encode())
        assert connection.makefile("rb").read()[:12] == answer


def test_a_stream_outlives_those_deadlines(impatient):
    with impatient.get("/api/events", stream=True) as reply:
        times = (json.loads(line[6:])["captured_at"] for line in reply.iter_lines() if line.startswith(b"data: "))
        started = next(times)
        assert any(captured > started + 1.5 for captured in times)


@pytest.mark.parametrize(("side", "shape"), [(160, (96, 160)), (300, (144, 240)), (4000, (192, 320))])
def test_a_frame_comes_at_the_size_asked_for_with_its_age(served, side, shape):
    asked = time.time()
    reply = served.get(f"/api/frame?side={side}")
    form = email.message_from_bytes(f"Content-Type: {reply.headers['Content-Type']}\r\n\r\n".encode() + reply.content)
    result, jpeg = (part.get_payload(decode=True) for part in form.get_payload())
    result = json.loads(result)
    assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).shape[:2] == shape
    np.testing.assert_allclose([found["box"] for found in result["detections"]], list(BOXES.values()), atol=1)
    sent = result["captured_at"] + float(reply.headers["X-Age"])
    assert asked + float(reply.headers["X-Waited"]) - 0.01 <= sent <= time.time() + 0.01


def test_pages_are_held_to_their_share_of_a_core(monkeypatch):
    clocks = {"wall": 100.0, "cpu": 0.0}
    monkeypatch.setattr(slots.time, "monotonic", lambda: clocks["wall"])
    monkeypatch.setattr(slots.time, "clock_gettime", lambda clock: clocks["cpu"])
    budget = slots.CpuBudget()
    for _ in range(1000):
        clocks["cpu"] += 0.002
        clocks["wall"] += 0.002
        clocks["wall"] += budget.delay(0.08)
    assert clocks["cpu"] / (clocks["wall"] - 100) == pytest.approx(0.08, rel=0.01)


@pytest.mark.parametrize(
    ("wanted", "status", "part"),
    [
        ("", 200, slice(None)),
        ("bytes=0-", 206, slice(None)),
        ("bytes=10-300009", 206, slice(10, 300010)),
        ("bytes=599990-700000", 206, slice(599990, None)),
        ("bytes=-7", 206, slice(-7, None)),
    ],
)
def test_a_recording_is_sent_whole_or_in_part(impatient, wanted, status, part):
    reply = impatient.get(f"/api/recordings/{VIDEO}", headers={"Range": wanted})
    assert (reply.status_code, reply.headers["Content-Type"], reply.content) == (status, "video/mp4", CONTENT[part])


def test_only_recordings_are_listed_and_sent(impatient):
    oldest = impatient.json("/api/recordings")[-1]
    assert (oldest["video"], oldest["video_bytes"], oldest["started"]) == (VIDEO, 600_000, "2026-06-01T08:00:00+00:00")
    assert impatient.get(f"/api/recordings/{VIDEO}", headers={"Range": "bytes=600000-"}).status_code == 416
    for name in ("notes.mp4", f"..%2Frecordings0%2F{VIDEO}"):
        assert impatient.get(f"/api/recordings/{name}").status_code == 404
