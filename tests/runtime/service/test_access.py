import re
import stat

import cv2
import numpy as np
import pytest
import requests

from fruitjet.core.files import state_dir
from tests.support.commands import fruitjet
from tests.support.service import Served


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "127.0.0.1:8000", "[::1]:8000"])
def test_loopback_answers_to_its_own_names(served, host):
    assert served.get("/api/stats", headers={"Host": host}).ok


@pytest.mark.parametrize("host", ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example:80", "a@localhost"])
def test_loopback_refuses_a_foreign_host(served, host):
    assert served.get("/api/stats", headers={"Host": host}).status_code == 403


@pytest.mark.parametrize("origin", ["http://evil.example", "null", "http://127.0.0.1:1"])
@pytest.mark.parametrize("route", ["DELETE /api/counts", "PATCH /api/settings", "POST /api/detect"])
def test_a_foreign_page_may_not_write(served, route, origin):
    assert served.request(*route.split(), headers={"Origin": origin}).status_code == 403


def test_its_own_page_may_write(served):
    assert served.request("DELETE", "/api/counts", headers={"Origin": served.url}).ok


def read_qr_code(output):
    rows = [re.findall(r"\x1b\[(40|107)m", line) for line in output.splitlines() if "\x1b[107m" in line]
    image = np.where(np.array(rows) == "40", 0, 255).astype(np.uint8).repeat(8, axis=0).repeat(8, axis=1)
    return cv2.QRCodeDetector().detectAndDecode(np.pad(image, 32, constant_values=255))[0]


def test_off_loopback_everything_but_health_needs_the_token_which_is_kept(blob_model, clips):
    with Served(blob_model, clips[0], "--host", "0.0.0.0") as served:
        paths = served.json("/openapi.json")["paths"]
        routes = [(method, path) for path in paths for method in paths[path]] + [("get", "/openapi.json")]
        for wrong in ("", "?token=", "?token=%C3%A9", f"?token={served.token[:-1]}"):
            statuses = {
                route: requests.request(route[0], served.url + route[1] + wrong).status_code for route in routes
            }
            assert {route: status for route, status in statuses.items() if status != 401} == {("get", "/health"): 200}
        assert requests.get(f"{served.url}/?token={served.token}").ok
        for query, cause in (("", "missing"), ("?token=old", "wrong")):
            assert cause in requests.get(f"{served.url}/{query}").json()["detail"]
        again = fruitjet("address").stdout
        assert again in served.log
        assert f"Open {read_qr_code(again)}\n" in again
    assert stat.S_IMODE((state_dir() / "token").stat().st_mode) == 0o600
    with Served(blob_model, clips[0], "--host", "0.0.0.0") as restarted:
        assert restarted.token == served.token


def test_an_emptied_token_file_does_not_open_the_service(blob_model, clips):
    state_dir().mkdir(parents=True)
    (state_dir() / "token").write_text("\n")
    assert "Delete it" in fruitjet("serve", blob_model, clips[0], "--host", "0.0.0.0", "--port", 0, expect=1).stderr
