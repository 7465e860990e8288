"""The system's Chromium, driven by Playwright, for tests and measurements of the web pages."""

import contextlib
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sim.errors import SimError

if TYPE_CHECKING:
    from playwright.sync_api import Browser

# With no graphics card, WebGL is drawn in software, which Chromium allows only when asked.
_FLAGS = ("--enable-unsafe-swiftshader", "--disable-gpu-compositing", "--no-proxy-server")
# A script for a page to run first. Drawing in software takes a core, which a real phone would bring itself.
NO_WEBGL = """
const context = HTMLCanvasElement.prototype.getContext;
HTMLCanvasElement.prototype.getContext = function (kind, ...rest) {
  return kind.startsWith("webgl") ? null : context.call(this, kind, ...rest);
};
"""


@contextlib.contextmanager
def chromium() -> Iterator["Browser"]:
    """Raises SimError if there is none. While it is open, its thread cannot call `asyncio.run`."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        raise SimError("Chromium is not installed. As root, `make browser` installs it.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        with contextlib.closing(browser):
            yield browser
