"""The live service under viewers, a weak link and uploads: python -m benchmarks.service MODEL [PART...]

The source is a 720p clip at a camera's rate. The clients share the machine, on loopback.
"""

import io
import json
import os
import re
import shutil
import socket
import statistics
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
import requests
from PIL import Image

from benchmarks.clips import PHOTOS, write_clip
from fruitjet.core.images import list_images
from fruitjet.runtime.service.guard import MAX_PICTURE_BYTES
from fruitjet.runtime.service.uploads import MAX_UPLOADS
from tests.support import browser
from tests.support.service import Served

Client = Callable[[threading.Event], None]


def frame_rate(served: Served, seconds: float, source: int = 0) -> float:
    stats = f"/api/stats?source={source}"
    time.sleep(0.5)
    before, started = served.json(stats)["frames"], time.monotonic()
    time.sleep(seconds)
    return (served.json(stats)["frames"] - before) / (time.monotonic() - started)


@contextmanager
def running(clients: list[Client]) -> Iterator[None]:
    stop = threading.Event()
    threads = [threading.Thread(target=client, args=[stop]) for client in clients]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def stream_viewer(port: int, stalled: bool, source: int = 0) -> Client:
    def watch(stop: threading.Event) -> None:
        buffer = bytearray(2**20)
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"GET /api/stream.mjpg?source=%d HTTP/1.1\r\nHost: localhost\r\n\r\n" % source)
            while not stop.wait(0.1 if stalled else 0):
                if not stalled:
                    connection.recv_into(buffer)

    return watch


def page_viewer(port: int, side: int) -> Client:
    """Makes the page's requests. Ten browsers would take the cores that are being measured."""

    def watch(stop: threading.Event) -> None:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            after, overview_due = "0", 0.0
            while not stop.is_set():
                path = f"/api/frame?after={after}&side={side}"
                if time.monotonic() > overview_due:
                    path, overview_due = "/api/overview", time.monotonic() + 0.8
                connection.request("GET", path, headers={"Accept-Encoding": "gzip"})
                reply = connection.getresponse()
                reply.read()
                assert reply.status in (200, 204)
                after = reply.getheader("X-Sequence", after)

    return watch


def uploader(url: str, statuses: Counter[int]) -> Client:
    photo = list_images(PHOTOS)[0].read_bytes()

    def upload(stop: threading.Event) -> None:
        with requests.Session() as session:
            while not stop.wait(0.05):
                statuses[session.post(f"{url}/api/detect", data=photo).status_code] += 1

    return upload


def print_cost(served: Served, title: str, clients: list[Client], seconds: float, rounds: int) -> None:
    pairs = []
    for _ in range(rounds):
        alone = frame_rate(served, seconds)
        with running(clients):
            pairs.append((alone, frame_rate(served, seconds)))
    alone, loaded = map(statistics.median, zip(*pairs, strict=True))
    print(f"{title}: {loaded:.1f} FPS against {alone:.1f} alone, a cost of {1 - loaded / alone:.1%}")


def print_frame_age(model: Path, clip: Path, seconds: float) -> None:
    """A larger input makes the model slow. Ages run to the event's arrival, which is later than publication."""
    with Served(model, clip, "--size", 1280) as served, served.get("/api/events", stream=True) as events:
        ages, until = [], time.time() + 5 * seconds
        for line in events.iter_lines(chunk_size=None):
            if line.startswith(b"data:"):
                ages.append(1e3 * (time.time() - json.loads(line[5:])["captured_at"]))
            if time.time() > until:
                break
        inference = served.json("/api/stats")["stages_ms"]["inference"]
    limit = 1.5 * inference + 1e3 / 30
    within = sum(age <= limit for age in ages) / len(ages)
    print(
        f"Frame age: {within:.1%} of {len(ages)} results within {limit:.0f} ms (inference {inference:.0f} ms), ", end=""
    )
    print(f"p99 {statistics.quantiles(ages, n=100)[98]:.0f} ms")


