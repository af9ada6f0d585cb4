"""Start-up, beside Ultralytics: python -m benchmarks.start [CHECKPOINT]"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import click

from benchmarks.clips import REFERENCE, write_clip
from benchmarks.peer import keep_peer_offline, predict_command
from benchmarks.timing import median_ms, time_process
from tests.support.commands import fruitjet
from tests.support.service import Served


def seconds_to_serve(model: Path, clip: Path) -> float:
    started = time.perf_counter()
    with Served(model, clip):  # which waits for /ready
        return time.perf_counter() - started


@click.command()
@click.argument("checkpoint", type=click.Path(exists=True, path_type=Path), default=REFERENCE)
@click.option("--rounds", default=3)
def main(checkpoint: Path, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        keep_peer_offline(work)
        os.environ["XDG_STATE_HOME"] = temporary
        model, clip = work / "model.onnx", write_clip(work / "clip.mp4", 10)
        fruitjet("export", checkpoint, "--size", 640, "-o", model)

        print(f"fruitjet --help: {median_ms(lambda: fruitjet('--help'), 5):.0f} ms")
        starts = [
            (seconds_to_serve(model, clip), time_process(predict_command(checkpoint, clip), 10).start_s)
            for _ in range(2 * rounds + 1)
        ]
        ours, theirs = map(statistics.median, zip(*starts, strict=True))
        print(f"To the first result: serve {ours:.2f} s, Ultralytics {theirs:.2f} s: {ours / theirs:.0%}")


if __name__ == "__main__":
    main()
