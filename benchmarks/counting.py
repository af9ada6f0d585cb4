"""How well the tracker counts, beside Ultralytics' ByteTrack and BoT-SORT: python -m benchmarks.counting"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import click
import cv2
import numpy as np

from fruitjet.core.detections import UNTRACKED, Detections, box_iou
from fruitjet.core.images import list_images, read_image
from fruitjet.runtime import Detector
from fruitjet.runtime.bundled import STRAWBERRY
from fruitjet.runtime.tracking import Tracker
from fruitjet.runtime.tracking.classes import distinct_rows
from fruitjet.runtime.tracking.tracks import PROOF, TRACK, Moment, add_evidence
from tests.support import row, scenes
from tests.support.counting import Audit, Score, count_frames
from tests.support.row import Row, View

FIRST_SEED = 1000  # the tracker's constants were chosen on lower seeds
NAMES = (*row.NAMES, "peduncle")

Scene = tuple[str, list[Iterable[View]], int]  # its title, its runs, and the sightings that make a fruit a true one


class Peer:
    """One of Ultralytics' trackers, with our rules for what is one object and for when a track is counted.

    Its settings are the defaults but for three that help here: a looser match, no score in the cost, a longer memory.
    """

    def __init__(self, kind: str) -> None:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
        from ultralytics.engine.results import Boxes
        from ultralytics.trackers.track import TRACKER_MAP
        from ultralytics.utils import ROOT, YAML

        settings = YAML.load(ROOT / "cfg" / "trackers" / f"{kind}.yaml")
        settings.update(match_thresh=0.9, fuse_score=False, track_buffer=90)
        self._tracker, self._boxes = TRACKER_MAP[kind](SimpleNamespace(**settings)), Boxes
        self._tracks = np.zeros(100_000, TRACK)  # by the peer's ids
        self._seconds = 0.0

    def update(self, detections: Detections, image: np.ndarray, seconds: float) -> Detections:
        rows = distinct_rows(detections)
        table = np.column_stack([detections.boxes, detections.scores, detections.class_ids])[rows]
        tracked = self._tracker.update(self._boxes(table, image.shape[:2]), image).reshape(-1, 8)
        ids, rows = tracked[:, 4].astype(int), rows[tracked[:, 7].astype(int)]
        self._confirm(ids, tracked[:, :2] @ (1, 1j) / max(image.shape), detections.scores[rows], seconds)
        track_ids = np.full(len(detections), UNTRACKED)
        track_ids[rows] = np.where(self._tracks["id"][ids], ids, UNTRACKED)
        return replace(detections, track_ids=track_ids)

    def _confirm(self, ids: np.ndarray, corners: np.ndarray, scores: np.ndarray, seconds: float) -> None:
        tracks = self._tracks[ids]
        steps = np.abs(corners - tracks["centre"])[tracks["matched"] == self._seconds]
        add_evidence(tracks, scores, np.median(steps) if len(steps) else 0, Moment(seconds, 0, seconds - self._seconds))
        tracks["centre"] = corners
        tracks["id"] |= tracks["evidence"] >= PROOF
        self._tracks[ids], self._seconds = tracks, seconds


def simulated(count: int) -> Iterator[Scene]:
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    rows = [Row(seed) for seed in seeds]
    for fps in (30, 10, 5):
        yield f"Rows at {fps} FPS, fallible detector", [each.views(fps) for each in rows], 1
    yield "Hand-held walks, fallible detector", [each.views(10, row.walk) for each in rows], 1
    walks = [each.exact_views(row.walk(seed, each.length, 10)) for seed, each in zip(seeds, rows, strict=True)]
    yield "Hand-held walks", walks, 3
    others = [Row(seed + count) for seed in seeds]
    yield "Up one row, back along another", list(map(partial(scenes.up_and_back, fps=10), rows, others)), 3
    yield "Up and back along one row", [scenes.up_and_back(each, each, 10) for each in rows], 3
    yield "Conveyors", [any_belt(seed) for seed in range(FIRST_SEED, FIRST_SEED + 4 * count)], 1
    yield "A passer-by", [scenes.passer_by(seed, 15 + seed % 7 * 8, 450 + seed % 3 * 200) for seed in seeds], 1


def any_belt(seed: int) -> Iterator[View]:
    random = np.random.RandomState(seed)
    step, degrees, pitch = random.uniform((15, 0, 70), (64, 360, 130))
    surface, scatter = ("still", "plain", "half", "moving")[seed % 4], random.choice([0, 0.1, 0.2])
    return scenes.belt(seed, step, degrees, pitch=pitch, scatter=scatter, surface=surface, pause=random.choice([0, 10]))


def recorded(shared: Path) -> Iterator[Scene]:
    for name, fps in (("rack", 30), ("grapes-2", 15), ("grapes-4", 15), ("grapes-5", 15)):
        path = shared / "data" / "tracks" / f"{name}.txt"
        yield name, [scenes.recorded_tracks(path, fps)], 5
        yield f"{name}, backwards", [scenes.recorded_tracks(path, fps, every=-1)], 5


def photo_strip(photos: Sequence[Path]) -> tuple[np.ndarray, np.ndarray]:
    """The photos side by side with a blank frame at each end, and their labelled boxes."""
    width, height = row.CANVAS
    parts, boxes = [np.zeros((height, width, 3), np.uint8)], []
    for photo in photos:
        image = read_image(photo)
        size = round(image.shape[1] * height / image.shape[0]), height
        labels = np.loadtxt(photo.parents[2] / "labels" / photo.parent.name / f"{photo.stem}.txt", ndmin=2)
        centres, halves = labels[:, 1:3] * size + (sum(part.shape[1] for part in parts), 0), labels[:, 3:] * size / 2
        boxes.append(np.hstack([centres - halves, centres + halves]))
        parts.append(cv2.resize(image, size))
    return np.hstack([*parts, parts[0]]), np.vstack(boxes)


def pan(detector: Detector, strip: np.ndarray, labelled: np.ndarray, seed: int, fps: float) -> Iterator[View]:
    for pose in row.drive(seed, strip.shape[1] - row.CANVAS[0], fps):
        image = row.film(row.canvas_at(strip, pose.along), pose)
        found = detector.detect(image)
        filmed = cv2.transform(labelled.reshape(-1, 2, 2) - (pose.along, 0), pose.shake).reshape(-1, 4)
        overlaps = box_iou(found.boxes, filmed.clip(0, (row.WIDTH, row.HEIGHT) * 2))
        fruit = np.where(overlaps.max(axis=1) > 0.2, overlaps.argmax(axis=1), row.NO_FRUIT)
        yield View(image, found, pose.seconds, fruit)


def report(chosen: Iterable[Scene], trackers: dict[str, Callable[[], object]]) -> None:
    print(f"| Scene | Tracker | {' | '.join(Score._fields).title()} | Mean error | Worst |\n|---|---|" + "--:|" * 8)
    for title, runs, least_sightings in chosen:
        scores = np.array([scores_of(views, trackers.values(), least_sightings) for views in runs])
        for name, each in zip(trackers, scores.transpose(1, 0, 2), strict=True):
            errors, totals = each[:, 1] / each[:, 0] - 1, " | ".join(map(str, each.sum(axis=0)))
            print(f"| {title} | {name} | {totals} | {np.abs(errors).mean():.1%} | {max(errors, key=abs):+.1%} |")


def scores_of(views: Iterable[View], trackers: Iterable[Callable[[], object]], least_sightings: int) -> list[Score]:
    audits = [Audit(new_tracker()) for new_tracker in trackers]
    for view in views:
        for audit in audits:
            audit.show(view)
    return [audit.score(least_sightings) for audit in audits]


def report_replays(shared: Path, detector: Detector) -> None:
    """These videos have no true count, but it should not depend on how they are played."""
    print("\n| Video | Forwards | Forwards and back | Every third frame |\n|---|--:|--:|--:|")
    for name in ("tabletop", "crate"):
        path = shared / "data" / "tracks" / f"{name}.mp4"
        (images, fps), labels = scenes.video_frames(path), path.with_suffix(".txt")
        if labels.exists():
            found = [row.sure_detections(boxes) for _, boxes in scenes.labelled_frames(labels)]
        else:
            found = [detector.detect(image) for image in images]
        plays = (
            (images, found, fps),
            (images + images[::-1], found + found[::-1], fps),
            (images[::3], found[::3], fps / 3),
        )
        print(f"| {name} | {' | '.join(str(count_frames(*play, NAMES)) for play in plays)} |")


@click.command(help=__doc__)
@click.option("--shared", type=click.Path(path_type=Path), default="../shared", show_default=True)
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Of each simulated scene.")
@click.option("--peers/--no-peers", default=True, help="The peers take most of the time.")
@click.option("--only", default="", help="Run the scenes that have this in their titles.")
@click.option("--with-model", is_flag=True, help="Also run the bundled model on real videos and a pan over photos.")
def main(shared: Path, runs: int, peers: bool, only: str, with_model: bool) -> None:
    trackers = {"fruitjet": partial(Tracker, NAMES)}
    if peers:
        trackers.update({"ByteTrack": partial(Peer, "bytetrack"), "BoT-SORT": partial(Peer, "botsort")})
    with Detector(STRAWBERRY) as detector:
        chosen = [*simulated(runs), *(recorded(shared) if shared.exists() else ())]
        if with_model:
            strip, labelled = photo_strip(list_images(shared / "data" / "strawberries" / "images" / "val")[1::6])
            chosen.append(("A pan over photos", [pan(detector, strip, labelled, FIRST_SEED, 10)], 1))
        report((scene for scene in chosen if only in scene[0]), trackers)
        if with_model:
            report_replays(shared, detector)


if __name__ == "__main__":
    main()
