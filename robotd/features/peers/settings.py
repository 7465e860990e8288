"""The config's `[peers]` table."""

import ipaddress
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from robotd.common.errors import SetupError
from robotd.common.schema import printable
from robotd.config.tables import Source
from robotd.envelope.capsule import load_grant
from robotd.envelope.grant import Grant

MAX_OFFERS = 16  # with the sizes below, a card fits in one message
ITEM = r"^[a-z][a-z0-9_]{0,39}$(?!\n)"
_CONTROL = r"[\x00-\x1f\x7f-\x9f]"

Name = Annotated[str, Meta(min_length=1, max_length=48)]
Summary = Annotated[str, Meta(max_length=100)]
Cents = Annotated[int, Meta(ge=0, le=10**9)]
Host = ipaddress.IPv4Address | ipaddress.IPv6Address


class _OfferTable(Struct, frozen=True):
    summary: Summary
    price_cents: Cents
    skill: str
    grant: str
    args: dict[str, Any] = {}
    max_per_day: Annotated[int, Meta(ge=1, le=10_000)] = 24
    lasts_s: Annotated[float, Meta(ge=0, le=86_400)] = 0.0


class PeersTable(Struct, frozen=True):
    name: Name
    networks: Annotated[tuple[str, ...], Meta(max_length=64)] = ()
    ports: Annotated[tuple[Annotated[int, Meta(ge=1, le=65535)], ...], Meta(max_length=64)] = (8900,)
    address: str | None = None
    min_reputation: Annotated[int, Meta(ge=0)] = 0
    offers: Annotated[dict[str, _OfferTable], Meta(max_length=MAX_OFFERS)] = {}


class OfferSettings(Struct, frozen=True):
    """It is delivered by calling `skill` with `args`, under `grant`, and may go on for `lasts_s`."""

    summary: str
    price_cents: int
    skill: str
    args: dict[str, Any]
    grant: Grant
    max_per_day: int
    lasts_s: float


class PeerSettings(Struct, frozen=True):
    name: str
    networks: tuple[str, ...]
    ports: tuple[int, ...]
    address: str | None
    min_reputation: int
    offers: dict[str, OfferSettings]

    def may_contact(self, address: str) -> bool:
        place = place_of(address)
        if place is None or place[1] not in self.ports:
            return False
        return any(place[0] in ipaddress.ip_network(network) for network in self.networks)


def place_of(address: str) -> tuple[Host, int] | None:
    """The host and port of `http(s)://NUMBER:PORT`. A name will not do: it can be pointed anywhere later."""
    parts = re.fullmatch(r"https?://(?:([0-9.]{7,15})|\[([0-9a-f:]{2,39})\]):([1-9][0-9]{0,4})", address)
    if parts is None or int(parts[3]) > 65535:
        return None
    try:
        host = ipaddress.IPv4Address(parts[1]) if parts[1] else ipaddress.IPv6Address(parts[2])
    except ValueError:
        return None
    # Each of these leads somewhere other than the network that it seems to be in.
    if host.is_unspecified or host.is_multicast or getattr(host, "ipv4_mapped", None):
        return None
    return host, int(parts[3])


class Keys(Struct):
    peers: PeersTable | None = None


def read(keys: Keys, source: Source) -> dict[str, object]:
    peers = load_peers(keys.peers, source.locate, source.label) if keys.peers else None
    source.grants += [offer.grant for offer in peers.offers.values()] if peers else []
    return {"peers": peers}


def load_peers(table: PeersTable, locate: Callable[[str, str], Path], label: str) -> PeerSettings:
    """Raises SetupError."""
    if re.search(_CONTROL, table.name) or not table.name.strip():
        raise SetupError(f"{label}: `peers.name` is blank or has a control character. Retype it.")
    for network in table.networks:
        try:
            ipaddress.ip_network(network)
        except ValueError:
            raise SetupError(
                f'{label}: `peers.networks` has "{printable(network)}". Give an address, such as '
                '"192.168.1.20", or a network by its first address, such as "192.168.1.0/24".'
            ) from None
    address = table.address and table.address.lower().removesuffix("/")
    if address is not None and place_of(address) is None:
        raise SetupError(
            f'{label}: `peers.address` is "{printable(address)}". Give where other robots find this one, '
            'by number and with its port, such as "https://192.168.1.20:8900".'
        )
    offers = {}
    for item, it in table.offers.items():
        key = f"peers.offers.{printable(item)}"
        if not re.match(ITEM, item):
            raise SetupError(
                f"{label}: `{key}` is not a name. Use up to 40 of a-z, 0-9 and _, from a letter."
            )
        if re.search(_CONTROL, it.summary):
            raise SetupError(f"{label}: `{key}.summary` has a control character. Keep it to one line.")
        if it.args.keys() & {"wait", "dry_run"}:
            raise SetupError(f"{label}: `{key}.args` has `wait` or `dry_run`. A sale is seen out; remove it.")
        grant = load_grant(locate(f"{key}.grant", it.grant))
        offers[item] = OfferSettings(
            it.summary, it.price_cents, it.skill, it.args, grant, it.max_per_day, it.lasts_s
        )
    if offers and address is None:
        raise SetupError(f"{label}: [peers] has offers and no `address`, so nobody could buy them. Add it.")
    return PeerSettings(table.name, table.networks, table.ports, address, table.min_reputation, offers)
