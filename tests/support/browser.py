"""Drives the page in Chromium, for tests and benchmarks."""

from contextlib import contextmanager

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
PHONE = {"viewport": {"width": 360, "height": 560}, "has_touch": True, "is_mobile": True}

# Notes when each picture's result is read, just before it is drawn, beside the board's own time of capture.
_WATCH_PICTURES = """
window.pictures = [];
const parse = JSON.parse;
JSON.parse = (text) => {
  const result = parse(text);
  if (result?.captured_at) pictures.push({ shown: Date.now() / 1000, captured: result.captured_at });
  return result;
};
"""


@contextmanager
def chromium(path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver, driver.chromium.launch(executable_path=path, args=QUIET) as browser:
        yield browser


def visit(page, served):
    page.add_init_script(_WATCH_PICTURES)
    page.goto(served.url + (f"/?token={served.token}" if served.token else ""))


def throttle(page, kilobits, latency_ms):
    devtools = page.context.new_cdp_session(page)
    rates = dict.fromkeys(("downloadThroughput", "uploadThroughput"), kilobits * 125)
    devtools.send("Network.enable")
    devtools.send("Network.emulateNetworkConditions", {"offline": False, "latency": latency_ms, **rates})
