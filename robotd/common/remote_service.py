"""Where another computer's service is, and how it is trusted: vision, a speech server or the arbiter."""

import re
import ssl
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import replace

from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.network import CHOICE, Network, exposure, pinned, plain_fingerprint
from robotd.common.schema import printable


class RemoteService(Struct, frozen=True):
    """`urls` are in order of preference. `timeout_s` covers a whole call, whichever of them it tries."""

    urls: Annotated[tuple[str, ...], Meta(min_length=1, max_length=8)]
    token_file: str | None = None
    ca_file: str | None = None
    timeout_s: Annotated[float, Meta(ge=0.1, le=300)] = 15.0
    fingerprint: str | Annotated[tuple[str, ...], Meta(min_length=1, max_length=8)] | None = None
    network: Network = "tls"

    @property
    def pins(self) -> tuple[str, ...]:
        return (self.fingerprint,) if isinstance(self.fingerprint, str) else self.fingerprint or ()

    def exposure(self, url: str, what: str, table: str) -> str | None:
        """Why `what` may not be sent to `url`. The robot starts all the same, and each call is refused."""
        return exposure(url, self.network, what, f"{CHOICE} under [{table}]")


def checked(
    settings: RemoteService, folder: Path, label: str, table: str = "vision", urls: str = "urls"
) -> RemoteService:
    """With plain URLs and absolute paths to files that can be used. Raises SetupError."""
    plain = (_url(url, f"{label}: `{table}.{urls}`") for url in settings.urls)
    settings = replace(settings, urls=tuple(dict.fromkeys(plain)))
    for key in ("token_file", "ca_file"):
        if (text := getattr(settings, key)) is not None:
            path = files.resolve(text, folder, f"{label}: `{table}.{key}`")
            settings = replace(settings, **{key: str(path)})
    read_token(settings, table)
    if settings.fingerprint is not None:
        key = f"{label}: `{table}.fingerprint`"
        if settings.ca_file or not any(url.startswith("https:") for url in settings.urls):
            raise SetupError(f"{key} needs an https URL, and no `ca_file` beside it. Change one of them.")
        try:
            list(map(plain_fingerprint, settings.pins))
        except ValueError:
            raise SetupError(
                f"{key} is not 64 hex digits. Copy what the service prints as it starts."
            ) from None
    if settings.ca_file:
        tls_context(settings, table)
    return settings


def read_token(settings: RemoteService, table: str = "vision") -> str | None:
    """The file's first token, so that a copy of the service's own file will do. Raises SetupError."""
    if settings.token_file is None:
        return None
    key = f"`{table}.token_file`"
    lines = (line.strip() for line in files.read_text(settings.token_file, key).split("\n"))
    token = next((line for line in lines if line and not line.startswith("#")), "")
    if not re.fullmatch(r"[!-~]{1,4096}", token):
        raise SetupError(
            f"{files.describe(key, settings.token_file)} holds no token. Copy one line of "
            "the service's token file into it."
        )
    return token


def tls_context(settings: RemoteService, table: str = "vision") -> ssl.SSLContext:
    """Trusts `fingerprint` or `ca_file` alone, or else the system's authorities. Raises SetupError."""
    if settings.pins:
        return pinned(settings.pins)
    if settings.ca_file is None:
        return ssl.create_default_context()
    key = f"`{table}.ca_file`"
    try:
        return ssl.create_default_context(cadata=files.read_text(settings.ca_file, key) or "-")
    except (ssl.SSLError, TypeError, ValueError):
        raise SetupError(
            f"{files.describe(key, settings.ca_file)} holds no PEM certificate. Copy the "
            "service's certificate into it."
        ) from None


def _url(text: str, what: str) -> str:
    try:
        url = urlsplit(text.strip())
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        (url.hostname or "").encode("idna")
    except ValueError:
        usable = False
    if "@" in text:
        raise SetupError(f"{what} has a user name in it. Put the token in `token_file`.")
    if not usable or not re.fullmatch(r"[!-~]+", text.strip()) or re.search(r"[?#\\]", text):
        raise SetupError(f'{what} has "{printable(text)}". Give a URL such as "https://gpu-box.local:8901".')
    return url.geturl().rstrip("/")
