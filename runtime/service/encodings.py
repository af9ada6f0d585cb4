"""The forms in which a result reaches a viewer."""

import uuid
from dataclasses import dataclass, replace

import cv2

from fruitjet.core.letterbox import Letterbox, Shape
from fruitjet.runtime.drawing import Style, annotate, encode_image, encode_jpeg
from fruitjet.runtime.frames import Result
from fruitjet.runtime.service.replies import to_bytes
from fruitjet.runtime.tracking import distinct

STREAM_SIDE = 960  # sharp on a phone, and light on a hotspot
JPEG_QUALITIES = {160: 35, 240: 35, 320: 45, 480: 55, 640: 65, 960: 75, 1280: 80}  # by the picture's long side

_BOUNDARY = uuid.uuid4().hex
FORM_TYPE = f"multipart/form-data; boundary={_BOUNDARY}"
STREAM_TYPE = f"multipart/x-mixed-replace; boundary={_BOUNDARY}"
STREAM_OPENING = f"--{_BOUNDARY}\r\n".encode()


def event(result: Result) -> bytes:
    return b"data: %b\n\n" % to_bytes(result.to_json())


class Annotated:
    """Pictures with their boxes drawn in."""

    def __init__(self, style: Style) -> None:
        self._style = style

    def snapshot(self, result: Result) -> bytes:
        return encode_jpeg(annotate(result, None, self._style))

    def stream_part(self, result: Result) -> bytes:
        picture = encode_jpeg(annotate(result, STREAM_SIDE, self._style))
        # The boundary follows the picture, because a browser shows a part only once it has ended.
        return b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n%b" % (
            len(picture),
            picture,
            STREAM_OPENING,
        )


@dataclass(frozen=True)
class PlainPicture:
    """A multipart form of the picture and its result, with one box for each object, which the page draws itself."""

    side: int

    @classmethod
    def fitting(cls, side: int) -> "PlainPicture":
        """There are only a few sizes, so that viewers share them."""
        return cls(max(size for size in JPEG_QUALITIES if size <= side))

    def __call__(self, result: Result) -> bytes:
        opening = STREAM_OPENING + b"Content-Disposition: form-data; name="
        shown = replace(result, detections=distinct(result.detections))
        return b"".join(
            (
                opening + b'"result"\r\n\r\n' + to_bytes(shown.to_json()) + b"\r\n",
                opening + b'"picture"; filename="frame.jpg"\r\nContent-Type: image/jpeg\r\n\r\n',
                self._picture(result),
                f"\r\n--{_BOUNDARY}--\r\n".encode(),
            )
        )

    def _picture(self, result: Result) -> bytes:
        pixels = result.frame.pixels
        side = min(self.side, max(pixels.shape))
        height, width = Letterbox.fit(pixels.shape, Shape(side, side)).scaled
        if 4 * side > max(pixels.shape):
            image = pixels.bgr((height, width))
        else:  # Bilinear scaling alone would alias, which costs many bytes in a JPEG.
            image = cv2.resize(pixels.bgr((2 * height, 2 * width)), (width, height), interpolation=cv2.INTER_AREA)
        return encode_image(image, ".jpg", cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITIES[self.side])
