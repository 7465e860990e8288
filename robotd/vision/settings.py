"""The config's `[vision]` table: where the vision service is."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import replace

from robotd import files
from robotd.errors import SetupError
from robotd.schema import printable

if TYPE_CHECKING:
    import ssl


class VisionSettings(Struct, frozen=True):
    """`urls` are in order of preference. `timeout_s` covers a whole call, whichever of them it tries."""

    urls: Annotated[tuple[str, ...], Meta(min_length=1, max_length=8)]
    token_file: str | None = None
    ca_file: str | None = None
    timeout_s: Annotated[float, Meta(ge=0.1, le=300)] = 15.0


def checked(
    settings: VisionSettings, folder: Path, label: str, table: str = "vision", urls: str = "urls"
) -> VisionSettings:
    """With plain URLs and absolute paths to files that can be used. Raises SetupError."""
    plain = (_url(url, f"{label}: `{table}.{urls}`") for url in settings.urls)
    settings = replace(settings, urls=tuple(dict.fromkeys(plain)))
    for key in ("token_file", "ca_file"):
        if (text := getattr(settings, key)) is not None:
            path = files.resolve(text, folder, f"{label}: `{table}.{key}`")
            settings = replace(settings, **{key: str(path)})
    read_token(settings, table)
    if settings.ca_file:
        tls_context(settings, table)
    return settings


def read_token(settings: VisionSettings, table: str = "vision") -> str | None:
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


def tls_context(settings: VisionSettings, table: str = "vision") -> "ssl.SSLContext":
    """Trusts `ca_file` alone where there is one, and else the system's authorities. Raises SetupError."""
    import ssl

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
        raise SetupError(f'{what} has "{printable(text)}". Give a URL such as "http://gpu-box.local:8901".')
    return url.geturl().rstrip("/")
