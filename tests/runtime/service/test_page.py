import csv
import json
import re
import socket
import sys
from contextlib import ExitStack, closing
from datetime import datetime, timedelta, timezone
from functools import partial

import cv2
import numpy as np
import pytest
from onnx import numpy_helper

from fruitjet.core.card import ModelCard
from fruitjet.export.model_file import write_model_file
from fruitjet.runtime.service.viewers import MAX_VIEWERS
from fruitjet.runtime.sources import PICTURE_FAULTS
from tests.runtime.telemetry import boards
from tests.support import blobs
from tests.support.browser import PHONE, chromium, throttle, visit
from tests.support.cameras import LoopbackCamera
from tests.support.gpu import stand_in
from tests.support.service import OTHER_NAMES, Served

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

IS_IN_SIGHT = """(part) => {
  const { left, top, right, bottom } = part.getBoundingClientRect();
  const isOnTop = part.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
  return isOnTop && left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight + 1;
}"""
# The canvas's colours along a line of the clips, which are 320 pixels wide.
COLOURS = """(canvas, [x, y, width]) => {
  const scale = canvas.width / 320;
  return [...canvas.getContext("2d").getImageData(x * scale, y * scale, width * scale, 1).data];
}"""
SET_HIDDEN = """(value) => {
  Object.defineProperty(document, "hidden", { value, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
  return document.getElementById("state").textContent;
}"""
SWITCH = """(menu, value) => {
  Object.assign(menu, { value }).dispatchEvent(new Event("change"));
  return document.getElementById("model-state").textContent;
}"""


@pytest.fixture(scope="module")
def browser(program):
    with chromium(program("chromium")) as browser:
        yield browser


@pytest.fixture
def page(served, browser):  # after `served`, so that it closes before that waits for its viewers to leave
    context, errors = browser.new_context(**PHONE, timezone_id="Asia/Tokyo"), []
    page = context.new_page()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield page
    context.close()
    assert errors == []


def watch(page, served):
    visit(page, served)
    expect(page.locator("#state")).to_have_text("Live")


def colours(page, x, y, width=1):
    return np.reshape(page.locator("#picture").evaluate(COLOURS, [x, y, width]), (-1, 4))[:, :3]


def in_sight(page, selector):
    return page.locator(selector).evaluate(IS_IN_SIGHT)


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link" if name.endswith(("CSV", "MP4")) else "button", name=name).last.tap()
    return started.value


def on(board):
    """The command, reading a stand-in board's sensors."""
    prelude = f"Telemetry.__init__.__defaults__ = (Path({str(board.root)!r}),)"
    imports = "from pathlib import Path; from fruitjet.runtime.telemetry import Telemetry"
    return [sys.executable, "-c", f"{imports}; {prelude}; from fruitjet.cli.main import main; main()"]


def with_more_classes(path, names):
    model = blobs.blob_graph()
    scores = model.graph.initializer[-1]
    padded = np.pad(numpy_helper.to_array(scores), ((0, 0), (0, len(names) - 3)))
    scores.CopyFrom(numpy_helper.from_array(padded, scores.name))
    model.graph.output[1].type.tensor_type.shape.dim[2].dim_value = len(names)
    write_model_file(model, ModelCard(names, stride=32, size=320, origin="a test"), path)
    return path


def test_the_first_screen_holds_the_days_work_from_this_host_alone(served, page):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    watch(page, served)
    expect(page.locator("#counts b")).to_have_text(["1", "0", "1"])
    expect(page.locator("#total")).to_have_text("2")
    screens = [(1280, 720), (412, 800), (844, 390), (560, 360), (360, 560)]
    for (width, height), is_full_screen in [*((screen, False) for screen in screens), ((360, 560), True)]:
        page.set_viewport_size({"width": width, "height": height})
        if is_full_screen:
            page.get_by_role("button", name="Full screen").tap()
        is_filled = is_full_screen or height < 500
        expect(page.locator("body.filled")).to_have_count(int(is_filled))
        for part in ("#picture", "#state", "#total", "#counts li >> nth=0", "#fps", "#next-row", "#cameras"):
            served.wait(partial(in_sight, page, part))
        assert page.evaluate("document.documentElement.scrollWidth") == width
        if is_filled:
            assert page.locator("#picture").bounding_box() == {"x": 0, "y": 0, "width": width, "height": height}
    assert all(url.startswith(served.url) for url in requested)
    if served.json("/api/stats")["gpu"]["load_percent"] is None:
        assert "GPU" not in page.inner_text("body")


