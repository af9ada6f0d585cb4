"""GStreamer pipelines for a Jetson's camera and decoder, and for users' own."""

import platform
import re
import threading
from functools import lru_cache
from pathlib import Path
from typing import Optional, Tuple

from fruitjet.runtime.sources.capture_parent import GrabError, Job, grab

_SINK = "appsink name=fruitjet max-buffers=1 sync=false enable-last-sample=false"
# The capture process finds these two by name, to set the picture's size. Interpolation method 1 is bilinear.
_CONVERT = (
    "name=fruitjet_scaler interpolation-method=1 ! capsfilter name=fruitjet_caps caps=video/x-raw,format=NV12 ! "
    + _SINK
)
# decodebin picks nvv4l2decoder by its rank. Unlike parsebin, it has the parser give the byte stream that this needs.
_DECODE = f"decodebin ! nvvidconv {_CONVERT}"


def job(pipeline: str, needed_side: Optional[int] = None, in_order: bool = False) -> Job:
    """`needed_side` lets our own pipelines scale a much larger stream down to that.

    With `in_order`, the decoder gives out each picture at once, and the job fails if the stream has B-frames after all.
    """
    flags = ["enable-max-performance", *(["disable-dpb"] if in_order else [])]
    decoder = {"decoder": "nvv4l2decoder", "decoder_flags": flags, "in_order": in_order}
    return {"pipeline": pipeline, "needed_side": needed_side, **decoder}


def csi(sensor: int, size: Tuple[int, int], fps: float, flip_method: int) -> str:
    mode = f"width={size[0]},height={size[1]},framerate={round(fps)}/1"  # nvarguscamerasrc would cut 29.97 to 29
    return (
        f"nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),format=NV12,{mode} ! "
        f"nvvidconv flip-method={flip_method} {_CONVERT}"
    )


def rtsp(address: str) -> str:
    # TCP loses no packets, so there is nothing to wait for: the default latency would be two seconds.
    source = f"rtspsrc location={_quoted(address)} protocols=tcp latency=0 tcp-timeout=4000000"
    return f"{source} ! application/x-rtp,media=video,encoding-name={{H264,H265}} ! {_DECODE}"


def video_file(path: Path) -> str:
    return f"filesrc location={_quoted(str(path))} ! {_DECODE}"


def custom(pipeline: str) -> str:
    """Pipelines that were written for OpenCV end in an appsink of their own."""
    without_sink = re.sub(r"!\s*(appsink\b[^!]*)?$", "", pipeline.strip())
    return f"{without_sink} ! videoconvert ! video/x-raw,format={{BGRx,BGR,NV12}} ! {_SINK}"  # no work for these


def check(pipeline: str) -> None:
    """Raises GrabError for bad syntax, or a missing element or property. It opens no camera."""
    list(grab({"pipeline": pipeline, "parse_only": True}, threading.Event()))


@lru_cache(maxsize=None)
def has_jetson_decoder() -> bool:
    if platform.machine() != "aarch64":  # spares a laptop the start of GStreamer
        return False
    try:
        check("nvv4l2decoder ! nvvidconv ! fakesink")
    except GrabError:
        return False
    return True


def _quoted(value: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
