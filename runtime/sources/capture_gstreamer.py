"""GStreamer for the capture process, through C calls that 1.10 and later have. It imports nothing of fruitjet."""

import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, Callable, Dict, Generator, List, Optional, Tuple

REORDERED = "The stream has B-frames."
_POLL_NS = 100_000_000
_STATE_NULL, _STATE_PAUSED, _STATE_PLAYING = 1, 3, 4
_NO_PREROLL = 3  # how a live pipeline answers a request to pause
_MESSAGE_ERROR, _MAP_READ, _CAPS_EVENT, _FULL_RANGE, _NO_TIME = 2, 1, 12814, 1, 2**64 - 1
_PROBE_BUFFERS, _PROBE_EVENTS, _PROBE_DROP, _PROBE_PASS = 16, 64, 0, 1
_BYTES_PER_PIXEL = {23: 1, 16: 3, 8: 4}  # in the first plane, by GStreamer's numbers for NV12, BGR and BGRx
_BT601 = (0.299, 0.114)
_LUMA_WEIGHTS = {2: (0.3, 0.11), 3: (0.2126, 0.0722), 5: (0.212, 0.087), 6: (0.2627, 0.0593)}  # of red and blue
_WORTH_SCALING = 1.5  # times the side that is needed
_WIDTH_STEP = 8  # nvvidconv pads NV12's chroma rows to this, but declares GStreamer's padding, which is to 4

_Probe = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
_ElementAdded = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_void_p, c_void_p)


class CaptureError(Exception):
    """Holds a message and, from GStreamer, the error's domain and details."""


class _Error(ctypes.Structure):
    _fields_ = (("domain", c_uint32), ("code", c_int), ("message", c_char_p))


class _Buffer(ctypes.Structure):
    """The start of a GstBuffer: GstMiniObject's fields, the pool, and the time stamp."""

    _fields_ = (("type", c_size_t), ("state", c_int * 3), ("pointers", c_void_p * 6), ("pts", c_uint64))


class _Event(ctypes.Structure):
    _fields_ = (("type", c_size_t), ("state", c_int * 3), ("pointers", c_void_p * 5), ("kind", c_int))


class _VideoInfo(ctypes.Structure):
    _fields_ = (
        *(("format", POINTER(c_int)), ("modes", c_int * 2), ("width", c_int), ("height", c_int), ("size", c_size_t)),
        *(("siting", c_int * 2), ("range", c_int), ("matrix", c_int), ("gamut_and_aspect", c_int * 4)),
        *(("rate", c_int * 2), ("offsets", c_size_t * 4), ("strides", c_int * 4), ("reserved", c_void_p * 4)),
    )


class _VideoFrame(ctypes.Structure):
    _fields_ = (("info", _VideoInfo), ("owners", c_void_p * 4), ("planes", c_void_p * 4), ("maps", c_void_p * 56))


class _Library:
    """Calls a function by name. A pointer is returned wrapped, so that it keeps its width when it is passed back."""

    def __init__(self, name: str) -> None:
        try:
            self._library = ctypes.CDLL(name)  # its dependencies' functions are found through it
        except OSError as error:
            remedy = "Install it: sudo apt install gstreamer1.0-plugins-good"
            raise CaptureError(f"GStreamer is missing. {remedy}") from error

    def __call__(self, name: str, *arguments: Any, returns: Any = None) -> Any:
        function = getattr(self._library, name)
        function.restype = returns or c_void_p
        return function(*arguments) if returns else c_void_p(function(*arguments))


