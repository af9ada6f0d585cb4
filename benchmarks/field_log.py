"""The field log with a million fruit, its writes to the disk, and what a kill loses: python -m benchmarks.field_log"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import psutil

from fruitjet.core.detections import Detections
from fruitjet.core.files import state_dir
from fruitjet.runtime.fieldlog.database import FILE_NAME, LogFile
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.fieldlog.records import Fruit, timestamp
from fruitjet.runtime.frames import Frame, Result, StageTimes
from fruitjet.runtime.sources import open_source
from tests.support.blobs import write_blob_model
from tests.support.cameras import LoopbackCamera
from tests.support.service import Served

ROWS = 100


def fill(address: str, fruit: int) -> None:
    """Half of the fruit are in the open row, which is the worst case for start-up and /api/counts."""
    now = timestamp(time.time())
    one = Fruit(0, "red", 0.8765, 100.5, 200.5, 140.5, 240.5, 123456, now, 51.1234567, -1.1234567, now)
    with FieldLog(state_dir(), "board", [open_source(address)]) as log:
        for size in [fruit // 2 // (ROWS - 1)] * (ROWS - 1) + [fruit - fruit // 2 // (ROWS - 1) * (ROWS - 1)]:
            (row,) = log.next_row(log.sources, None)
            with LogFile(state_dir()).writing() as tables:
                tables.add_fruit(row, [Fruit(10**6 + number, *one[1:]) for number in range(size)])
                tables.add_counts(row.id, {"red": size})


def milliseconds(served: Served, path: str, repeats: int) -> float:
    return 1e3 * statistics.median(served.get(path).elapsed.total_seconds() for _ in range(repeats))


def download(served: Served, path: str) -> str:
    process, started, size = psutil.Process(served.process.pid), time.perf_counter(), 0
    before = peak = process.memory_info().rss
    with served.get(path, stream=True) as reply:
        for part in reply.iter_content(2**20):
            size, peak = size + len(part), max(peak, process.memory_info().rss)
    return (
        f"{size / 1e6:.0f} MB in {time.perf_counter() - started:.1f} s, with {(peak - before) / 1e6:.0f} MB more memory"
    )


def serving(model: Path, address: str, fruit: int) -> None:
    starts = []
    for _ in range(3):
        started = time.perf_counter()
        with Served(model, address):
            starts.append(time.perf_counter() - started)
    with Served(model, address) as served:
        counts, rows = milliseconds(served, "/api/counts", 200), milliseconds(served, "/api/rows", 20)
        size = (state_dir() / FILE_NAME).stat().st_size / 1e6
        print(f"| {fruit:,} | {size:.1f} MB | {min(starts):.2f} s | {counts:.2f} ms | {rows:.1f} ms |")
        for path in ("/api/fruit.csv", "/api/fruit.geojson") if fruit else ():
            print(f"{path}: {download(served, path)}")


def counting(seconds: float) -> None:
    """A camera at 30 FPS passes 50 fruit in view, and 10 new ones a second."""
    random = np.random.default_rng(0)
    scene = random.integers(0, 255, (45, 80 + round(16 * seconds) + 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    corners = random.uniform(0, 1, (round(50 * scene.shape[1] / 640), 2)) * (scene.shape[1], 340)
    reader, counted_at, waits = FieldLog(state_dir(), ""), [], []
    with FieldLog(state_dir(), "board", [open_source("usb:99")]) as log:
        written, started = psutil.Process().io_counters().write_chars, time.monotonic()
        for number in range(round(30 * seconds)):
            time.sleep(max(0, started + number / 30 - time.monotonic()))
            left = round(number * 128 / 30)
            seen = corners[(corners[:, 0] > left) & (corners[:, 0] < left + 620)] - (left, 0)
            boxes = np.float32(np.hstack([seen, seen + 20]))
            found = Detections(boxes, np.full(len(boxes), 0.9, np.float32), np.zeros(len(boxes), np.int64))
            frame = Frame(scene[:, left : left + 640].copy(), number=number)
            log.sources[0].counting.track(Result(frame, found, ("ripe",), StageTimes(0, 0, 0)))
            counted_at += [time.monotonic()] * (log.sources[0].counting.counts().get("ripe", 0) - len(counted_at))
            saved = reader.rows(1)[0].counts.get("ripe", 0)
            waits += [time.monotonic() - moment for moment in counted_at[len(waits) : saved]]
        written = psutil.Process().io_counters().write_chars - written
    print(f"Counting {len(counted_at) / seconds:.0f} fruit a second writes {written / seconds * 3.6e-3:.0f} MB/hour.")
    print(f"The longest that a fruit waited to be on the disk: {max(waits):.2f} s.")


@click.command()
@click.option("--fruit", default=1_000_000)
@click.option("--seconds", default=15.0, help="Of counting.")
def main(fruit: int, seconds: float) -> None:
    with tempfile.TemporaryDirectory() as work, LoopbackCamera("http") as camera:
        model = write_blob_model(Path(work, "blobs.onnx"))
        camera.start()
        print("| Fruit | File | Start to ready | /api/counts | /api/rows |\n|--:|--:|--:|--:|--:|")
        for size in (0, fruit):
            os.environ["XDG_STATE_HOME"] = str(Path(work, str(size)))
            fill(camera.url, size)
            serving(model, camera.url, size)
        counting(seconds)


if __name__ == "__main__":
    main()
