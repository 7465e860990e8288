"""Serve each camera at /NAME. One thread draws, and only for a stream that is waiting."""

import contextlib
import itertools
import os
import queue
import time
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sim.cameras.render import Renderer
from sim.process import SimClient

FAULTS = ("none", "unplugged", "silent", "frozen", "damaged")
_UNMOVED = 2e-5  # in metres and radians: far less than a pixel
_BOUNDARY = b"frame"


class Studio(ThreadingHTTPServer):
    def __init__(self, port: int, sim: SimClient, renderer: Renderer, fps: float) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.period_s = 1 / fps
        self.faults = dict.fromkeys(renderer.names, "none")
        self.last: dict[str, bytes] = {}
        self._sim, self._renderer = sim, renderer
        self._orders: queue.SimpleQueue[tuple[str, Future[tuple[bytes, float]]]] = queue.SimpleQueue()
        self._drawn: dict[str, tuple[list[float], bytes]] = {}
        self._count = itertools.count()

    def shoot(self, name: str) -> tuple[bytes, float]:
        """A JPEG and the time that it shows. For any thread."""
        order: Future[tuple[bytes, float]] = Future()
        self._orders.put((name, order))
        return order.result()

    def draw(self, parent_pid: int) -> None:
        """On the renderer's thread, until the parent has gone. Raises SimError if the simulator has."""
        while os.getppid() == parent_pid:
            with contextlib.suppress(queue.Empty):
                name, order = self._orders.get(timeout=0.5)
                time_s, qpos = self._sim.request("moment")
                drawn, jpeg = self._drawn.get(name, ([], b""))
                if not drawn or max(abs(a - b) for a, b in zip(qpos, drawn, strict=True)) > _UNMOVED:
                    jpeg = self._renderer.jpeg(name, qpos)
                    self._drawn[name] = qpos, jpeg
                # A comment stands in for the sensor noise that makes every real picture differ.
                self.last[name] = jpeg[:-2] + b"\xff\xfe\x00\x0a%08x\xff\xd9" % next(self._count)
                order.set_result((self.last[name], time_s))


class _Handler(BaseHTTPRequestHandler):
    server: Studio

    def do_POST(self) -> None:
        name, _, fault = self.path[1:].partition("/")
        if name not in self.server.faults or fault not in FAULTS:
            self.send_error(404)
            return
        self.server.faults[name] = fault
        self.send_response(204)
        self.end_headers()

    def do_GET(self) -> None:
        studio, name = self.server, self.path[1:]
        if studio.faults.get(name, "unplugged") == "unplugged":
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", f"multipart/x-mixed-replace; boundary={_BOUNDARY.decode()}")
        self.end_headers()
        due_s = time.monotonic()
        with contextlib.suppress(OSError):
            while (fault := studio.faults[name]) != "unplugged":
                if fault == "frozen" and name in studio.last:
                    self._send(studio.last[name], time.monotonic())
                elif fault != "silent":
                    jpeg, time_s = studio.shoot(name)
                    self._send(jpeg[: len(jpeg) // 2] if fault == "damaged" else jpeg, time_s)
                due_s = max(due_s + studio.period_s, time.monotonic())
                time.sleep(max(0.0, due_s - time.monotonic()))

    def _send(self, jpeg: bytes, time_s: float) -> None:
        head = b"--%b\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\nX-Frame-Age: %.4f\r\n\r\n"
        self.wfile.write(head % (_BOUNDARY, len(jpeg), time.monotonic() - time_s) + jpeg + b"\r\n")

    def log_message(self, format: str, *args: object) -> None:
        pass
