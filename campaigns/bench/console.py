"""The console's first load, then the loop with ten consoles open in Chromium and with none."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from campaigns.bench.cameras import webcams
from campaigns.bench.loop import HELD_RATE_HZ
from campaigns.bench.report import BenchError, Row
from campaigns.bench.workload import WORLD, Window, moving, unfold, watch_moving
from campaigns.harness.browser import NO_WEBGL, chromium
from sim.harness.daemon import Daemon, running

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page, Request

_CONSOLES = 10
_SECONDS = 10.0
_PHONE = (390, 800)


def _open(browser: "Browser", daemon: Daemon, fetched: list["Request"] | None = None) -> "Page":
    """On its overview, with a camera playing. Only the one whose requests are kept draws in 3D."""
    page = browser.new_context(viewport={"width": _PHONE[0], "height": _PHONE[1]}, locale="en").new_page()
    if fetched is None:
        page.add_init_script(NO_WEBGL)
    else:
        page.on("requestfinished", lambda request: fetched.append(request))
    page.goto(daemon.client.request("POST", "/pair", {})["link"])
    page.wait_for_selector("#camera canvas", timeout=60_000)
    page.wait_for_selector(".stage > *", timeout=60_000)
    return page


def _first_load(browser: "Browser", daemon: Daemon) -> list[Row]:
    fetched: list[Request] = []
    page = _open(browser, daemon, fetched)
    sizes = [request.sizes() for request in fetched]
    sent = sum(size["responseHeadersSize"] + size["responseBodySize"] for size in sizes)
    unpacked = sum(len(response.body()) for request in fetched if (response := request.response()))
    page.context.close()
    return [
        Row.under(f"First load, {len(fetched)} replies, less the live streams", sent / 1000, "kB", 1500),
        Row.under("The same, uncompressed", unpacked / 1000, "kB", 1500),
    ]


def _watch(daemon: Daemon) -> tuple[Window, float]:
    gateway = psutil.Process(daemon.pids()["gateway"])
    with moving(daemon.client, base=True):
        gateway.cpu_percent()
        return watch_moving(daemon, _SECONDS, base=True), gateway.cpu_percent()


@contextlib.contextmanager
def _on(cores: list[int]) -> Iterator[None]:
    """What is started inside keeps to these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores or before)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def measure(folder: Path) -> list[Row]:
    *robots, browsers = sorted(os.sched_getaffinity(0))  # a browser is on another computer
    with (
        _on(robots),
        webcams() as tables,
        running(folder, WORLD, extra=tables) as daemon,
        _on([browsers]),
        chromium() as browser,
    ):
        unfold(daemon.client)
        alone, alone_cpu = _watch(daemon)
        load = _first_load(browser, daemon)
        pages = [_open(browser, daemon) for _ in range(_CONSOLES)]
        window, cpu = _watch(daemon)
        live = sum(page.locator("body[data-link=live] #camera canvas").is_visible() for page in pages)
    if live < _CONSOLES:
        raise BenchError(f"Only {live} of {_CONSOLES} consoles were live. Run again on a quieter machine.")
    realtime = window.after["loop"]["realtime"]
    label = f"Lateness, p99, at most, {'with' if realtime else 'without'} real-time priority"
    lateness = (label, window.lateness_s(0.99) * 1e3, "ms")
    return [
        *load,
        Row.at_least(
            f"Rate with {_CONSOLES} consoles, each with a camera", window.rate_hz, "Hz", HELD_RATE_HZ
        ),
        Row.at_most(*lateness, 1) if realtime else Row(*lateness),
        Row("The same with none", alone.lateness_s(0.99) * 1e3, "ms"),
        Row("The gateway's share of a core", cpu, "%"),
        Row("The same with none", alone_cpu, "%"),
    ]