def print_viewers(model: Path, clip: Path, seconds: float) -> None:
    with Served(model, clip) as served:
        streams = [stream_viewer(served.port, stalled=index == 0) for index in range(10)]
        print_cost(served, "Ten streams, one stalled", streams, seconds, 3)
        pages = [page_viewer(served.port, side) for side in (640, 1280) * 5]
        print_cost(served, "Ten pages", pages, seconds, 3)


def print_flood(model: Path, clip: Path, seconds: float) -> None:
    with Served(model, clip) as served:
        statuses: Counter[int] = Counter()
        print_cost(served, "Flood", [uploader(served.url, statuses) for _ in range(16)], seconds, 1)
        started = time.monotonic()
        served.stop()
        print(f"Flood's replies: {dict(statuses)}\nSIGTERM to exit: {time.monotonic() - started:.2f} s")


def print_weak_link(model: Path, clip: Path, seconds: float) -> None:
    """The real page in Chromium, on a link that falls to 100 kbit/s and 200 ms while large pictures are coming."""
    with Served(model, clip) as served, browser.chromium(shutil.which("chromium")) as chromium:
        page = chromium.new_page(**browser.PHONE, device_scale_factor=2)
        browser.visit(page, served)
        page.wait_for_timeout(2000)
        browser.throttle(page, 100, 200)
        settled = time.time() + 4
        page.wait_for_timeout(1000 * (4 + 5 * seconds))
        pictures = [picture for picture in page.evaluate("pictures") if picture["shown"] > settled]
    oldest = max(later["shown"] - earlier["captured"] for earlier, later in pairwise(pictures))
    print(f"Weak link: {len(pictures) / (5 * seconds):.2f} pictures a second, never over {oldest:.2f} s old")


def print_upload_memory(model: Path, clip: Path, seconds: float) -> None:
    """The largest picture of each kind that is accepted, sent by as many clients as may wait at once."""
    turned = Image.Exif()
    turned[274] = 6
    kinds = {
        "RGBA PNG": ("RGBA", "PNG", {"compress_level": 1}),
        "turned JPEG": ("RGB", "JPEG", {"exif": turned}),
        "progressive JPEG": ("RGB", "JPEG", {"progressive": True, "subsampling": 0}),
        "CMYK JPEG": ("CMYK", "JPEG", {}),
        "RGBA TIFF": ("RGBA", "TIFF", {"compression": "tiff_lzw"}),
        "RGBA WebP": ("RGBA", "WEBP", {"method": 0}),
    }
    with Served(model, clip) as served, ThreadPoolExecutor(MAX_UPLOADS) as clients:
        upload = partial(requests.post, f"{served.url}/api/detect")
        for name, kind in kinds.items():
            limit = re.search(r"(\d+) megapixels", upload(large_picture(51, *kind)).text)
            megapixels = int(limit.group(1)) if limit else 51
            body = large_picture(megapixels, *kind).ljust(MAX_PICTURE_BYTES, b"\0")
            statuses = [reply.status_code for reply in clients.map(upload, [body] * MAX_UPLOADS)]
            peak = Path(f"/proc/{served.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
            print(f"{name} of {megapixels} megapixels: {statuses}, peak so far {int(peak) * 1024 / 1e6:.0f} MB")


def large_picture(megapixels: int, mode: str, kind: str, options: dict[str, Any]) -> bytes:
    body = io.BytesIO()
    Image.linear_gradient("L").resize((8000, 125 * megapixels), Image.Resampling.NEAREST).convert(mode).save(
        body, kind, **options
    )
    return body.getvalue()


PARTS = {
    "viewers": print_viewers,
    "link": print_weak_link,
    "memory": print_upload_memory,
    "flood": print_flood,
    "age": print_frame_age,
}


@click.command()
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--seconds", default=4.0)
@click.option("--clip-fps", default=30, help="Give a rate that outruns the model, and every cost shows.")
def main(model: Path, parts: tuple[str, ...], seconds: float, clip_fps: int) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["XDG_STATE_HOME"] = temporary
        clip = write_clip(Path(temporary, "camera.mp4"), 300, clip_fps)
        for part in parts or PARTS:
            PARTS[part](model, clip, seconds)


if __name__ == "__main__":
    main()