def test_boxes_leave_the_fruit_clear_and_names_are_a_choice(served, page):
    def yellow_above_the_box():
        return colours(page, 32, 38, 16)[:, 1].max() > 180

    watch(page, served)
    served.wait(lambda: colours(page, 28, 80, 5)[:, 1].max() > 180)  # yellow: neither grey nor red has so much green
    assert (np.abs(colours(page, 36, 80, 56) - (255, 0, 0)) < 60).all()
    assert not yellow_above_the_box()
    page.locator("#labels").select_option("names")
    served.wait(yellow_above_the_box)


def test_rows_are_started_renamed_and_taken_home(served, page):
    watch(page, served)
    before = len(served.json("/api/rows"))
    page.locator("#next-row").dblclick()
    expect(page.locator("#notice")).to_contain_text("on all cameras")
    page.get_by_role("button", name="Next row on first.avi only").tap()
    expect(page.locator("#row-list li")).to_have_count(before + 3)
    name = page.locator("#row-list input").first
    name.fill("<b>畝</b> 3")
    name.press("Enter")
    expect(page.locator("#row")).to_have_text("<b>畝</b> 3")
    expect(page.locator("#row-list li").first.locator(".bar span")).to_have_count(2)
    assert "<b>畝</b> 3" in next(
        line for line in csv.reader(download(page, "Rows CSV").path().open(encoding="utf-8-sig")) if "畝" in str(line)
    )


def test_a_snapshot_is_the_chosen_cameras_frame_and_is_named_in_local_time(served, page):
    watch(page, served)
    page.locator("#cameras button").last.tap()
    expect(page.locator("#counts b")).to_have_text(["0", "1", "0"])
    page.reload()
    expect(page.locator("#state")).to_have_text("Live")
    snapshot = download(page, "Snapshot of second.avi")
    taken = datetime.strptime(snapshot.suggested_filename + "+0900", "second.avi_%Y-%m-%d_%H-%M-%S.jpg%z")
    assert abs(taken - datetime.now(timezone.utc)) < timedelta(minutes=2)
    image = cv2.imread(str(snapshot.path()))
    assert image[210, 192].argmax() == 1
    assert (image[580:].min(), np.median(image[580:])) == (0, 255)  # the caption, under the 576 lines of the picture


def test_a_scroll_changes_nothing_and_quick_taps_become_one_request(served, page):
    changes = []
    page.on("request", lambda request: request.method == "PATCH" and changes.append(request.post_data_json))
    watch(page, served)
    touch = page.context.new_cdp_session(page)
    for control in ("#conf", "#conf-up"):
        page.locator(control).evaluate("(part) => part.scrollIntoView({ block: 'center' })")
        box, top = page.locator(control).bounding_box(), page.evaluate("scrollY")
        for kind, step in (("touchStart", 0), ("touchMove", 40), ("touchMove", 90)):
            point = {"x": box["x"] + 30, "y": box["y"] + 20 + step}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})
        served.wait(lambda: page.evaluate("scrollY") < top)  # noqa: B023
    page.locator("#conf-up").evaluate("(button) => [1, 2, 3].forEach(() => button.click())")
    served.wait(lambda: page.evaluate("1") and changes and served.json("/api/settings")["conf"] == 0.4)
    assert len(changes) == 1


def test_a_page_that_is_behind_undoes_no_other_pages_change(served, page):
    watch(page, served)
    page.route("**/api/overview", lambda route: None)
    assert served.request("PATCH", "/api/settings", json={"hide": ["red"]}).ok
    page.locator("#classes").get_by_role("button", name="green").tap()
    expect(page.locator("#classes [aria-pressed=true]")).to_have_text(["blue"])
    assert served.json("/api/settings")["classes"] == ["blue"]
    page.unroute_all(behavior="ignoreErrors")


