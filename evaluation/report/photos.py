"""The photos with the most mistakes, with their boxes drawn over them in SVG."""

import base64
from typing import List, NamedTuple, Sequence

import cv2
import numpy as np
from rich.cells import cell_len

from fruitjet.core.detections import Detections
from fruitjet.core.images import read_image
from fruitjet.core.letterbox import Letterbox, Shape
from fruitjet.core.pairing import share_inside
from fruitjet.evaluation.accuracy import Accuracy
from fruitjet.evaluation.datasets import Sample
from fruitjet.evaluation.labels import box_sizes
from fruitjet.evaluation.mistakes import CAUSES, Outcome
from fruitjet.evaluation.report.svg import LETTER_WIDTH, LINE_HEIGHT, escape

PHOTOS_SHOWN = 12
_CANVAS = Shape(480, 640)  # every photo is fitted to it, so that the gallery lines up and text has one size
_MOST_DETAIL = 2  # pixels that are kept for each of the canvas's
_JPEG_QUALITY = 80
_HIDDEN_SHARE = 0.5
_FINE_SIZE = 12  # canvas pixels: boxes smaller than this get thin lines


class _Mark(NamedTuple):
    kind: str
    text: str


def worst_photos(accuracy: Accuracy) -> str:
    photos = zip(accuracy.photo_names, accuracy.dataset.samples, accuracy.outcomes)
    worst = sorted((photo for photo in photos if photo[2].mistakes), key=lambda photo: -photo[2].mistakes)
    return "".join(_figure(*photo, accuracy.dataset.names) for photo in worst[:PHOTOS_SHOWN])


def _figure(name: str, sample: Sample, outcome: Outcome, names: Sequence[str]) -> str:
    fit = Letterbox.fit(sample.shape, _CANVAS)
    boxes = np.concatenate([outcome.hits.boxes, outcome.misses.boxes, outcome.false_alarms.boxes])
    boxes = boxes * (fit.scaled.width / fit.frame.width) + (fit.left, fit.top, fit.left, fit.top)
    style = "fine" if np.median(box_sizes(boxes)) < _FINE_SIZE else "bold"
    return (
        f'<figure><svg class="{style}" viewBox="0 0 {_CANVAS.width} {_CANVAS.height}">{_image(sample, fit)}'
        f"{_boxes(boxes, _marks(outcome, names))}</svg>"
        f"<figcaption><b>{escape(name)}</b><span>{_summary(outcome)}</span></figcaption></figure>"
    )


def _image(sample: Sample, fit: Letterbox) -> str:
    kept = min(sample.shape, Shape(*(side * _MOST_DETAIL for side in fit.scaled)))
    image = cv2.resize(read_image(sample.image), kept[::-1], interpolation=cv2.INTER_AREA)
    jpeg = base64.b64encode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes())
    place = f'x="{fit.left}" y="{fit.top}" width="{fit.scaled.width}" height="{fit.scaled.height}"'
    return f'<image {place} href="data:image/jpeg;base64,{jpeg.decode()}"/>'


def _summary(outcome: Outcome) -> str:
    causes = ", ".join(f"{cause} {outcome.causes.count(cause)}" for cause in CAUSES if cause in outcome.causes)
    counts = f"hits {len(outcome.hits)} · misses {len(outcome.misses)} · false alarms {len(outcome.false_alarms)}"
    return f"{counts} ({causes})" if causes else counts


def _marks(outcome: Outcome, names: Sequence[str]) -> List[_Mark]:
    """For the hits, the misses and the false alarms, in that order."""

    def texts(found: Detections) -> List[str]:
        return [f"{names[class_id]} {score:.2f}" for class_id, score in zip(found.class_ids, found.scores)]

    return [
        *(_Mark("hit", text) for text in texts(outcome.hits)),
        *(_Mark("miss", f"missed: {names[class_id]}") for class_id in outcome.misses.class_ids),
        *(_Mark("false-alarm", f"{why}: {text}") for why, text in zip(outcome.causes, texts(outcome.false_alarms))),
    ]


def _boxes(boxes: np.ndarray, marks: Sequence[_Mark]) -> str:
    """Smaller boxes lie on top, so that they can be pointed at. Each also names the boxes that it mostly hides."""
    order = np.argsort(-box_sizes(boxes), kind="stable")
    parts = []
    for place, row in enumerate(order):
        hidden = order[:place][share_inside(boxes[order[:place]], boxes[row]) > _HIDDEN_SHARE]
        parts.append(_box(boxes[row], [marks[each] for each in (row, *hidden)]))
    return "".join(parts)


def _box(box: np.ndarray, marks: Sequence[_Mark]) -> str:
    left, top, right, bottom = box
    width, height = LETTER_WIDTH * max(cell_len(mark.text) for mark in marks), LINE_HEIGHT * len(marks)
    # A miss is named below its box, since a false alarm often lies on the same object.
    y = np.clip(bottom if marks[0].kind == "miss" else top - LINE_HEIGHT - 4, 0, _CANVAS.height - height - 4)
    x = max(min(left, _CANVAS.width - width), 0)
    lines = "".join(
        f'<tspan class="{kind}" x="{x:.0f}" dy="{LINE_HEIGHT}">{escape(text)}</tspan>' for kind, text in marks
    )
    return (
        f'<g class="{marks[0].kind}" tabindex="-1"><rect x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" '
        f'height="{bottom - top:.1f}"/><text y="{y:.0f}">{lines}</text></g>'
    )
