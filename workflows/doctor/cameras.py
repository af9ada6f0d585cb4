"""Checks of GStreamer and the cameras."""

import os
from pathlib import Path
from typing import Iterator, Optional

from fruitjet.core.errors import SourceError
from fruitjet.runtime.sources import gstreamer, open_source
from fruitjet.runtime.sources.cameras import CSI_SETUP
from fruitjet.runtime.sources.capture_parent import GrabError
from fruitjet.runtime.telemetry.machine import Machine
from fruitjet.runtime.telemetry.sysfs import read_text
from fruitjet.workflows.detection import read_first_frame
from fruitjet.workflows.doctor.findings import FAIL, OK, SKIP, WARN, Finding

# The elements that fruitjet's pipelines use, by the package that has them.
_ELEMENTS = {
    "gstreamer1.0-plugins-base": ("appsink", "videoconvert", "decodebin"),
    "gstreamer1.0-plugins-good": ("rtspsrc", "rtph264depay"),
    "gstreamer1.0-plugins-bad": ("h264parse",),
    "nvidia-l4t-gstreamer": ("nvarguscamerasrc", "nvvidconv", "nvv4l2decoder"),
}
_CSI_LABEL = "vi-output"


def check_cameras(machine: Machine, root: Path, source: Optional[str]) -> Iterator[Finding]:
    yield _jetson_gstreamer() if machine.board else _any_gstreamer()
    yield _devices(root)
    if source is not None:
        yield _first_frame(source)


def _any_gstreamer() -> Finding:
    if _has("videoconvert", "appsink"):
        return Finding("GStreamer", OK, "Ready for gst: sources")
    return Finding("GStreamer", SKIP, "Not installed; only gst: sources need it")


def _jetson_gstreamer() -> Finding:
    lacking = [package for package, elements in _ELEMENTS.items() if not _has(*elements)]
    if not lacking:
        return Finding("GStreamer", OK, "Has the elements for CSI cameras and for decoding in hardware")
    missing = [element for package in lacking for element in _ELEMENTS[package] if not _has(element)]
    remedy = f"sudo apt install --reinstall {' '.join(lacking)} && rm -rf ~/.cache/gstreamer-1.0"
    detail = f"It lacks {', '.join(missing)}, so a CSI camera or decoding in hardware will not work. Run: {remedy}"
    return Finding("GStreamer", WARN, detail)


def _has(*elements: str) -> bool:
    try:
        gstreamer.check(" ".join(["fakesink", *elements]))  # unlinked; two or more make a pipeline
    except GrabError:
        return False
    return True


def _devices(root: Path) -> Finding:
    """Opens none of them: a camera may be in use, and nobody has asked for its picture."""
    labels = {path.parent.name: read_text(path) for path in sorted(root.glob("sys/class/video4linux/video*/name"))}
    labels = {device: label for device, label in labels.items() if (root / "dev" / device).exists()}
    if not labels:
        return Finding("Cameras", SKIP, f"No USB or CSI camera is connected. Is a CSI camera missed? {CSI_SETUP}")
    closed = [f"/dev/{device}" for device in labels if not os.access(root / "dev" / device, os.R_OK | os.W_OK)]
    if closed:
        remedy = "Run 'sudo usermod -aG video $USER', and log in again."
        return Finding("Cameras", FAIL, f"You may not use {', '.join(closed)}. {remedy}")
    csi = [device for device, label in labels.items() if label.startswith(_CSI_LABEL)]
    if csi and not (root / "tmp/argus_socket").exists():
        remedy = "Run 'sudo systemctl restart nvargus-daemon'; give a container /tmp/argus_socket."
        return Finding("Cameras", FAIL, f"There is a CSI camera, but no Argus to read it. {remedy}")
    names = (f"csi:{csi.index(device)}" if device in csi else device.replace("video", "usb:") for device in labels)
    return Finding("Cameras", OK, ", ".join(f"{name} ({label})" for name, label in zip(names, labels.values())))


def _first_frame(text: str) -> Finding:
    try:
        source = open_source(text)
        with read_first_frame(source) as opened:
            height, width = opened.first.shape
    except SourceError as error:
        return Finding("Source", FAIL, str(error))
    return Finding("Source", OK, f"{source.name} gives {width}x{height} pictures")
