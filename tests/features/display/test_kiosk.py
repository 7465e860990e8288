"""How the screen's key gets from the daemon to the browser, and to nobody else."""

import os
import subprocess
import sys

from robotd.common import tls
from robotd.features.display import screen_file

URL = "https://127.0.0.1:8900/display?lang=en"


def test_the_key_is_private_and_lasts_unless_its_file_is_damaged(tmp_path):
    path, first = tmp_path / "screen.json", screen_file.publish(tmp_path, URL, None)
    path.chmod(0o644)
    moved = screen_file.publish(tmp_path, URL.replace("8900", "9000"), None)
    assert (moved.key, screen_file.read(path), path.stat().st_mode & 0o777) == (first.key, moved, 0o600)
    path.write_text(path.read_text().replace(first.key, ""))
    assert screen_file.publish(tmp_path, URL, None).key not in ("", first.key)


def test_the_browser_gets_the_key_in_a_private_file_and_not_on_its_command_line(tmp_path):
    tls.make_certificate(tmp_path / "tls.crt", tmp_path / "tls.key", ["localhost"])
    screen = screen_file.publish(tmp_path, URL, tmp_path / "tls.crt")
    browser = tmp_path / "chromium"
    browser.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    browser.chmod(0o755)
    command = [sys.executable, "-m", "robotd", "kiosk", tmp_path / "screen.json"]
    env = os.environ | {"PATH": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    arguments = subprocess.check_output(command, env=env, text=True)
    start = tmp_path / "robotd-kiosk/start.html"
    assert screen.key not in arguments
    assert {"--kiosk", f"--ignore-certificate-errors-spki-list={screen.spki}", start.as_uri()} <= set(
        arguments.splitlines()
    )
    assert (screen.link in start.read_text(), start.stat().st_mode & 0o777) == (True, 0o600)
