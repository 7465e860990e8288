"""The config's `[lookups]` table: what only the owner can say about where a lookup may go."""

import ipaddress
import re
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from robotd.common.errors import SetupError
from robotd.common.network import Network
from robotd.common.schema import child, printable
from robotd.config.tables import Source

_PORTS = {"http": 80, "https": 443}
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_Key = Annotated[str, Meta(pattern=r"^[\w-]{1,64}$(?!\n)")]


class Origin(NamedTuple):
    """An IPv6 `host` has no brackets."""

    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS.get(self.scheme) else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


class Secret(Struct, frozen=True):
    """The owner says where in a request it goes, too: a lookup could otherwise have it echoed back."""

    file: str
    send_to: Annotated[tuple[str, ...], Meta(min_length=1, max_length=16)]
    header: _Key | None = None
    query: _Key | None = None
    body: _Key | None = None
    prefix: Annotated[str, Meta(pattern=r"^[ -~]{0,32}$(?!\n)")] = ""
    network: Network = "tls"


class LookupSettings(Struct, frozen=True):
    """`allow` has each address that is not public and may be reached all the same, with its port."""

    folder: str | None = None
    contact: Annotated[str, Meta(pattern=r"^[!-'*-~]{0,100}$(?!\n)")] = ""
    allow: Annotated[tuple[str, ...], Meta(max_length=64)] = ()
    secrets: Annotated[dict[str, Secret], Meta(max_length=64)] = {}


def origin(scheme: str, authority: str) -> Origin | None:
    """Only the plain forms. Resolvers also read 0x7f.1 and 2130706433 as addresses, and people do not."""
    parts = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]{1,253}))(?::([0-9]{1,5}))?", authority.lower())
    if parts is None or scheme not in _PORTS or not authority.isascii():
        return None
    host, port = parts[2], int(parts[3] or _PORTS[scheme])
    try:
        if parts[1]:
            host = str(ipaddress.IPv6Address(parts[1]))
        elif not re.fullmatch(rf"(?:{_LABEL}\.)*(?=[a-z]){_LABEL}", host):
            host = str(ipaddress.IPv4Address(host))
    except ValueError:
        return None
    return Origin(scheme, host, port) if 0 < port < 65536 else None


def split(url: str) -> tuple[Origin | None, str]:
    """A URL's origin, and all that follows it."""
    scheme, _, rest = url.partition("://")
    authority, _, path = rest.partition("/")
    return origin(scheme, authority), f"/{path}"


class Keys(Struct):
    lookups: LookupSettings = LookupSettings()


def read(keys: Keys, source: Source) -> dict[str, object]:
    """With absolute paths. A secret is read only when it is sent."""
    settings, label = keys.lookups, source.label
    for text in settings.allow:
        where = origin("http", text)
        if not (where and re.fullmatch(r"(\[.*\]|[\d.]+):\d+", text)):
            raise SetupError(
                f'{label}: `lookups.allow` has "{printable(text)}". Give an address and a port, such as '
                '"192.168.1.20:5000" or "[::1]:5000". A name will not do, since its address can change.'
            )
    secrets = {}
    for name, secret in settings.secrets.items():
        key = child("lookups.secrets", name)
        if [secret.header, secret.query, secret.body].count(None) != 2:
            raise SetupError(
                f"{label}: `{key}` needs one of `header`, `query` and `body`, to say where it goes."
            )
        if not (secret.header or "").isascii():
            raise SetupError(f"{label}: `{key}.header` is no header's name. Use plain letters and hyphens.")
        for url in secret.send_to:
            where, path = split(url)
            if where is None or not re.fullmatch(r"[\w./~-]*", path, re.ASCII):
                raise SetupError(
                    f'{label}: `{key}.send_to` has "{printable(url)}". Give the start of a URL, such as '
                    '"https://example.org" or "https://example.org/api/", with no wildcard.'
                )
        secrets[name] = replace(secret, file=str(source.locate(f"{key}.file", secret.file)))
    folder = None if settings.folder is None else str(source.locate("lookups.folder", settings.folder))
    source.secrets += [secret.file for secret in secrets.values()]
    return {"lookups": replace(settings, folder=folder, secrets=secrets)}
