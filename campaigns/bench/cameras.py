"""The real daemon with both arms and the base moving: with no cameras, then with three that are watched."""

import asyncio
import contextlib
import itertools
import multiprocessing
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import aiohttp
import cv2
import numpy as np
import psutil

from campaigns.bench.loop import HELD_RATE_HZ, peak_mib
from campaigns.bench.report import BenchError, Row
from campaigns.bench.workload import WORLD, Window, moving, unfold, watch_moving
from sim.harness.daemon import Daemon, running

_NAMES = ("head", "left", "right")
_FPS = 30
_SECONDS = 15.0
_PROCESSES = multiprocessing.get_context("spawn")


def _jpeg(seed: int) -> bytes:
    """About 46 kB, as a webcam's may be at 640x480: over twice that of the simulator's plain room."""
    noise = np.random.default_rng(seed).integers(0, 256, (72, 96, 3), np.uint8)
    image = cv2.resize(noise, (640, 480), interpolation=cv2.INTER_LINEAR)
    return bytes(cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, 50))[1])


class _Webcam(BaseHTTPRequestHandler):
    """Replays pictures, since drawing them would take the processor from what is measured."""

    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        due_s = time.monotonic()
        with contextlib.suppress(OSError):
            for jpeg in itertools.cycle([_jpeg(0), _jpeg(1)]):
                self.wfile.write(b"--frame\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg))
                due_s = max(due_s + 1 / _FPS, now_s := time.monotonic())
                time.sleep(due_s - now_s)

    def log_message(self, format: str, *args: object) -> None:
        pass


def _serve(listener: socket.socket) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Webcam, bind_and_activate=False)
    server.socket = listener
    server.serve_forever()


@contextlib.contextmanager
def webcams() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = _PROCESSES.Process(target=_serve, args=(listener,), daemon=True)
        process.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            yield "".join(f'[cameras.{name}]\nsource = "{url}/{name}"\ntimeout_s = 10\n' for name in _NAMES)
        finally:
            process.kill()
            process.join()


def _view(url: str, token: str, seconds: float) -> list[float]:
    """Each camera's frames a second, as a viewer gets them."""

    async def one(session: aiohttp.ClientSession, name: str) -> float:
        async with session.get(f"/cameras/{name}", raise_for_status=True) as response:
            frames, began_s = 0, time.monotonic()
            async for chunk in response.content.iter_any():
                frames += chunk.count(b"--frame\r\n")
                if time.monotonic() - began_s > seconds:
                    break
            return frames / seconds

    async def every() -> list[float]:
        async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {token}"}) as session:
            return await asyncio.gather(*(one(session, name) for name in _NAMES))

    return asyncio.run(every())


def _watch(daemon: Daemon) -> tuple[Window, float, float]:
    """With the gateway's share of a core, and the peak memory of all three processes."""
    gateway = psutil.Process(daemon.pids()["gateway"])
    with moving(daemon.client, base=True):
        gateway.cpu_percent()
        window = watch_moving(daemon, _SECONDS, base=True)
        return window, gateway.cpu_percent(), sum(map(peak_mib, daemon.pids().values()))


def measure(folder: Path) -> list[Row]:
    with running(folder / "blind", WORLD) as daemon:
        unfold(daemon.client)
        blind, blind_cpu, blind_mib = _watch(daemon)
    with (
        webcams() as tables,
        running(folder / "seeing", WORLD, extra=tables) as daemon,
        ProcessPoolExecutor(1, _PROCESSES) as pool,
    ):
        pool.submit(_jpeg, 0).result()  # its imports are over before the measuring begins
        unfold(daemon.client)
        viewers = pool.submit(_view, daemon.url, daemon.token, _SECONDS + 2)
        window, cpu, mib = _watch(daemon)
        try:
            fps = min(viewers.result())
        except aiohttp.ClientError as error:
            raise BenchError(f"A viewer got no stream ({error}). Run again on a quieter machine.") from None
    realtime = window.after["loop"]["realtime"]
    label = f"Lateness, p99, at most, {'with' if realtime else 'without'} real-time priority"
    lateness = (label, window.lateness_s(0.99) * 1e3, "ms")
    return [
        Row("Size of a picture", len(_jpeg(0)) / 1000, "kB"),
        Row.at_least(f"Slowest of three viewers, from cameras at {_FPS} fps", fps, "fps", 0.9 * _FPS),
        Row.at_least("Rate", window.rate_hz, "Hz", HELD_RATE_HZ),
        Row.at_most(*lateness, 1) if realtime else Row(*lateness),
        Row("The same with no cameras", blind.lateness_s(0.99) * 1e3, "ms"),
        Row("The gateway's share of a core", cpu, "%"),
        Row("The same with no cameras", blind_cpu, "%"),
        Row("Peak resident memory of the three processes", mib, "MiB"),
        Row.under("The same with no cameras", blind_mib, "MiB", 150),
    ]
