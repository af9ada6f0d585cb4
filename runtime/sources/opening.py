"""From what the user typed to a source."""

import os
import re
from pathlib import Path
from typing import Optional

from fruitjet.core.errors import SourceError
from fruitjet.core.passwords import safe_address
from fruitjet.runtime.sources.base import Source
from fruitjet.runtime.sources.cameras import UsbCamera, csi_camera, custom_camera
from fruitjet.runtime.sources.network import NetworkCamera
from fruitjet.runtime.sources.options import CaptureOptions
from fruitjet.runtime.sources.photos import Folder, Photo, is_photo
from fruitjet.runtime.sources.simulated import SimulatedCamera
from fruitjet.runtime.sources.video import Video

_FORMS = "Give a photo, a folder, a video, usb:0, csi:0, an rtsp:// or http:// address, gst:PIPELINE, or simulated."
_AS_IT_COMES = CaptureOptions()


def open_source(text: str, options: CaptureOptions = _AS_IT_COMES, name: Optional[str] = None) -> Source:
    """Raises SourceError for what can never work, but not for a camera that is absent just now."""
    source = _open(text, options)
    if name:
        source.rename(name)
    return source


def _open(text: str, options: CaptureOptions) -> Source:
    scheme, _, rest = text.strip().partition(":")
    scheme = scheme.lower()
    if scheme in ("rtsp", "rtsps", "http", "https") and rest.startswith("//"):
        return NetworkCamera(text.strip(), options)
    if scheme == "gst":
        return custom_camera(rest, options)
    if scheme == "csi" and rest.isdecimal():
        return csi_camera(int(rest), options)
    if scheme == "usb" and (rest.isdecimal() or rest.startswith("/")):
        return UsbCamera(f"usb:{rest}", rest, options)
    if scheme == "simulated" and re.fullmatch(r"\d{0,9}", rest) and not Path(text).exists():
        return SimulatedCamera(int(rest or 0), options)
    if text.startswith(("/dev/video", "/dev/v4l/")):
        return UsbCamera(text, text, options)
    return _open_path(text, options)


def _open_path(text: str, options: CaptureOptions) -> Source:
    location = os.path.expanduser(text)  # noqa: PTH111 (pathlib's raises for an unknown user)
    path = Path(location)
    try:
        os.stat(location)  # noqa: PTH116 (pathlib would take an empty name for the current folder)
    except OSError as error:
        might_hold_password = re.search(r":.*@|[:?& ].*=", text, re.DOTALL)
        shown = safe_address(text) if might_hold_password else text
        raise SourceError(f"Cannot read '{shown}': {error.strerror}. {_FORMS}") from None
    if path.is_dir():
        return Folder(path, options)
    if not path.is_file():
        raise SourceError(f"{path} is not an ordinary file. {_FORMS}")
    return Photo(path, options) if is_photo(path) else Video(path, options)
