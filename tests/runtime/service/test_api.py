import csv
import hashlib
import json
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import cv2
import numpy as np
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from fruitjet.runtime.drawing import class_colour
from fruitjet.runtime.service import schemas
from fruitjet.runtime.service.uploads import MAX_UPLOADS
from fruitjet.runtime.service.viewers import MAX_VIEWERS
from tests.support.blobs import picture
from tests.support.commands import fruitjet
from tests.support.service import BOXES, OTHER_NAMES


def png(image):
    return cv2.imencode(".png", image)[1].tobytes()


def shows_red_box(jpeg):
    """Whether the red rectangle's left edge is drawn in its class's colour."""
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).astype(int)
    colour = list(bytes.fromhex(class_colour(0)[1:]))[::-1]
    return image.shape == (192, 320, 3) and np.abs(image[90, 30:36] - colour).sum(axis=1).min() < 150


def connect(served, request):
    connection = socket.create_connection(("127.0.0.1", served.port), timeout=30)
    connection.sendall(request.replace("\r\n", "\r\nHost: localhost\r\n", 1).encode())
    return connection


def test_detections_are_the_sources_own(served):
    result = served.wait(lambda: served.json("/api/detections"))
    assert (result["source"], result["width"], result["height"]) == ("first.avi", 320, 192)
    np.testing.assert_allclose([found["box"] for found in result["detections"]], list(BOXES.values()), atol=1)
    assert abs(result["captured_at"] - time.time()) < 30
    assert served.labels(source=1) == ["green"]
    assert served.get("/api/detections?source=2").status_code == 404


def test_stats_name_the_back_end_and_never_invent_a_reading(served):
    served.wait(lambda: served.json("/api/stats")["fps"] > 0)
    stats = served.json("/api/stats")
    assert set(stats) == set(schemas.Stats.__annotations__)
    assert (stats["model"], stats["problem"]) == ("blobs", None)
    assert stats["stages_ms"]["inference"] > 0
    if stats["backend"] == "cpu":
        assert (stats["precision"], stats["gpu"]["load_percent"]) == ("fp32", None)


def test_stats_and_metrics_say_which_model_and_version_run_on_which_board(served, blob_model):
    stats, metrics = served.json("/api/stats"), served.get("/metrics").text
    assert stats["model_hash"] == hashlib.sha256(blob_model.read_bytes()).hexdigest()[:20]
    assert stats["version"] == fruitjet("--version").stdout.split()[-1]
    assert stats["disk"]["free_mb"] == pytest.approx(shutil.disk_usage(str(blob_model)).free / 2**20, abs=2000)
    assert f'fruitjet_build_info{{board="{socket.gethostname()}",version="{stats["version"]}"}} 1' in metrics
    assert f'model_hash="{stats["model_hash"]}"' in metrics


def test_snapshot_is_annotated(served):
    assert shows_red_box(served.get("/api/snapshot.jpg").content)


def test_stream_is_annotated_motion_jpeg(served):
    with served.get("/api/stream.mjpg", stream=True) as reply:
        boundary = reply.headers["Content-Type"].split("boundary=")[1]
        for _ in range(3):
            lines = [reply.raw.readline().decode().strip() for _ in range(4)]
            assert lines[:2] == [f"--{boundary}", "Content-Type: image/jpeg"]
            assert shows_red_box(reply.raw.read(int(lines[2].split()[1])))
            assert reply.raw.readline() == b"\r\n"


def test_events_bring_each_result_once(served):
    with served.get("/api/events?source=1", stream=True) as reply:
        events = (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith(b"data: "))
        results = [next(events) for _ in range(5)]
    assert {result["source"] for result in results} == {"second.avi"}
    assert len({result["captured_at"] for result in results}) == 5


def test_pictures_are_encoded_only_for_viewers_and_once_for_all(served):
    def encoded_per_frame():
        before = served.json("/api/stats")
        served.wait(lambda: served.json("/api/stats")["frames"] >= before["frames"] + 10)
        after = served.json("/api/stats")
        return (after["pictures_encoded"] - before["pictures_encoded"]) / (after["frames"] - before["frames"])

    assert encoded_per_frame() == 0
    with ExitStack() as viewers:
        for _ in range(6):
            viewers.enter_context(served.get("/api/stream.mjpg", stream=True))
        assert 0 < encoded_per_frame() <= 1.1


