"""Which daemon a command talks to, and with what token."""

import base64
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from robotd.client import DEFAULT_URL, Client, NotAllowed
from robotd.client.transport import ANY_ON_LOOPBACK
from robotd.common.network import Network, is_local, made_pair, needs_tls
from robotd.common.text import decode_text
from robotd.terminal.output import UsageError

USUAL_CONFIGS = (Path("robotd.toml"), Path("/etc/robotd/robotd.toml"))

_TOKEN_FILE = "operator.token"
_MAX_FILE_BYTES = 1 << 20
# A line at a time, so that a mistake elsewhere in the config cannot hide the daemon that it started.
_SETTING = r"""(?m)^[ \t]*["']?{}["']?[ \t]*=.*$"""
_TABLE = r"(?m)^[ \t]*\[+[ \t]*[A-Za-z]"

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    url: str | None = None
    token_file: Path | None = None
    state_dir: Path | None = None
    config: Path | None = None
    fingerprint: str | None = None
    key_file: Path | None = None
    network: Network | None = None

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
    makes_certificate: bool = False
    network: Network = "tls"

    def is_at(self, url: str) -> bool:
        return _place(url) == _place(self.url) or (is_local(_whole(url)) and _port(url) == _port(self.url))


def own_folder() -> Path:
    """Where this user's commands keep what must last."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home) / "robotd"


def simulator_state_dir() -> Path:
    return own_folder() / "sim"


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
        for daemon in _daemons(options):
            if daemon.certificate and (options.config or daemon.is_at(url)):
                if daemon.makes_certificate and is_local(url) and not os.access(daemon.certificate, os.R_OK):
                    # It is in the state folder, which is closed to the doors and to other users.
                    return ANY_ON_LOOPBACK if daemon.is_at(url) else None
                pem = _read(daemon.certificate, "certificate").partition("BEGIN CERTIFICATE-----")[2]
                return hashlib.sha256(base64.b64decode(pem.partition("-----")[0])).hexdigest()
    return None


def find_network(options: Options, url: str) -> Network:
    """The one given, or else the choice in the config which describes this daemon."""
    if options.network:
        return options.network
    # Read here and not by the parser, which would refuse a wrong value and with it a stop.
    if os.environ.get("ROBOTD_NETWORK") == "http":
        return "http"
    with suppress(UsageError):
        # Whoever wrote ./robotd.toml may not choose for an address that was given elsewhere.
        if options.config or not options.url:
            return next((it.network for it in _daemons(options) if it.is_at(url)), "tls")
    return "tls"


def given_key(options: Options) -> bytes | None:
    return _read(options.key_file, "key file").encode() if options.key_file else None


def connect(
    url: str, token: str | None, pin: str | None = None, key: bytes | None = None, network: Network = "tls"
) -> Client:
    try:
        return Client(url, token, fingerprint=pin, key=key, network=network)
    except ValueError as error:
        raise UsageError(str(error)) from None


def with_client(options: Options, action: Callable[[Client], T]) -> T:
    """A token found by looking may be another daemon's. A 401 means nothing ran, so the next is tried."""
    url = find_url(options)
    pin, network = find_pin(options, url), find_network(options, url)
    key = given_key(options)
    *guesses, last = _tokens(options, url)
    for token in guesses:
        try:
            with connect(url, token, pin, key, network) as client:
                return action(client)
        except NotAllowed as error:
            if error.status != 401:
                raise
    with connect(url, last, pin, key, network) as client:
        return action(client)


def given_token(options: Options) -> str | None:
    """From `--token-file` or the environment. It is never one that was found by looking.

    Raises UsageError if the command is bound for an address that the token was not configured with.
    """
    if options.token_file:
        _require_named_address(options)
        return _read_token(options.token_file)
    if not (token := os.environ.get("ROBOTD_TOKEN", "").strip()):
        return None
    own = os.environ.get("ROBOTD_URL")
    if own and _place(own) != _place(url := find_url(options)):
        raise UsageError(
            f"ROBOTD_TOKEN was set with ROBOTD_URL, so it is not sent to {url}. Give --token-file for that "
            "address, or set both variables."
        )
    _require_named_address(options)
    return token


def _require_named_address(options: Options) -> None:
    """Anyone may have written the current folder's config, so it cannot send a token off this computer."""
    if options.url or options.config:
        return
    try:
        url = _read_config(USUAL_CONFIGS[0]).url
    except UsageError:
        return
    if not is_local(url):
        raise UsageError(
            f"Only ./{USUAL_CONFIGS[0]} names {url}, so your token is not sent there. If that is your robot, "
            f"give --config {USUAL_CONFIGS[0]}."
        )


def _tokens(options: Options, url: str) -> list[str | None]:
    if token := given_token(options):
        return [token]
    if options.state_dir:
        _require_named_address(options)
        return [_read_token(options.state_dir / _TOKEN_FILE)]
    if options.config:
        return [_operators_token(options, options.config, url)]
    found: list[str | None] = []
    if is_local(connect(url, None).url):
        # A real robot's token is not shown to whatever listens on some other port.
        folders = [daemon.state_dir for daemon in _usual_daemons() if _port(daemon.url) == _port(url)]
        for folder in (*folders, simulator_state_dir()):
            with suppress(UsageError):
                found.append(_read_token(folder / _TOKEN_FILE))
    return [*found, None]


def _operators_token(options: Options, config: Path, url: str) -> str | None:
    """Only for the config's own daemon: at its address, or anywhere that shows its certificate."""
    try:
        daemon = _read_config(config)
        token = _read_token(daemon.state_dir / _TOKEN_FILE)
    except UsageError:
        return None  # One who may not read the operator's token can still be the local caller.
    own_pin = find_pin(Options(config=config), url)
    if not (daemon.is_at(url) or (own_pin and own_pin == find_pin(options, url))):
        raise UsageError(
            f"{config} describes {daemon.url}, so its operator's token is not sent to {url}. Leave out --url "
            "and ROBOTD_URL, or give --token-file."
        )
    return token


def _daemons(options: Options) -> Iterator[_Daemon]:
    return iter([_read_config(options.config)]) if options.config else _usual_daemons()


def _usual_daemons() -> Iterator[_Daemon]:
    for path in USUAL_CONFIGS:
        with suppress(UsageError):
            yield _read_config(path)


def _read_config(path: Path) -> _Daemon:
    text = _read(path, "config")
    listen = _setting(text, "listen", path) or DEFAULT_URL.removeprefix("http://")
    host, _, port = listen.strip().rpartition(":")
    state_dir = path.parent / os.path.expanduser(_setting(text, "state_dir", path) or "state")  # noqa: PTH111
    certificate = None
    network: Network = "tls"
    with suppress(UsageError):
        if named := _setting(text, "tls_certificate", path):
            certificate = path.parent / os.path.expanduser(named)  # noqa: PTH111
    with suppress(UsageError):
        # Tables have a `network` of their own.
        if _setting(re.split(_TABLE, text, maxsplit=1)[0], "network", path) == "http":
            network = "http"
    if makes := certificate is None and needs_tls(host.lower().strip("[]"), network):
        certificate, _ = made_pair(state_dir, "robotd")
    host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    return _Daemon(f"http{'s' * bool(certificate)}://{host}:{port}", state_dir, certificate, makes, network)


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
    return decode_text(data, "replace")


def _port(url: str) -> str:
    return _place(url).rpartition(":")[2]


def _place(url: str) -> str:
    return url.split("://", 1)[-1].partition("/")[0].lower()


def _whole(url: str) -> str:
    return url if "://" in url else f"//{url}"
