"""Draws a result's boxes and labels on a copy of its frame."""

import logging
from contextlib import suppress
from functools import lru_cache
from typing import List, NamedTuple, Optional, Sequence, Tuple

import cv2
import numpy as np

from fruitjet.core.detections import UNTRACKED, Detections
from fruitjet.core.errors import FruitjetError
from fruitjet.core.letterbox import Letterbox, Shape, shape_of
from fruitjet.runtime import lettering
from fruitjet.runtime.frames import Result
from fruitjet.runtime.tracking import distinct

log = logging.getLogger(__name__)

# Light enough to carry black text in sunlight. The first few are least like leaves and fruit.
_PALETTE = (
    *("#ffe600", "#00e5ff", "#ff7df2", "#ffffff", "#ffa033", "#8cff3c"),
    *("#b9a3ff", "#ff8f8f", "#5cffc8", "#7ab8ff", "#e3c9a0", "#c4c4c4"),
)
_SMALLEST_LABEL = 14  # pixels high
_LABELS_PER_SIDE = 48  # a label's height is this share of the picture's long side
_MOST_OF_A_BOX, _MOST_OF_THE_PICTURE = 0.4, 0.06  # the shares that labels may hide, unless all are asked for
_MOST_LABELS = 100  # more would not fit in that share

Bgr = Tuple[int, ...]
Label = List[np.ndarray]  # its pieces, from left to right


class Style(NamedTuple):
    labels: str = "auto"  # "all", "none", or "auto" for those that do not hide the picture
    scores: bool = True
    line_width: Optional[int] = None  # in pixels; None suits the picture's size


_USUAL_STYLE = Style()


def class_colour(class_id: int) -> str:
    return _PALETTE[class_id % len(_PALETTE)]


def annotate(result: Result, max_side: Optional[int] = None, style: Style = _USUAL_STYLE) -> np.ndarray:
    """A new picture, no larger than `max_side`, with each object once. It is scaled first, to keep lines sharp."""
    frame = result.frame
    height, width = shape = _within(frame.shape, max_side)
    picture = frame.pixels.bgr(shape)
    if picture is frame.pixels.planes[0]:
        picture = picture.copy()
    label_height = max(_SMALLEST_LABEL, max(shape) // _LABELS_PER_SIDE)

    found = distinct(result.detections)
    boxes = (found.boxes * ([width / frame.shape.width, height / frame.shape.height] * 2)).round().astype(int)
    for box, class_id in zip(boxes[::-1].tolist(), found.class_ids[::-1].tolist()):  # the best is drawn last, on top
        _draw_box(picture, box, _bgr(class_id), style.line_width or _line_width(box, label_height))
    if style.labels != "none" and len(found):
        candidates = found if style.labels == "all" else found[:_MOST_LABELS]
        labels = _labels(candidates, result.names, style.scores, label_height)
        _draw_labels(picture, labels, boxes, style.labels == "all")
    return picture


def encode_jpeg(image: np.ndarray, quality: int = 85) -> bytes:
    return encode_image(image, ".jpg", cv2.IMWRITE_JPEG_QUALITY, quality)


def encode_image(image: np.ndarray, suffix: str, *settings: int) -> bytes:
    with suppress(cv2.error):
        encoded, data = cv2.imencode(suffix, image, settings)
        if encoded:
            return data.tobytes()
    raise FruitjetError(f"A picture of {shape_of(image)} is too large for a {suffix} file. Save it as .png.")


def _within(shape: Shape, max_side: Optional[int]) -> Shape:
    if max_side is None or max(shape) <= max_side:
        return shape
    return Letterbox.fit(shape, Shape(max_side, max_side)).scaled


def _line_width(box: list, label_height: int) -> int:
    """It grows with the picture, but a small fruit in a large photo must still show inside its box."""
    left, top, right, bottom = box
    return max(1, min(max(2, label_height // 8), min(right - left, bottom - top) // 10))


def _draw_box(picture: np.ndarray, box: list, colour: Bgr, thickness: int) -> None:
    """Rings from the box's edge inwards, the last one black, so that it shows against sky as well as shade."""
    left, top, right, bottom = box
    for ring in range(min(thickness + 1, (right - left + 1) // 2, (bottom - top + 1) // 2)):
        shade = colour if ring < thickness else (0, 0, 0)
        cv2.rectangle(picture, (left + ring, top + ring), (right - 1 - ring, bottom - 1 - ring), shade)


def _labels(found: Detections, names: Sequence[str], with_scores: bool, height: int) -> List[Label]:
    track_ids = [UNTRACKED] * len(found) if found.track_ids is None else found.track_ids.tolist()
    labels = []
    for class_id, score, track_id in zip(found.class_ids.tolist(), found.scores.tolist(), track_ids):
        figures = f" {score:.2f}" * with_scores + f" #{track_id}" * (track_id != UNTRACKED)
        # Scores and track ids keep changing, so they are set from single cached characters.
        texts, colour = (" ", _drawable(names[class_id], class_id), *figures, " "), _bgr(class_id)
        labels.append([_patch(text, colour, height) for text in texts])
    return labels


def _draw_labels(picture: np.ndarray, labels: List[Label], boxes: np.ndarray, draws_all: bool) -> None:
    """Stands each label on its box, or hangs it below a box at the top edge, and keeps it inside the picture."""
    height, width = shape = shape_of(picture)
    sizes = np.minimum([(sum(patch.shape[1] for patch in label), len(label[0])) for label in labels], (width, height))
    lefts, tops, _, bottoms = boxes[: len(labels)].T
    above = tops - sizes[:, 1]
    corners = np.clip(np.column_stack([lefts, np.where(above < 0, bottoms, above)]), 0, (width, height) - sizes)
    places = np.hstack([corners, corners + sizes])
    for row in reversed(range(len(labels)) if draws_all else _unobtrusive(places, boxes, shape)):
        left, top, right, bottom = places[row].tolist()
        picture[top:bottom, left:right] = cv2.hconcat(labels[row])[: bottom - top, : right - left]


def _unobtrusive(places: np.ndarray, boxes: np.ndarray, picture: Shape) -> List[int]:
    """The labels, best first, that hide no other object or label, and together little of the picture."""
    hides_object = _shared_areas(places, boxes) > _MOST_OF_A_BOX * np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    np.fill_diagonal(hides_object, False)
    overlaps = _shared_areas(places, places).tolist()
    chosen: List[int] = []
    room = _MOST_OF_THE_PICTURE * picture.height * picture.width
    for row in np.flatnonzero(~hides_object.any(axis=1)).tolist():
        area = overlaps[row][row]
        if area <= room and not any(overlaps[row][other] for other in chosen):
            chosen.append(row)
            room -= area
    return chosen


def _shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.maximum(sides[..., 0], 0) * np.maximum(sides[..., 1], 0)


@lru_cache(maxsize=1024)
def _patch(text: str, colour: Bgr, height: int) -> np.ndarray:
    paper = 1 - lettering.ink(text, height) / 255
    return (paper[:, :, None] * colour).round().astype(np.uint8)


@lru_cache(maxsize=None)
def _drawable(name: str, class_id: int) -> str:
    name = " ".join(name.split())
    if lettering.can_draw(name):
        return name
    log.warning(
        "No installed font can draw the class name %r, so pictures show its number, %d. "
        "Install one: sudo apt install fonts-noto-core fonts-noto-cjk",
        name,
        class_id,
    )
    return f"class {class_id}"


@lru_cache(maxsize=None)
def _bgr(class_id: int) -> Bgr:
    return tuple(bytes.fromhex(class_colour(class_id)[1:]))[::-1]