def test_live_follows_the_picture_and_not_the_stats(served, page):
    with ExitStack() as viewers:
        for _ in range(MAX_VIEWERS):
            viewers.enter_context(served.get("/api/events", stream=True))
        watch(page, served)
    page.route("**/api/frame*", lambda route: route.abort())
    expect(page.locator("#state")).to_have_text(re.compile(r"\d+ s old"))
    expect(page.get_by_role("alert")).to_contain_text("not live")
    page.unroute("**/api/frame*")
    expect(page.locator("#state")).to_have_text("Live")
    assert [page.evaluate(SET_HIDDEN, is_hidden) for is_hidden in (True, False)] == ["Waiting", "Waiting"]
    expect(page.locator("#state")).to_have_text("Live")


def test_a_blind_camera_is_not_called_live_and_advice_holds_no_commands(served, page):
    overview, black = served.json("/api/overview"), PICTURE_FAULTS["black"]
    advice = ["It gives 4.5 frames a second. Add light. Try a smaller --camera-size.", "It is slow. Run: sudo nvpmodel"]
    overview["sources"][0].update(picture_problem=black, warnings=[black], advice=advice)
    page.route("**/api/overview", lambda route: route.fulfill(json=overview))
    visit(page, served)
    expect(page.locator("#cameras .badge")).to_have_text(["Check", "Live"])
    expect(page.locator("#warnings")).to_have_text(black)
    expect(page.locator("#advice li")).to_have_text(["It gives 4.5 frames a second. Add light.", "It is slow."])


def test_pictures_shrink_to_suit_the_link(served, page):
    def wait_for_side(is_wanted):
        page.wait_for_event("request", lambda request: "source=0&" in request.url and is_wanted(side(request)))

    def side(request):
        return int(request.url.rpartition("side=")[2])

    watch(page, served)
    wait_for_side(lambda pixels: pixels >= 320)
    throttle(page, 16, 200)
    wait_for_side(lambda pixels: pixels == 160)


def test_a_lost_camera_or_connection_is_obvious_and_heals(blob_model, clips, page):
    with LoopbackCamera("http") as camera:
        arguments = (blob_model, clips[0], camera.url, "--host", "0.0.0.0")
        with Served(*arguments, ready=False) as served:
            for query, cause in (("", "missing"), ("?token=old", "wrong")):
                page.goto(f"{served.url}/{query}")
                expect(page.get_by_role("heading")).to_contain_text(cause)
                expect(page.locator("body")).to_contain_text("fruitjet address")
            watch(page, served)
            expect(page.locator("#total")).to_have_text("2")
            page.locator("#cameras button").last.tap()
            assert (page.inner_text("#state"), page.inner_text("#total")) == ("No picture", "0")
            assert not colours(page, 0, 80, 320).any()
            expect(page.locator("#cameras .badge")).to_have_text(["Live", "No picture"])
        expect(page.get_by_role("alert")).to_contain_text("No connection")
        page.locator("#conf-up").tap()
        expect(page.locator("#notice")).to_contain_text("Could not change the confidence. No connection")
        assert in_sight(page, "#notice")
        expect(page.locator("#conf")).to_have_value("0.25")
        camera.start()
        with Served(*arguments, port=served.port):
            expect(page.locator("#cameras .badge")).to_have_text(["Live", "Live"])
            expect(page.get_by_role("alert")).to_be_hidden()


