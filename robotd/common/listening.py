"""The listening socket of the MCP server, the A2A server and the arbiter, and the TLS that it needs."""

import os
import re
import socket
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from robotd.common import tls
from robotd.common.errors import SetupError, UnavailableError
from robotd.common.network import Network, made_pair, needs_tls, url_of
from robotd.common.schema import printable


@dataclass(frozen=True)
class ListenOptions:
    """What the command line asked for. `name` is the listener's, for the files of a made certificate."""

    name: str
    address: str
    certificate: Path | None = None
    key: Path | None = None
    network: Network | None = None


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    pair: tuple[Path, Path] | None = None
    context: ssl.SSLContext | None = None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return url_of(host, port, bool(self.pair))

    def greeting(self, first_line: str) -> str:
        """With what a client needs in order to trust it."""
        if self.pair is None:
            return first_line
        fingerprint = tls.certificate_fingerprint(self.pair[0])
        return f"{first_line}\nIts certificate is {self.pair[0]}, with the fingerprint {fingerprint}"


def listen(options: ListenOptions, folder: Path, names: Iterable[str] = ()) -> Listener:
    """A made certificate is also good for `names`. It is kept in a unit's state folder, or else in `folder`.

    Raises SetupError.
    """
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", options.address, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise SetupError(
            f'--listen is "{printable(options.address)}". Give an address and port: 127.0.0.1:8902.'
        )
    host, pair = match[1] or match[2], None
    if options.certificate and options.key:
        pair = options.certificate, options.key
    elif options.certificate or options.key:
        raise SetupError("Give both --tls-certificate and --tls-key, or neither.")
    elif needs_tls(host, options.network or "tls"):
        pair = made_pair(Path(os.environ.get("STATE_DIRECTORY") or folder), options.name)
        tls.keep_certificate(*pair, [host, *names])
    context = tls.server_context(*pair) if pair else None
    try:
        family = socket.AF_INET6 if match[1] else socket.AF_INET
        listening = socket.create_server((host, int(match[3])), family=family)
    except (OSError, TypeError) as error:
        raise UnavailableError(
            f"Cannot listen on {options.address}: {error}. Choose another with --listen."
        ) from None
    # Each connection inherits it. Without it a reply's body waits 40 ms behind its headers.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Listener(listening, pair, context)
