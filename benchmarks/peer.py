"""Runs Ultralytics, the peer, with no network use."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from fruitjet.core.detections import Detections
from fruitjet.core.images import read_image
from fruitjet.evaluation.datasets import load_dataset
from fruitjet.evaluation.metrics import SCORING_THRESHOLDS, score

Size = int | tuple[int, int]

_PREDICT = """
import sys
from ultralytics import YOLO
for result in YOLO({model!r}, task="detect").{call}({source!r}, **{settings!r}):
    if {threads}:  # after the first frame, because its set-up overrides an earlier choice
        sys.modules["torch"].set_num_threads({threads})
    print(len(result.boxes), flush=True)
"""


def keep_peer_offline(home: Path) -> None:
    """Even offline, Ultralytics would fetch a font that its folder lacks. OpenVINO reports use unless told not to."""
    for name, text in (
        ("Ultralytics/Arial.ttf", ""),
        ("Ultralytics/Arial.Unicode.ttf", ""),
        ("intel/openvino_telemetry", "0"),
    ):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    os.environ.update(HOME=str(home), YOLO_CONFIG_DIR=str(home))
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")


def own_copy(data: Path, work: Path) -> Path:
    """The data.yaml of a copy, because Ultralytics writes a cache beside the labels."""
    return shutil.copytree(data, work / "data", dirs_exist_ok=True) / "data.yaml"


def predict_command(
    model: Path, source: Path, size: Size = 640, threads: int | None = 0, tracks: bool = False
) -> list[str]:
    """Tracking is by ByteTrack, which is the faster of their trackers, on the boxes that `predict` keeps."""
    tracking = {"tracker": "bytetrack.yaml", "conf": 0.25} if tracks else {}
    settings = {"imgsz": size, "stream": True, "verbose": False, **tracking}
    call = "track" if tracks else "predict"
    script = _PREDICT.format(model=str(model), source=str(source), call=call, settings=settings, threads=threads)
    return [sys.executable, "-c", script]


def their_export(checkpoint: Path, name: str, size: Size, **settings: Any) -> Path:
    """Kept beside the checkpoint. Ultralytics tells the format by how `name` ends."""
    from ultralytics import YOLO

    path = checkpoint.with_name(name)
    return path if path.exists() else Path(YOLO(checkpoint).export(imgsz=size, **settings)).rename(path)


def their_map50(model: Path, data: Path) -> float:
    """Of their detections at 640x640, by our scoring."""
    from ultralytics import YOLO

    predict, dataset = YOLO(model, task="detect"), load_dataset(data)
    settings = {"imgsz": 640, "conf": SCORING_THRESHOLDS.conf, "iou": SCORING_THRESHOLDS.iou, "verbose": False}
    found = (predict(read_image(sample.image), rect=False, **settings)[0].boxes.numpy() for sample in dataset.samples)
    detections = [Detections(boxes.xyxy, boxes.conf, boxes.cls.astype(int)) for boxes in found]
    return score([sample.labels for sample in dataset.samples], detections, dataset.names).map50
