"""What lies around a browser in these tests: a network that can fail, another site, and a camera."""

import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np


class Wifi:
    """Relays to a port. While `up` is clear it holds every byte and closes nothing, like lost Wi-Fi."""

    def __init__(self, port):
        self.up = threading.Event()
        self.up.set()
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.up.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.up.wait()
                sink.sendall(data)
        self.up.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()


class _Site(BaseHTTPRequestHandler):
    def do_GET(self):
        camera = self.path == "/green"
        self.send_response(200)
        self.send_header(
            "Content-Type", "multipart/x-mixed-replace; boundary=frame" if camera else "text/html"
        )
        self.end_headers()
        image = np.full((120, 160, 3), (0, 255, 0), np.uint8)
        with suppress(OSError):
            while camera:
                image[-16:] ^= 255  # or it would be taken for frozen
                jpeg = bytes(cv2.imencode(".jpg", image)[1])
                self.wfile.write(b"--frame\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg))
                time.sleep(0.2)
            self.wfile.write(b"<title>Another site</title>")

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    """An empty page on another port, and at /green a camera that sees green."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Site)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