def test_viewers_are_limited_and_their_slots_come_back(served):
    with ExitStack() as viewers:
        replies = [viewers.enter_context(served.get("/api/events", stream=True)) for _ in range(MAX_VIEWERS + 1)]
        assert [reply.status_code for reply in replies] == [200] * MAX_VIEWERS + [429]
        assert served.get("/ready").ok
    served.wait(lambda: served.get("/api/snapshot.jpg").ok)


def test_parallel_uploads_each_get_their_own_boxes(served):
    def left_edge(left):
        reply = requests.post(served.url + "/api/detect", data=png(picture(160, 320, green=(left, 9, 200, 90))))
        return reply.json()["detections"][0]["box"][0]

    with ThreadPoolExecutor(MAX_UPLOADS) as clients:
        assert list(clients.map(left_edge, range(20))) == pytest.approx(range(20), abs=0.5)


def test_too_many_uploads_are_turned_away_while_the_stream_goes_on(served):
    def status():
        return served.request("POST", "/api/detect", data=png(picture(32, 32))).status_code

    def full_after_one_more():
        slow_clients.enter_context(connect(served, "POST /api/detect HTTP/1.1\r\nContent-Length: 99\r\n\r\nab"))
        return status() == 429

    with ExitStack() as slow_clients:
        served.wait(full_after_one_more, seconds=10)
        frames = served.json("/api/stats")["frames"]
        served.wait(lambda: served.json("/api/stats")["frames"] > frames)
    served.wait(lambda: status() == 200)


@pytest.mark.parametrize(
    ("make_request", "status", "message"),
    [
        (lambda: {"data": b""}, 400, "not a JPEG"),
        (lambda: {"data": png(picture(99, 99))[:-40]}, 400, "cut short"),
        (lambda: {"files": {"file": png(picture(9, 9))}}, 400, "--data-binary"),
        (lambda: {"data": png(np.zeros((7500, 7500), np.uint8))}, 413, "megapixels"),
        (lambda: {"data": (bytes(2**20) for _ in range(33))}, 413, "over the limit"),
    ],
)
def test_a_bad_upload_is_explained(served, make_request, status, message):
    reply = served.request("POST", "/api/detect", **make_request())
    assert (reply.status_code, message in reply.json()["detail"]) == (status, True)


def test_an_oversized_body_is_refused_before_it_is_sent(served):
    with connect(served, "POST /api/detect HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n") as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize(
    ("change", "labels"),
    [
        ({"conf": 0.6}, ["red"]),
        ({"classes": ["blue"]}, ["blue"]),
        ({"classes": [0]}, ["red"]),
        ({"model": "other"}, [OTHER_NAMES[0], OTHER_NAMES[2]]),
        ({"model": "other", "classes": [2]}, [OTHER_NAMES[2]]),
    ],
)
def test_settings_take_effect(served, change, labels):
    assert served.request("PATCH", "/api/settings", json=change).ok
    served.wait(lambda: served.labels() == labels)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('{"conf": 25}', "conf"),
        ('{"conf": NaN}', "conf"),
        ('{"conf": true}', "conf"),
        ('{"iou": "0.5"}', "iou"),
        ('{"classes": [true]}', "classes"),
        ('{"hide": [3]}', "no class '3'"),
        ('{"confidence": 0.5}', "confidence"),
        ('{"conf": 0.5, "classes": ["pear"]}', "no class 'pear'"),
        ('{"model": "other", "classes": ["red"]}', "no class 'red'"),
        ('{"conf": 0.5, "model": "../blobs.onnx"}', "Choose from: blobs, other"),
    ],
)
def test_a_bad_setting_changes_nothing(served, body, message):
    before = served.json("/api/settings")
    reply = served.request("PATCH", "/api/settings", data=body, headers={"Content-Type": "application/json"})
    assert (reply.status_code, message in reply.json()["detail"]) == (422, True)
    assert served.json("/api/settings") == before


def test_classes_that_two_tabs_switch_off_both_stay_off_through_a_switch_of_model(served):
    with ThreadPoolExecutor(2) as tabs:
        list(
            tabs.map(lambda name: requests.patch(served.url + "/api/settings", json={"hide": [name]}), ["red", "green"])
        )
    assert served.change(model="other")["classes"] == list(OTHER_NAMES)
    assert served.change(model="blobs")["classes"] == ["blue"]
    upload = served.request("POST", "/api/detect", data=png(picture(192, 320, **BOXES)))
    assert [found["label"] for found in upload.json()["detections"]] == ["blue"]
    assert served.change(show=["Green"])["classes"] == ["green", "blue"]


