"""Small servers on loopback, and sound devices that need no waiting."""

import io
import threading
import wave
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

from robotd.common import files
from robotd.features.voice.settings import VoiceSettings, checked


def settings(folder=Path("/robot"), **tables):
    return checked(files.convert(tables, VoiceSettings, "config"), folder, folder / "state", "config")


def tone(seconds, rate_hz=24000, pitch_hz=440):
    return (0.3 * np.sin(2 * np.pi * pitch_hz * np.arange(int(seconds * rate_hz)) / rate_hz)).astype(
        np.float32
    )


def wav(samples, rate_hz=24000, channels=1):
    file = io.BytesIO()
    with wave.open(file, "wb") as out:
        out.setparams((channels, 2, rate_hz, 0, "NONE", ""))
        out.writeframes((np.repeat(samples, channels) * 32767).astype("<i2").tobytes())
    return file.getvalue()


@contextmanager
def serving(answer):
    """Gives its URL. `answer(request, body)` returns a status, a body and perhaps headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, *more = answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | dict(*more)).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Card:
    """Like a bare card, it takes one rate. It hears `sound`, then silence, and keeps what it plays."""

    def __init__(self, rate_hz):
        self.rate_hz, self.sound, self.played, self.drained = rate_hz, np.zeros(0, np.float32), [], False

    def rate_for(self, _):
        return self.rate_hz

    @contextmanager
    def opened(self, rate_hz):
        assert rate_hz == self.rate_hz
        yield self

    def read(self, count):
        block, self.sound = self.sound[:count], self.sound[count:]
        return np.pad(block, (0, count - len(block)))[:, None], False

    def write(self, block):
        self.played.append(block)

    def stop(self):
        self.drained = True
