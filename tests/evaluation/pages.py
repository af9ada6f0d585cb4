"""Looks at a report as its readers do: on a phone, and printed."""

import subprocess
from contextlib import contextmanager

import pytest

MARKUP = "<img src=x>$&"
LONG_NAME = "yolov8n_strawberry_pruned_distilled_v12"  # 40 letters with a digit before it
SVG = "{http://www.w3.org/2000/svg}"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_OVERFLOWING = """() => [...document.querySelectorAll("td, th, figcaption, p, .chart text")].filter(element => {
    const box = element.getBoundingClientRect();
    const limits = (element.closest("svg") ?? document.body).getBoundingClientRect();
    const isCut = !element.closest("svg") && element.scrollWidth > element.clientWidth;
    return box.width && (isCut || box.left < limits.left - 1 || box.right > limits.right + 1);
}).map(element => element.textContent)"""


@contextmanager
def opened(html, program, folder):
    """On a screen 390 pixels wide. The page may ask for no other file."""
    playwright = pytest.importorskip("playwright.sync_api")
    (folder / "report.html").write_text(html, encoding="utf-8")
    address = (folder / "report.html").as_uri()
    with playwright.sync_playwright() as driver, driver.chromium.launch(
        executable_path=program("chromium"), args=QUIET
    ) as browser:
        page = browser.new_page(viewport={"width": 390, "height": 800})
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address]
        yield page


def overflowing(page):
    """The texts that are cut off, or that lie off the screen."""
    return page.evaluate(_OVERFLOWING)


def printed(page, program):
    """The text of each A4 page."""
    command = [program("pdftotext"), "-layout", "-", "-"]
    text = subprocess.run(command, input=page.pdf(format="A4"), stdout=subprocess.PIPE, check=True).stdout.decode()
    return [" ".join(sheet.split()) for sheet in text.split("\f")]