class Sample:
    """A picture that stays in GStreamer's memory, unread, unless it is asked for."""

    def __init__(self, pipeline: "Pipeline", sample: c_void_p) -> None:
        self._pipeline, self._sample = pipeline, sample
        self._buffer = pipeline.gst("gst_sample_get_buffer", sample, returns=POINTER(_Buffer))
        self.stamp = pipeline.clock_time(self._buffer.contents.pts)

    def copy_to(self, reserve: Callable[[int], int]) -> Dict[str, Any]:
        """Copies the planes, padding included, to the address that `reserve` gives for their size."""
        video, frame = self._pipeline.video, _VideoFrame()
        caps = self._pipeline.gst("gst_sample_get_caps", self._sample)
        stated = self._pipeline.video_info(caps)
        if not video("gst_video_frame_map", byref(frame), byref(stated), self._buffer, _MAP_READ, returns=c_int):
            raise CaptureError("GStreamer gave a frame that holds no whole picture.")
        height, width, step = stated.height, stated.width, _BYTES_PER_PIXEL[stated.format[0]]
        is_nv12 = step == 1
        strides = frame.info.strides[: 2 if is_nv12 else 1]
        sizes = [(height - 1) * strides[0] + width * step]
        if is_nv12:
            sizes.append((height - 1) // 2 * strides[1] + (width + 1) // 2 * 2)
        address = reserve(sum(sizes))
        for plane, offset, size in zip(frame.planes, (0, sizes[0]), sizes):
            ctypes.memmove(address + offset, plane, size)
        video("gst_video_frame_unmap", byref(frame))
        return {
            "shape": (height, width, step),
            "strides": strides,
            "sizes": sizes,
            "colorimetry": self._pipeline.colorimetry(caps, stated) if is_nv12 else None,
            "camera_shape": self._pipeline.camera_shape,
            "interval_s": stated.rate[1] / stated.rate[0] if stated.rate[0] else 0,
        }

    def __del__(self) -> None:
        self._pipeline.gst("gst_mini_object_unref", self._sample)


class Pipeline:
    """A pipeline that ends in NV12, BGRx or BGR at an appsink named `fruitjet`. gstreamer.py makes its job."""

    def __init__(self, job: Dict[str, Any]) -> None:
        self.gst, self.video = _Library("libgstapp-1.0.so.0"), _Library("libgstvideo-1.0.so.0")
        self.camera_shape: Optional[Tuple[int, int]] = None  # before scaling
        self._job = job
        self._callbacks: List[Any] = []  # GStreamer holds no reference to them
        self._latest_pts, self._has_given = 0, False
        self._failure: Optional[str] = None  # found by a probe, which runs on one of GStreamer's threads
        self.gst("gst_init", None, None)
        failure = POINTER(_Error)()
        self._pipeline = self.gst("gst_parse_launch", os.fsencode(job["pipeline"]), byref(failure))
        if failure:
            raise self._explain(failure.contents)
        self._sink = self._element("fruitjet")
        self._bus = self.gst("gst_element_get_bus", self._pipeline)

    def play(self) -> Generator[Optional[Sample], None, None]:
        """Gives None whenever a wait ends without a picture, so that the caller can stop."""
        try:
            self._start()
            while True:
                sample = self.gst("gst_app_sink_try_pull_sample", self._sink, c_uint64(_POLL_NS))
                self._has_given |= bool(sample)
                yield Sample(self, sample) if sample else None
                has_ended = not sample and self.gst("gst_app_sink_is_eos", self._sink, returns=c_int)
                self._raise_errors()
                if has_ended and not self._has_given:  # as Argus does when it fails
                    raise CaptureError("It ended without giving a picture.")
                if has_ended:
                    return
        finally:
            self._set_state(_STATE_NULL)  # Argus refuses new sessions after an unclean end

    def clock_time(self, pts: int) -> float:
        return (self.gst("gst_element_get_base_time", self._pipeline, returns=c_uint64) + pts) / 1e9

    def video_info(self, caps: c_void_p) -> _VideoInfo:
        info = _VideoInfo()
        self.video("gst_video_info_from_caps", byref(info), caps)
        return info

    def colorimetry(self, caps: c_void_p, info: _VideoInfo) -> Tuple[float, float, bool]:
        """nvvidconv states none and writes limited-range BT.601, whereas GStreamer assumes BT.709 for HD."""
        if "nvvidconv" in self._job["pipeline"]:
            fields = self.gst("gst_caps_get_structure", caps, 0)
            if not self.gst("gst_structure_has_field", fields, b"colorimetry", returns=c_int):
                return (*_BT601, False)
        return (*_LUMA_WEIGHTS.get(info.matrix, _BT601), info.range == _FULL_RANGE)

    def _start(self) -> None:
        added = _ElementAdded(self._set_up_decoder)
        self._callbacks.append(added)
        self.gst("g_signal_connect_data", self._pipeline, b"deep-element-added", added, None, None, 0)
        if self._element("fruitjet_scaler"):  # a user's own pipeline has none
            self._probe(self._element("fruitjet_scaler"), _PROBE_EVENTS, self._choose_size)
        is_live = self._set_state(_STATE_PAUSED) == _NO_PREROLL
        if self._job.get("live"):  # a camera must never queue up, and anything else must play at its own rate
            self._set(self._sink, "drop" if is_live else "sync", "true")
        self._raise_errors()
        self._set_state(_STATE_PLAYING)

    def _set_up_decoder(self, pipeline: int, parent: int, address: int, data: int) -> None:
        """Called for each element that decodebin adds. GStreamer ignores a property that the element lacks."""
        element = c_void_p(address)
        if self.gst("gst_object_get_name", element, returns=c_char_p).startswith(self._job["decoder"].encode()):
            for name in self._job["decoder_flags"]:
                self._set(element, name, "true")
            if self._job.get("in_order"):
                self._probe(element, _PROBE_BUFFERS, self._check_order)

    def _check_order(self, pad: int, info: int, data: int) -> int:
        """A B-frame reaches the decoder after a picture that is shown later than itself."""
        pts = self.gst("gst_pad_probe_info_get_buffer", c_void_p(info), returns=POINTER(_Buffer)).contents.pts
        if pts != _NO_TIME:
            if pts < self._latest_pts:
                self._failure = REORDERED
            self._latest_pts = pts
        return _PROBE_DROP if self._failure else _PROBE_PASS

    def _choose_size(self, pad: int, info: int, data: int) -> int:
        """Sees the stream's size before the scaler does, and sets the size that the scaler must give."""
        event = self.gst("gst_pad_probe_info_get_event", c_void_p(info), returns=POINTER(_Event))
        if event.contents.kind == _CAPS_EVENT:
            caps = c_void_p()
            self.gst("gst_event_parse_caps", event, byref(caps))
            stream = self.video_info(caps)
            self._scale_from((stream.height, stream.width))
        return _PROBE_PASS

    def _scale_from(self, camera_shape: Tuple[int, int]) -> None:
        if not self._has_given:
            self.camera_shape = camera_shape
            height, width = _scaled_shape(*camera_shape, self._job["needed_side"])
            self._set(self._element("fruitjet_caps"), "caps", f"video/x-raw,format=NV12,width={width},height={height}")
        elif camera_shape != self.camera_shape:  # nvvidconv keeps its first buffer, so it needs a new pipeline
            self._failure = "Its picture has changed size."

    def _probe(self, element: c_void_p, kind: int, callback: Callable[[int, int, int], int]) -> None:
        probe = _Probe(callback)
        self._callbacks.append(probe)
        self.gst("gst_pad_add_probe", self.gst("gst_element_get_static_pad", element, b"sink"), kind, probe, None, None)

    def _raise_errors(self) -> None:
        if self._failure:
            raise CaptureError(self._failure)
        message = self.gst("gst_bus_pop_filtered", self._bus, _MESSAGE_ERROR)  # discards all other messages
        if message:
            failure, details = POINTER(_Error)(), c_char_p()
            self.gst("gst_message_parse_error", message, byref(failure), byref(details))
            raise self._explain(failure.contents, details.value)

    def _explain(self, failure: _Error, details: Optional[bytes] = None) -> CaptureError:
        domain = self.gst("g_quark_to_string", failure.domain, returns=c_char_p)
        return CaptureError(*map(os.fsdecode, (b"GStreamer says: " + failure.message, domain, details or b"")))

    def _element(self, name: str) -> c_void_p:
        return self.gst("gst_bin_get_by_name", self._pipeline, name.encode())

    def _set(self, element: c_void_p, name: str, value: str) -> None:
        self.gst("gst_util_set_object_arg", element, name.encode(), value.encode())

    def _set_state(self, state: int) -> int:
        return self.gst("gst_element_set_state", self._pipeline, state, returns=c_int)


def _scaled_shape(height: int, width: int, needed_side: Optional[int]) -> Tuple[int, int]:
    ratio = max(height, width) / needed_side if needed_side else 1
    if ratio >= _WORTH_SCALING:
        height, width = (2 * max(1, round(side / ratio / 2)) for side in (height, width))
    return height, width + -width % _WIDTH_STEP
