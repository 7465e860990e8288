"""The one rule for listeners and clients: off loopback, TLS, unless the owner has chosen `network` http.

Drivers and the client import this, so it needs only the standard library.
"""

import hashlib
import ipaddress
import re
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

if TYPE_CHECKING:
    import ssl

Network = Literal["tls", "http"]

# The choice of plain HTTP, as a config spells it and as a caller does.
CHOICE = '`network = "http"`'
CHOICE_BY_FLAG = '`--network http` (in Python, `network="http"`)'


def is_loopback(host: str) -> bool:
    """No name is looked up, since it could lead somewhere else by the time that it is used."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return bool((getattr(address, "ipv4_mapped", None) or address).is_loopback)


def is_local(url: str) -> bool:
    """Whether a URL leads to loopback. One that two parsers could read differently does not."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return "@" not in parts.netloc and is_loopback(parts.hostname or "")


def is_web_address(text: str) -> bool:
    """Whether it is http or https, with a host, a usable port, and no user or password."""
    try:
        url = urlsplit(text)
        return bool(
            url.scheme in ("http", "https") and url.hostname and url.port != 0 and "@" not in url.netloc
        )
    except ValueError:
        return False


def needs_tls(host: str, network: str) -> bool:
    """For a listener."""
    return network != "http" and not is_loopback(host)


def exposes(url: str, network: str = "tls") -> bool:
    """For a client: whether others could read what is sent to `url`, without the owner having chosen so."""
    return network != "http" and not url.lower().startswith("https://") and not is_local(url)


def exposure(url: str, network: str, what: str, choice: str) -> str | None:
    """Why `what` may not be sent to `url`, if it may not. `choice` says how to allow it."""
    if not exposes(url, network):
        return None
    return (
        f"{url} is not encrypted, so nothing is sent to it: anyone on the network could copy {what}. "
        f"Use https://, or accept that with {choice}."
    )


def url_of(host: str, port: int, tls: bool) -> str:
    """Where others find a listener. One that listens everywhere is named as mDNS announces it."""
    if host in ("0.0.0.0", "::"):
        host = f"{socket.gethostname().partition('.')[0]}.local"
    return f"http{'s' * tls}://{f'[{host}]' if ':' in host else host}:{port}"


def made_pair(folder: Path, name: str) -> tuple[Path, Path]:
    """Where a listener that was given no certificate keeps the one made for it, and its key."""
    return folder / f"{name}-tls.crt", folder / f"{name}-tls.key"


def plain_fingerprint(text: str) -> str:
    """As 64 lower-case hex digits. Raises ValueError."""
    digits = text.replace(":", "").strip().lower()
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("A fingerprint is 64 hex digits. `robotd tls fingerprint` prints the robot's.")
    return digits


def trusting(ca_file: str | None, fingerprint: str | None) -> "ssl.SSLContext":
    """For a driver with these two keys. With neither, the system's authorities judge. Raises ValueError."""
    import ssl

    if ca_file and fingerprint:
        raise ValueError("Both `ca_file` and `fingerprint` are set. Keep one.")
    try:
        return pinned([fingerprint]) if fingerprint else ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise ValueError("`ca_file` holds no certificate that can be read. Give a PEM file.") from None
    except ValueError:
        raise ValueError("`fingerprint` is not 64 hex digits. Give the certificate's SHA-256.") from None


def pinned(fingerprints: Iterable[str]) -> "ssl.SSLContext":
    """Accepts these certificates alone, whoever signed them and whatever they name. Raises ValueError.

    Any other fails the handshake, so no library that is given this context can send a byte to it.
    """
    import ssl  # Late: `robotd stop` seldom needs it.

    pins = {plain_fingerprint(text) for text in fingerprints}

    def check(certificate: bytes | None) -> None:
        if (shown := hashlib.sha256(certificate or b"").hexdigest()) not in pins:
            why = f"it is {shown}, not the pinned one"
            error = ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, f"certificate verify failed: {why}")
            error.verify_message = why
            raise error

    class Socket(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            check(self.getpeercert(binary_form=True))

    class Stream(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            check(self.getpeercert(binary_form=True))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.sslsocket_class, context.sslobject_class = Socket, Stream
    return context
