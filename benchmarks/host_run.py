"""One round of benchmarks.host, for whichever revision of fruitjet is first on the path. It prints JSON."""

import importlib.util
import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Callable, Dict, List, Tuple

import numpy as np
import psutil

from fruitjet.runtime import Detector, Frame
from fruitjet.runtime.bundled import STRAWBERRY
from fruitjet.runtime.live.pipeline import Pipeline
from fruitjet.runtime.sources import Source, open_source
from fruitjet.runtime.tracking import Tracker
from fruitjet.workflows.detection import DetectionRun
from tests.support.timed_gpu import SHAPE, timed_engine

HEIGHT, WIDTH = 720, 1280
FRAMES, PAN, MARK_STEP = 64, 8, 4  # PAN is in pixels a frame, and MARK_STEP in grey levels
ENGINE_MS = 1.5
OBJECTS, CANDIDATES_EACH, ROWS = 50, 8, 5040  # YOLOv8's rows at 384x640
STEADY_FPS, FAST_FPS = 100, 800
WARM_UP_S = 0.7
SOURCE_THREAD = "multifilesrc"
READS_NV12 = importlib.util.find_spec("fruitjet.core.pixels") is not None
FRAME_BYTES = HEIGHT * WIDTH * (1.5 if READS_NV12 else 4)


def pan(number: int) -> int:
    return PAN * min(number, FRAMES - number)


def prepared_outputs() -> Callable[[np.ndarray], Tuple[np.ndarray, np.ndarray]]:
    random = np.random.RandomState(0)
    places = random.permutation(np.mgrid[0:640:40, 30:330:50].reshape(2, -1).T)[:OBJECTS].repeat(CANDIDATES_EACH, 0)
    classes, outputs = random.randint(0, 3, OBJECTS).repeat(CANDIDATES_EACH), []
    for number in range(FRAMES):
        corners, rows = (places - (pan(number) / 2, 0)) % (640, 384), np.arange(len(places))
        boxes, scores = np.zeros((ROWS, 4), np.float32), np.zeros((ROWS, 3), np.float32)
        boxes[rows] = np.hstack([corners, corners + 28]) + random.uniform(-1, 1, (len(rows), 4))
        scores[rows, classes] = random.uniform(0.3, 0.9, len(rows))
        outputs.append((boxes, scores))
    return lambda plane: outputs[plane.flat[0] // MARK_STEP]


def camera(folder: Path, fps: int) -> Source:
    kind = "NV12" if READS_NV12 else "BGRx"
    caps = f"video/x-raw,format={kind},width={WIDTH},height={HEIGHT},framerate={fps}/1"
    if READS_NV12:
        caps += ",colorimetry=bt601"
    stamps = f"identity datarate={round(fps * FRAME_BYTES)}"
    return open_source(f"gst:multifilesrc location={folder}/%d.{kind} loop=true caps={caps} ! {stamps}")


def cpu_seconds() -> float:
    """Of this process and the capture process, without the source's own thread."""
    tasks = [task for child in psutil.Process().children() for task in Path(f"/proc/{child.pid}/task").iterdir()]
    ours = (task for task in tasks if not (task / "comm").read_text().startswith(SOURCE_THREAD))
    return time.process_time() + sum(int((task / "schedstat").read_text().split()[0]) for task in ours) / 1e9


def time_the_tracker() -> List[float]:
    """From now on, the list's one item adds up the CPU time spent in the tracker."""
    total = [0.0]

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started = time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)
            result = method(*arguments)
            total[0] += time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID) - started
            return result

        return call

    for name in ("prepare", "track") if hasattr(Tracker, "track") else ("update",):
        setattr(Tracker, name, timed(getattr(Tracker, name)))
    return total


def serve(detector: Detector, source: Source, seconds: float, tracker_s: List[float]) -> Dict[str, float]:
    with ExitStack() as stack:
        counts: Any = {}
        if importlib.util.find_spec("fruitjet.runtime.fieldlog"):
            from fruitjet.runtime.fieldlog.field_log import FieldLog

            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            counts = stack.enter_context(FieldLog(folder, "board", [source])).sources
        pipeline = stack.enter_context(closing(Pipeline([source], counts)))
        pipeline.start()
        pipeline.use(detector, detector.detect_frame(Frame(np.zeros((HEIGHT, WIDTH, 3), np.uint8))).times)
        channel = pipeline.channels[0]
        while not channel.frames:
            time.sleep(0.05)
        readings = []
        for pause in (WARM_UP_S, seconds):
            time.sleep(pause)
            readings.append(np.array([channel.frames, time.perf_counter(), cpu_seconds(), tracker_s[0]]))
        frames, elapsed, cpu, tracking = readings[1] - readings[0]
        found = channel.newest.result.detections
        assert OBJECTS - 5 <= len(found) <= OBJECTS
        assert (found.track_ids >= 0).sum() > OBJECTS / 2
        return {"fps": frames / elapsed, "cpu_ms": 1e3 * cpu / frames, "tracker_ms": 1e3 * tracking / frames}


def detect_rate(detector: Detector, source: Source, seconds: float) -> float:
    with closing(source.frames()) as frames, closing(DetectionRun(source, frames, detector).results()) as results:
        next(results)
        for length in (WARM_UP_S, seconds):
            count, started = 0, time.perf_counter()
            while time.perf_counter() - started < length:
                next(results)
                count += 1
        return count / (time.perf_counter() - started)


def written_mb(source: Source) -> float:
    """Adds up the buffers that a frame is written to: GStreamer's, shared memory, any of its own, and pinned memory."""
    with closing(source.frames()) as frames:
        next(frames)
        frame = next(frames)
    planes = frame.pixels.planes if READS_NV12 else (frame.image,)
    uploaded = sum(plane.size for plane in planes)
    is_copy = planes[0].base is None or planes[0].base.flags.owndata
    return (2 * FRAME_BYTES + is_copy * uploaded + uploaded) / 1e6


def beyond_the_engine_ms(detector: Detector) -> float:
    image, times = np.zeros((HEIGHT, WIDTH, 3), np.uint8), []
    for _ in range(200):
        started = time.perf_counter()
        detector.detect(image)
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times) - ENGINE_MS


def main(folder: Path, seconds: float) -> None:
    detector = Detector(STRAWBERRY, backend="cpu", shape=SHAPE)
    detector.close()
    tracker_s = time_the_tracker()
    with tempfile.TemporaryDirectory() as work, timed_engine(Path(work), ENGINE_MS, prepared_outputs()) as engine:
        detector.engine = engine
        figures = serve(detector, camera(folder, STEADY_FPS), seconds, tracker_s)
        figures["serve_share"] = serve(detector, camera(folder, FAST_FPS), seconds, tracker_s)["fps"] * ENGINE_MS / 10
        figures["detect_share"] = detect_rate(detector, camera(folder, STEADY_FPS), seconds) * ENGINE_MS / 10
        figures["written_mb"] = written_mb(camera(folder, STEADY_FPS))
        figures["beyond_ms"] = beyond_the_engine_ms(detector)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
