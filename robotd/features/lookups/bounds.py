"""Where a lookup may go, and where a secret may. Nothing here sends anything."""

import errno
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from robotd.common.network import CHOICE, exposure
from robotd.common.schema import printable
from robotd.features.lookups.format import Lookup
from robotd.features.lookups.settings import LookupSettings, Origin, origin, split

Address = IPv4Address | IPv6Address

_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some Pythons call these global: protocol assignments, Teredo among them; 6to4; documentation; and the
# address at which one cloud serves each machine its own configuration.
_SPECIAL = (*map(ip_network, ("192.0.0.0/24", "2001::/23", "2002::/16", "3fff::/20", "168.63.129.16/32")),)


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in it for it in _SPECIAL)


def is_own(address: Address) -> bool:
    """Only this computer's addresses can be bound. One of them may well be public."""
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        return error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
    return True


@dataclass(frozen=True)
class Bounds:
    """`port` is robotd's own."""

    settings: LookupSettings
    port: int
    own: Callable[[Address], bool] = is_own

    def fault(self, where: Origin, found: str) -> str | None:
        """Why `where` may not be reached at the address that was `found` for it."""
        address = _plain(found)
        own = address.is_loopback or address.is_unspecified or self.own(address)
        if own and where.port == self.port:
            return f"{where.authority} is robotd itself, which no lookup may reach."
        endpoint = Origin("", str(address), where.port)
        if endpoint[1:] in self._allowed():
            return None
        remedy = f'The owner can add "{endpoint.authority}" to `lookups.allow` in the config, and restart.'
        if own or not is_public(address):
            return f"{where.authority} is at {address}, on this computer or a private network. {remedy}"
        return None if where.scheme == "https" else f"{where} is not encrypted. Use https. {remedy}"

    def overstep(self, lookup: Lookup) -> str | None:
        """What can be told before any name is resolved. Each address is judged again when it is used."""
        for where in lookup.origins():
            if why := self._host_fault(where):
                return why
        request = lookup.request
        if request is None or request.secret is None:
            return None
        name, (home, path) = printable(request.secret), split(request.url)
        secret = self.settings.secrets.get(request.secret)
        if secret is None:
            remedy = f"The owner can add [lookups.secrets.{name}] to the config, and restart."
            return f"There is no secret `{name}`. {remedy}"
        starts = [start.rstrip("/") for where, start in map(split, secret.send_to) if where == home]
        if not any(f"{path}/".startswith(f"{start}/") for start in starts):
            return f"The secret `{name}` may not be sent to {printable(request.url, 200)}: see its `send_to`."
        if secret.body and request.body is None:
            return f"The secret `{name}` goes in a body, and this request has none."
        return exposure(
            str(home), secret.network, f"the secret `{name}`", f"{CHOICE} under [lookups.secrets.{name}]"
        )

    def _host_fault(self, where: Origin) -> str | None:
        if f".{where.host}".endswith(".localhost"):
            return self.fault(where, "::1") and self.fault(where, "127.0.0.1")
        with suppress(ValueError):
            return self.fault(where, where.host)
        if where.scheme == "http" and all(port != where.port for _, port in self._allowed()):
            return (
                f"{where} is not encrypted. Use https. For a server at home, the owner can add its address "
                "and port to `lookups.allow` in the config, and restart."
            )
        return None

    def _allowed(self) -> set[tuple[str, int]]:
        return {
            (str(_plain(it.host)), it.port) for text in self.settings.allow if (it := origin("http", text))
        }


def _plain(text: str) -> Address:
    address = ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address
