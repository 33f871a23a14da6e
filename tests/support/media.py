"""Pictures, videos and streams for tests."""

import io
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
from PIL import Image


def scene(seed=0):
    """200 x 100: clouds that differ by seed, with a white block and a black one."""
    clouds = np.random.default_rng(seed).integers(0, 256, (4, 8, 3), np.uint8)
    image = Image.fromarray(clouds).resize((200, 100), Image.Resampling.BICUBIC)
    image.paste((255, 255, 255), (20, 10, 60, 40))
    image.paste((0, 0, 0), (140, 70, 160, 90))
    return image


def write_clip(path, images, codec="libx264", prepare=lambda stream: None, container=None):
    """Ten key frames a second. Returns each one's place and size in the file."""
    with av.open(str(path), "w", container) as file:
        stream = file.add_stream(codec, Fraction(10))
        context = stream.codec_context
        (context.width, context.height), context.gop_size = images[0].size, 1
        context.pix_fmt = "yuv420p"
        prepare(stream)
        for image in [*images, None]:
            file.mux(stream.encode(image and av.VideoFrame.from_image(image)))
    with av.open(str(path)) as file:
        return [(packet.pos, packet.size) for packet in file.demux(video=0) if packet.size]


@contextmanager
def server(answer):
    """On loopback. `answer` gets the handler of each GET."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                answer(self)

        def begin(self, kind, status=200, **headers):
            self.send_response(status)
            for name, value in {"Content-Type": kind, **headers}.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}"
        finally:
            running.shutdown()


def send_mjpeg(handler, images, seconds_each):
    handler.begin("multipart/x-mixed-replace; boundary=frame")
    for image in images:
        image.save(jpeg := io.BytesIO(), "JPEG")
        head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
        handler.wfile.write(head.encode() + jpeg.getvalue() + b"\r\n")
        time.sleep(seconds_each)