def test_the_service_stays_ready_through_switches(served):
    def switch():
        for name in ("other", "blobs") * 5:
            assert requests.patch(served.url + "/api/settings", json={"model": name}).json()["model"] == name

    with ThreadPoolExecutor(1) as client:
        switching = client.submit(switch)
        while not switching.done():
            assert served.get("/ready").ok
            assert served.request("POST", "/api/detect", data=png(picture(32, 32))).ok
        switching.result()


def test_a_reset_starts_a_new_row_in_which_a_hidden_class_is_counted_but_not_totalled(served):
    served.change(hide=["blue"])
    for _ in range(2):
        assert served.request("DELETE", "/api/counts").json()["total"] == 0
        served.wait(lambda: served.json("/api/counts") == {"counts": {"red": 1, "green": 1, "blue": 1}, "total": 2})
    assert served.json("/api/counts?source=1")["counts"] == {"red": 0, "green": 1, "blue": 0}
    rows = served.json("/api/rows?limit=4")
    assert [(row["source"], row["ended"] is None, row["total"]) for row in rows] == [
        (source, is_open, 1) for is_open in (True, False) for source in ("second.avi", "first.avi")
    ]
    assert set(rows[0]) == {*schemas.Row.__annotations__, "counts", "total"}


def test_a_row_is_started_on_one_source_renamed_and_downloaded(served):
    (row,) = served.request("POST", "/api/rows?source=1", json={"name": " north "}).json()
    assert [served.json(f"/api/stats?source={n}")["row"]["name"] == "north" for n in (0, 1)] == [False, True]
    assert row["model"] == served.json("/api/stats")["model_hash"]
    served.wait(lambda: served.json("/api/counts?source=1")["total"])
    assert served.request("PATCH", f"/api/rows/{row['id']}", json={"name": "=北"}).json()["name"] == "=北"
    assert f'\n{row["id"]},"\'=北",' in served.get("/api/rows.csv").text
    (line,) = csv.DictReader(served.get(f"/api/fruit.csv?row={row['id']}").text.splitlines())
    assert (line["row"], line["class"], line["right"], line["latitude"]) == ("'=北", "green", "96.0", "")
    (feature,) = served.json(f"/api/fruit.geojson?row={row['id']}")["features"]
    assert (feature["geometry"], feature["properties"]["box"]) == (None, [32, 32, 96, 96])
    assert len(served.request("POST", "/api/rows").json()) == 2


@pytest.mark.parametrize(
    ("method", "path", "name", "status"),
    [
        ("POST", "", "a\nb", 422),
        ("POST", "", "a" * 201, 422),
        ("POST", "?source=2", "a", 404),
        ("PATCH", "/7", "a", 404),
    ],
)
def test_a_bad_request_for_a_row_changes_nothing(served, method, path, name, status):
    before = [row["name"] for row in served.json("/api/rows")]
    assert served.request(method, f"/api/rows{path}", json={"name": name}).status_code == status
    assert [row["name"] for row in served.json("/api/rows")] == before


def test_metrics_agree_with_the_stats(served):
    before = served.json("/api/stats?source=1")["frames"]
    families = {family.name: family for family in text_string_to_metric_families(served.get("/metrics").text)}
    assert before <= families["fruitjet_frames"].samples[1].value <= served.json("/api/stats?source=1")["frames"]
    assert ("fruitjet_gpu_load_ratio" in families) == (served.json("/api/stats")["gpu"]["load_percent"] is not None)


def test_metrics_pass_promtool(served, program):
    subprocess.run([program("promtool"), "check", "metrics"], input=served.get("/metrics").content, check=True)


def test_generated_requests_get_replies_that_match_openapi(served, tmp_path):
    pytest.importorskip("schemathesis")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", served.url + "/openapi.json", "--checks", checks]
    endless = ["--exclude-path-regex", "events|stream"]
    effort = ["--seed", "1", "--max-examples", "15", "--phases", "fuzzing"]
    subprocess.run([*command, *endless, *effort], cwd=str(tmp_path), check=True)
