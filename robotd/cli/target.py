"""Which daemon a command talks to, and with what token."""

import base64
import hashlib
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
    fingerprint: str | None = None
    key_file: Path | None = None

    @classmethod
    def from_environment(cls) -> Self:
        return cls(
            os.environ.get("ROBOTD_URL") or None, fingerprint=os.environ.get("ROBOTD_FINGERPRINT") or None
        )


@dataclass(frozen=True)
class _Daemon:
    url: str
    state_dir: Path
    certificate: Path | None = None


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


def find_pin(options: Options, url: str) -> str | None:
    """The one given, or else that of the certificate in the config which describes this daemon."""
    if options.fingerprint or not url.startswith("https://"):
        return options.fingerprint
    with suppress(UsageError, ValueError):
        daemons = [_read_config(options.config)] if options.config else _usual_daemons()
        for daemon in daemons:
            same = daemon.url == url or (is_loopback(url) and _port(daemon.url) == _port(url))
            if daemon.certificate and (options.config or same):
                pem = _read(daemon.certificate, "certificate").partition("BEGIN CERTIFICATE-----")[2]
                return hashlib.sha256(base64.b64decode(pem.partition("-----")[0])).hexdigest()
    return None


def given_key(options: Options) -> bytes | None:
    return _read(options.key_file, "key file").encode() if options.key_file else None


def connect(url: str, token: str | None, pin: str | None = None, key: bytes | None = None) -> Client:
    try:
        return Client(url, token, fingerprint=pin, key=key)
    except ValueError as error:
        raise UsageError(str(error)) from None


def with_client(options: Options, action: Callable[[Client], T]) -> T:
    """A token found by looking may be another daemon's. A 401 means nothing ran, so the next is tried."""
    url = find_url(options)
    pin = find_pin(options, url)
    key = given_key(options)
    *guesses, last = _tokens(options, url)
    for token in guesses:
        try:
            with connect(url, token, pin, key) as client:
                return action(client)
        except NotAllowed as error:
            if error.status != 401:
                raise
    with connect(url, last, pin, key) as client:
        return action(client)


def given_token(options: Options) -> str | None:
    """From `--token-file` or the environment. It is never one that was found by looking."""
    if options.token_file:
        return _read_token(options.token_file)
    return os.environ.get("ROBOTD_TOKEN", "").strip() or None


def _tokens(options: Options, url: str) -> list[str | None]:
    if token := given_token(options):
        return [token]
    if options.state_dir:
        return [_read_token(options.state_dir / _TOKEN_FILE)]
    if options.config:
        # One who may not read the operator's token can still be the local caller.
        with suppress(UsageError):
            return [_read_token(_read_config(options.config).state_dir / _TOKEN_FILE)]
        return [None]
    found: list[str | None] = []
    if is_loopback(connect(url, None).url):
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
    certificate = None
    with suppress(UsageError):
        if named := _setting(text, "tls_certificate", path):
            certificate = path.parent / os.path.expanduser(named)  # noqa: PTH111
    return _Daemon(f"http{'s' * bool(certificate)}://{host}:{port}", path.parent / state_dir, certificate)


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
    """A pipe will do for a secret. A config or certificate that is one would hang `robotd stop`."""
    try:
        if what in ("config", "certificate") and not stat.S_ISREG(path.stat().st_mode):
            raise UsageError(f"{what} {path} is not an ordinary file. Name the file itself.")
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise UsageError(f"{what} {path} cannot be read: {why}. Check the path and its owner.") from None
    return data.decode(json.detect_encoding(data), "replace").replace("\r", "\n")


def _port(url: str) -> str:
    return url.split("://")[-1].partition("/")[0].rpartition(":")[2]


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