def test_a_nano_shows_its_readings_and_advice_and_switches_models(blob_model, other_model, clips, page, tmp_path):
    board = boards.nano(tmp_path / "nano")
    with stand_in(tmp_path), Served(blob_model, clips[0], "--extra-model", other_model, command=on(board)) as served:
        watch(page, served)
        expect(page.locator("#gpu")).to_have_text("88%")
        for text in ("TensorRT FP16", "45 °C", "6.3 W", "MAXN"):
            expect(page.locator("#readings")).to_contain_text(text)
        button = page.locator("#next-row").bounding_box()
        board.heat("GPU-therm", 95000)
        expect(page.locator("#advice")).to_contain_text("Shade it")
        assert in_sight(page, "#gpu")
        assert page.locator("#next-row").bounding_box() == button
        page.locator("#classes").get_by_role("button", name="green").tap()
        expect(page.locator("#counts bdi")).to_have_text(["red", "blue"])
        page.locator("#model").select_option("other")
        expect(page.locator("#classes bdi")).to_have_text(list(OTHER_NAMES))
        assert page.locator("img").count() == 0
        assert page.locator("#model").evaluate(SWITCH, "blobs") == "Loading blobs…"
        expect(page.locator("#classes [aria-pressed=true]")).to_have_text(["red", "blue"])
    expect(page.locator("#advice")).to_be_hidden()


def test_recordings_play_a_frame_is_saved_and_many_classes_can_be_searched(clips, page, tmp_path):
    names = (*blobs.NAMES, *(f"{kind} {number}" for kind in ("apple", "pear") for number in range(5)))
    folders = ("--record", tmp_path / "recordings", "--collect", tmp_path / "frames")
    with Served(with_more_classes(tmp_path / "many.onnx", names), clips[0], *folders) as served:
        watch(page, served)
        expect(page.locator("#recording")).to_be_visible()
        expect(page.locator("#counts bdi")).to_have_text(["red", "blue"])
        before = set(tmp_path.glob("frames/**/*.jpg"))
        page.get_by_role("button", name="Save the frame of first.avi").tap()
        expect(page.locator("#notice")).to_contain_text("Saved the frame of first.avi")
        assert set(tmp_path.glob("frames/**/*.jpg")) > before

        page.get_by_role("button", name="None", exact=True).tap()
        page.get_by_role("searchbox").fill("PEAR")
        expect(page.locator("#classes button:visible")).to_have_count(5)
        page.get_by_role("button", name="All", exact=True).tap()
        served.wait(lambda: page.evaluate("1") and served.json("/api/settings")["classes"] == list(names[-5:]))

        served.wait(lambda: served.json("/api/stats")["frames"] > 60)
        page.locator("#recordings").scroll_into_view_if_needed()
        page.get_by_role("button", name="Play").last.tap()
        served.wait(lambda: page.locator("#player").evaluate("(video) => video.currentTime > 0.3 && video.videoWidth"))
        assert cv2.VideoCapture(str(download(page, "MP4").path())).read()[1].shape == (192, 320, 3)


def test_fruit_are_plotted_with_north_up_and_to_scale(blob_model, clips, page):
    def count_a_row_at(latitude, longitude):
        def has_reported(condition):
            receiver.sendall(
                json.dumps({"class": "TPV", "mode": 3, "lat": latitude, "lon": longitude}).encode() + b"\n"
            )
            return condition()

        served.wait(lambda: has_reported(lambda: served.json("/api/stats")["gps"]["latitude"] == latitude))
        row = served.request("POST", "/api/rows").json()[0]["id"]
        served.wait(lambda: has_reported(lambda: served.json(f"/api/map?first_row={row}")))

    with closing(socket.socket()) as gpsd:
        gpsd.bind(("127.0.0.1", 0))
        gpsd.listen(1)
        address = f"gpsd://127.0.0.1:{gpsd.getsockname()[1]}"
        with Served(blob_model, clips[0], "--gps", address) as served, gpsd.accept()[0] as receiver:
            count_a_row_at(60.0, 10.0)
            count_a_row_at(60.0002, 10.0008)  # at this latitude, twice as far east as north
            visit(page, served)
            page.locator("#map").scroll_into_view_if_needed()
            expect(page.locator("#fix")).to_contain_text("North is up")
            plot = cv2.imdecode(np.frombuffer(page.locator("#plot").screenshot(), np.uint8), cv2.IMREAD_COLOR)
    down, across = np.nonzero(plot[:, :, 2].astype(int) - plot[:, :, 1] > 80)
    assert np.polyfit(across, down, 1)[0] == pytest.approx(-0.5, abs=0.03)
