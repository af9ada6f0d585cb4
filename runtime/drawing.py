"""Draws a result's boxes and labels on a copy of its frame."""

import logging
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, Optional, Tuple

import cv2
import numpy as np

from fruitjet.core.detections import UNTRACKED
from fruitjet.core.errors import FruitjetError
from fruitjet.core.letterbox import Letterbox, Shape, shape_of
from fruitjet.runtime import lettering
from fruitjet.runtime.frames import Result

log = logging.getLogger(__name__)

# Light enough to carry black text in sunlight. The first few are least like leaves and fruit.
_PALETTE = (
    *("#ffe600", "#00e5ff", "#ff7df2", "#ffffff", "#ffa033", "#8cff3c"),
    *("#b9a3ff", "#ff8f8f", "#5cffc8", "#7ab8ff", "#e3c9a0", "#c4c4c4"),
)
_JPEG_QUALITY = 85
_SMALLEST_LABEL = 14  # pixels high
_LABELS_PER_SIDE = 48  # a label's height is this share of the picture's long side

Bgr = Tuple[int, ...]


class Style(NamedTuple):
    labels: str = "auto"  # "all", "none", or "auto" for those that do not hide the picture
    scores: bool = True
    line_width: Optional[int] = None  # in pixels; None suits the picture's size


_USUAL_STYLE = Style()


def class_colour(class_id: int) -> str:
    return _PALETTE[class_id % len(_PALETTE)]


def annotate(result: Result, max_side: Optional[int] = None, style: Style = _USUAL_STYLE) -> np.ndarray:
    """A new picture, no larger than `max_side`. It is scaled first, so that lines and text stay sharp."""
    frame = shape_of(result.frame.image)
    picture = shrink(result.frame.image, max_side)
    height, width = shape_of(picture)
    label_height = max(_SMALLEST_LABEL, max(height, width) // _LABELS_PER_SIDE)

    found = result.detections[::-1]  # the best is drawn last, on top
    boxes = (found.boxes * ([width / frame.width, height / frame.height] * 2)).round().astype(int).tolist()
    class_ids = found.class_ids.tolist()
    track_ids = [UNTRACKED] * len(found) if found.track_ids is None else found.track_ids.tolist()
    for box, class_id in zip(boxes, class_ids):
        _draw_box(picture, box, _bgr(class_id), style.line_width or max(2, label_height // 8))
    for box, class_id, score, track_id in zip(boxes, class_ids, found.scores.tolist(), track_ids):
        figures = f" {score:.2f}" if track_id == UNTRACKED else f" {score:.2f} #{track_id}"
        label = _label(_drawable(result.names[class_id], class_id), figures, _bgr(class_id), label_height)
        _place(picture, label, box[0], box[1])
    return picture


def encode_jpeg(image: np.ndarray) -> bytes:
    return encode_image(image, ".jpg", cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY)


def encode_image(image: np.ndarray, suffix: str, *settings: int) -> bytes:
    with suppress(cv2.error):
        encoded, data = cv2.imencode(suffix, image, settings)
        if encoded:
            return data.tobytes()
    raise FruitjetError(f"A picture of {shape_of(image)} is too large for a {suffix} file. Save it as .png.")


def shrink(image: np.ndarray, max_side: Optional[int]) -> np.ndarray:
    """A copy, scaled down if its long side is over `max_side`."""
    if max_side is None or max(shape_of(image)) <= max_side:
        return image.copy()
    scaled = Letterbox.fit(shape_of(image), Shape(max_side, max_side)).scaled
    return cv2.resize(image, scaled[::-1], interpolation=cv2.INTER_LINEAR)


def _draw_box(picture: np.ndarray, box: list, colour: Bgr, thickness: int) -> None:
    """Rings from the box's edge inwards, the last one black, so that it shows against sky as well as shade."""
    left, top, right, bottom = box
    for ring in range(min(thickness + 1, (right - left + 1) // 2, (bottom - top + 1) // 2)):
        shade = colour if ring < thickness else (0, 0, 0)
        cv2.rectangle(picture, (left + ring, top + ring), (right - 1 - ring, bottom - 1 - ring), shade)


def _place(picture: np.ndarray, label: np.ndarray, left: int, bottom: int) -> None:
    """Stands the label on its box, or as near as keeps it inside the picture."""
    label = label[: picture.shape[0], : picture.shape[1]]
    height, width = label.shape[:2]
    left, top = max(0, min(left, picture.shape[1] - width)), max(0, bottom - height)
    picture[top : top + height, left : left + width] = label


def _label(name: str, figures: str, colour: Bgr, height: int) -> np.ndarray:
    # Scores and track ids keep changing, so they are set from single cached characters.
    return np.concatenate([_patch(text, colour, height) for text in (" ", name, *figures, " ")], axis=1)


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
