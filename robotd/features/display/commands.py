"""`robotd kiosk`: become a full-screen Chromium that can prove it is the robot's screen."""

import html
import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

from robotd.common.errors import SetupError
from robotd.common.files import write_atomic
from robotd.features.display import screen_file
from robotd.terminal.options import command
from robotd.terminal.output import say
from robotd.terminal.target import simulator_state_dir

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = (
    "--kiosk",
    "--no-first-run",
    "--noerrdialogs",
    "--deny-permission-prompts",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-pinch",
    "--disable-features=Translate,OverscrollHistoryNavigation",
    "--password-store=basic",
    # Sound is `speak`'s, which has a grant of its own and which a stop silences.
    "--mute-audio",
    # A shown page gets a process of its own, so it cannot hang the stop button.
    "--site-per-process",
)


@command
def kiosk(
    file: Annotated[
        Path | None, typer.Argument(help="screen.json, of the state folder.", show_default="the simulator's")
    ] = None,
    link: Annotated[bool, typer.Option("--link", help="Only print the link. It is a secret.")] = False,
) -> None:
    """Open the robot's touchscreen, full-screen."""
    try:
        screen = screen_file.read(file or simulator_state_dir() / "screen.json")
    except SetupError as error:
        raise SetupError(f"{error} robotd writes this file into its state folder when it starts.") from None
    if link:
        say(screen.link)
        return
    browser = next(filter(None, map(shutil.which, _BROWSERS)), None)
    if browser is None:
        raise SetupError("Chromium is not installed. Install it, or open `robotd kiosk --link` in a browser.")
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    if not runtime:
        raise SetupError("XDG_RUNTIME_DIR is not set. Run this in a desktop session, or use --link.")
    folder = Path(runtime).absolute() / "robotd-kiosk"
    # Every user can read a command line, so the key reaches the browser through a private file.
    start = folder / "start.html"
    redirect = f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(screen.link)}">\n'
    flags = [*_FLAGS, f"--user-data-dir={folder / 'profile'}"]
    if screen.spki:
        flags.append(f"--ignore-certificate-errors-spki-list={screen.spki}")
    if os.environ.get("WAYLAND_DISPLAY"):
        flags.append("--ozone-platform=wayland")
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        write_atomic(start, redirect.encode(), 0o600)
        os.execv(browser, [browser, *flags, start.as_uri()])
    except OSError as error:
        raise SetupError(f"{browser} cannot be started from {folder}: {error.strerror}.") from None
