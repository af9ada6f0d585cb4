"""A loopback camera, run as a script by `cameras.py`. The RTSP one needs the system's Python, which has no numpy."""

import base64
import io
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import ThreadingMixIn

NUMBER_BITS = 16
BOX = (0.25, 0.5, 0.5, 0.75)  # the red rectangle's left, top, right and bottom, as parts of the picture


def paint(number, width, height):
    """RGB bytes: grey, with the red rectangle, and the number in black and white cells along the top eighth."""
    grey, red = bytes([114] * 3), bytes([255, 0, 0])
    edges = [width * bit // NUMBER_BITS for bit in range(NUMBER_BITS + 1)]
    cells = b"".join(
        bytes([255 * (number >> bit & 1)]) * 3 * (edges[bit + 1] - edges[bit]) for bit in range(NUMBER_BITS)
    )
    left, top, right, bottom = (round(part * side) for part, side in zip(BOX, (width, height) * 2))
    boxed = grey * left + red * (right - left) + grey * (width - right)
    strip = height // 8
    return cells * strip + grey * width * (top - strip) + boxed * (bottom - top) + grey * width * (height - bottom)


def next_number(fps):
    """Waits for the next frame. Numbers follow the monotonic clock, so any process can tell a frame's age."""
    number = int(time.monotonic() * fps) + 1
    time.sleep(max(0, number / fps - time.monotonic()))
    return number


def serve_mjpeg(port, size, fps, login):
    from PIL import Image

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (
                login
                and self.headers["Authorization"] != "Basic " + base64.b64encode(":".join(login).encode()).decode()
            ):
                self.answer(401, "WWW-Authenticate", 'Basic realm="camera"')
            elif self.path.partition("?")[0] != "/stream":
                self.answer(404, "Content-Length", "0")
            else:
                self.answer(200, "Content-Type", "multipart/x-mixed-replace; boundary=frame")
                while True:
                    jpeg = io.BytesIO()
                    Image.frombytes("RGB", size, paint(next_number(fps), *size)).save(jpeg, "JPEG", quality=90)
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
                    self.wfile.write(head + jpeg.getvalue() + b"\r\n")

        def answer(self, status, header, value):
            self.send_response(status)
            self.send_header(header, value)
            self.end_headers()

    class Server(ThreadingMixIn, HTTPServer):
        daemon_threads = True

    server = Server(("127.0.0.1", port), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


def serve_rtsp(port, size, fps, login, b_frames=0):
    import gi

    gi.require_version("GstRtspServer", "1.0")
    from gi.repository import GLib, Gst, GstRtspServer

    def push_frame(source, _length):
        source.emit("push-buffer", Gst.Buffer.new_wrapped(paint(next_number(fps), *size)))

    def configure(_factory, media):
        media.get_element().get_by_name("sensor").connect("need-data", push_frame)

    Gst.init(None)
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=str(port))
    factory = GstRtspServer.RTSPMediaFactory()
    profile = "main" if b_frames else "constrained-baseline"
    factory.set_launch(
        f"appsrc name=sensor is-live=true do-timestamp=true format=time "
        f"caps=video/x-raw,format=RGB,width={size[0]},height={size[1]},framerate={fps}/1 ! videoconvert ! "
        f"video/x-raw,format=I420 ! x264enc tune=zerolatency speed-preset=ultrafast threads=1 key-int-max={fps} "
        f"bframes={b_frames} b-adapt=false ! video/x-h264,profile={profile} ! rtph264pay name=pay0 config-interval=-1"
    )
    factory.connect("media-configure", configure)
    if login:
        token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
        token.set_string("media.factory.role", "viewer")
        auth.add_basic(GstRtspServer.RTSPAuth.make_basic(*login), token)
        server.set_auth(auth)
        rights = "viewer, media.factory.access=true, media.factory.construct=true"
        factory.add_role_from_structure(Gst.Structure.new_from_string(rights))
    server.get_mount_points().add_factory("/stream", factory)
    server.attach(None)
    print(server.get_bound_port(), flush=True)
    GLib.MainLoop().run()


def exit_with_parent():
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    settings = json.loads(sys.stdin.readline())
    threading.Thread(target=exit_with_parent, daemon=True).start()
    {"http": serve_mjpeg, "rtsp": serve_rtsp}[settings.pop("scheme")](**settings)
