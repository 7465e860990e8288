"""Which daemon a command talks to, and with what token."""

import ipaddress
import json
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import urlsplit

from robotd.cli.output import UsageError
from robotd.client import DEFAULT_URL, Client, NotAllowed

USUAL_CONFIGS = (Path("robotd.toml"), Path("/etc/robotd/robotd.toml"))

_TOKEN_FILE = "operator.token"
_MAX_FILE_BYTES = 1 << 20
# A line at a time, so that a mistake elsewhere in the config cannot hide the daemon that it started.
_SETTING = r"""(?m)^[ \t]*["']?{}["']?[ \t]*=.*$"""

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    url: str | None = None
    token_file: Path | None = None
    state_dir: Path | None = None
    config: Path | None = None

    @classmethod
    def from_environment(cls) -> Self:
        return cls(url=os.environ.get("ROBOTD_URL") or None)


@dataclass(frozen=True)
class _Daemon:
    url: str
    state_dir: Path


def simulator_state_dir() -> Path:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home) / "robotd" / "sim"


def find_url(options: Options) -> str:
    """Raises UsageError only for a `--config` that cannot be read."""
    if options.url:
        return options.url
    if options.config:
        return _read_config(options.config).url
    return next(_usual_daemons(), _Daemon(DEFAULT_URL, Path())).url


def connect(url: str, token: str | None) -> Client:
    try:
        return Client(url, token)
    except ValueError as error:
        raise UsageError(str(error)) from None


def with_client(options: Options, action: Callable[[Client], T]) -> T:
    """A token found by looking may be another daemon's. A 401 means nothing ran, so the next is tried."""
    url = find_url(options)
    *guesses, last = _tokens(options, url)
    for token in guesses:
        try:
            with connect(url, token) as client:
                return action(client)
        except NotAllowed as error:
            if error.status != 401:
                raise
    with connect(url, last) as client:
        return action(client)


def _tokens(options: Options, url: str) -> list[str | None]:
    if options.token_file:
        return [_read_token(options.token_file)]
    if token := os.environ.get("ROBOTD_TOKEN", "").strip():
        return [token]
    if options.state_dir:
        return [_read_token(options.state_dir / _TOKEN_FILE)]
    if options.config:
        # One who may not read the operator's token can still be the local caller.
        with suppress(UsageError):
            return [_read_token(_read_config(options.config).state_dir / _TOKEN_FILE)]
        return [None]
    found: list[str | None] = []
    if _is_loopback(connect(url, None).url):
        # A real robot's token is not shown to whatever listens on some other port.
        folders = [daemon.state_dir for daemon in _usual_daemons() if _port(daemon.url) == _port(url)]
        for folder in (*folders, simulator_state_dir()):
            with suppress(UsageError):
                found.append(_read_token(folder / _TOKEN_FILE))
    return [*found, None]


def _usual_daemons() -> Iterator[_Daemon]:
    for path in USUAL_CONFIGS:
        with suppress(UsageError):
            yield _read_config(path)


def _read_config(path: Path) -> _Daemon:
    text = _read(path, "config")
    listen = _setting(text, "listen", path) or DEFAULT_URL.removeprefix("http://")
    host, _, port = listen.strip().rpartition(":")
    host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    state_dir = os.path.expanduser(_setting(text, "state_dir", path) or "state")  # noqa: PTH111
    return _Daemon(f"http://{host}:{port}", path.parent / state_dir)


def _setting(text: str, key: str, path: Path) -> str | None:
    line = re.search(_SETTING.format(key), text)
    if line is None:
        return None
    import tomllib

    with suppress(ValueError, RecursionError):
        if isinstance(value := tomllib.loads(line[0][:4096]).get(key), str):
            return value
    raise UsageError(f"config {path}: `{key}` is not text in quotes. Correct it.")


def _read_token(path: Path) -> str:
    token = _read(path, "token file").strip()
    if not re.fullmatch(r"[!-~]{1,8000}", token):
        raise UsageError(f"token file {path} does not hold a token. Name the daemon's {_TOKEN_FILE}.")
    return token


def _read(path: Path, what: str) -> str:
    """A pipe will do for a token. A config that is one would hang `robotd stop`."""
    try:
        if what == "config" and not stat.S_ISREG(path.stat().st_mode):
            raise UsageError(f"config {path} is not an ordinary file. Name robotd.toml itself.")
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise UsageError(f"{what} {path} cannot be read: {why}. Check the path and its owner.") from None
    return data.decode(json.detect_encoding(data), "replace").replace("\r", "\n")


def _port(url: str) -> str:
    return url.removeprefix("http://").partition("/")[0].rpartition(":")[2]


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
