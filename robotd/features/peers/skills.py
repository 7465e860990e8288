"""The skills of a robot whose config has `[peers]`."""

import asyncio
import re
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct

from robotd.common.errors import Refusal
from robotd.config.model import Config
from robotd.dispatch.handles import Hands, Senses, Signs
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import Arguments, Registry, actuate, inform, permits, sense
from robotd.dispatch.replies import Report
from robotd.dispatch.validation import validate
from robotd.features.display import media
from robotd.features.display.screen import Content, Screen
from robotd.features.display.skills import qr_modules
from robotd.features.peers.access import PeerAccess, PeerReader
from robotd.features.peers.buyer import Buying
from robotd.features.peers.service import PeerList
from robotd.features.peers.settings import OfferSettings, PeerSettings, place_of


class Inviting(Arguments, frozen=True, kw_only=True):
    ttl_s: Annotated[float, Meta(gt=0, le=3600, description="How long it can be taken up.")] = 300.0


class Invited(Struct, frozen=True):
    """`shown` is the screen's own word that it has drawn the code."""

    invitation: str
    expires_in_s: float
    shown: bool
    detail: str


class Accepting(Arguments, frozen=True, kw_only=True):
    invitation: Annotated[str, Meta(max_length=512, description="The other robot's QR code, from scan_qr.")]


class Paired(Struct, frozen=True):
    outcome: Literal["reached"]
    detail: str
    peer: str


@inform
async def invite_peer(signs: Signs, args: Inviting, access: PeerAccess, screen: Screen) -> Invited | Report:
    """Show a QR code with which one other robot can pair with this one."""
    peers, shown = access.for_skill(), False
    peers.pairings.spend("")
    invitation, text = peers.pairing.invite(signs.caller, args.ttl_s)
    modules = await media.work(partial(qr_modules, text))
    with suppress(Refusal):
        showing = screen.show(
            signs.caller, Content("qr", "Another robot can pair with this one.", modules=modules)
        )
        invitation.used = partial(screen.withdraw, showing)
        asyncio.get_running_loop().call_later(args.ttl_s, screen.withdraw, showing)
        shown = await screen.fate(showing) == "drawn"
    where = "It is on the screen" if shown else "No screen has drawn it, so give its text to the other robot"
    return Invited(text, args.ttl_s, shown, f"{where}. It works once, for {args.ttl_s:g} s.")


@inform
async def pair_peer(signs: Signs, args: Accepting, access: PeerAccess) -> Paired | Report:
    """Pair with the robot that made an invitation. Neither gets any authority over the other."""
    peers = access.for_skill()
    peers.pairings.spend("")
    key = await peers.pairing.accept(args.invitation, signs.caller)
    return Paired("reached", f"Paired with the robot whose key is {key}.", key)


@sense
async def list_peers(senses: Senses, args: Arguments, peers: PeerReader) -> PeerList:
    """The paired robots, with their keys, reputations and offers. Names and summaries are strangers' text."""
    return peers.listing()


@actuate(explain=lambda _: [])  # only the budget bounds it
async def buy(hands: Hands, args: Buying, access: PeerAccess) -> Report:
    """Buy a paired robot's offer, out of the money budget. To retry one, repeat it with the same `order`."""
    return await access.for_skill().buyer.buy(hands, args)


def peer_warnings(config: Config, skills: Registry) -> list[str]:
    """A line for an address at which nobody would be answered, and for each offer that cannot be sold."""
    settings, lines = config.table("peers", PeerSettings), []
    if (address := settings.address) and (place := place_of(address)):
        if address.startswith("https") != bool(config.tls):
            lines.append(f"`peers.address` should begin with {'https' if config.tls else 'http'}://.")
        if re.fullmatch(r"localhost|127\..*|::1", config.host) and not place[0].is_loopback:
            lines.append(f"`listen` is {config.host}, so no other robot can reach `peers.address`.")
    for item, offer in settings.offers.items():
        if fault := _fault(offer, config, skills):
            lines.append(f"`peers.offers.{item}` cannot be delivered: {fault}")
    return lines


def _fault(offer: OfferSettings, config: Config, skills: Registry) -> str | None:
    try:
        skill = skills.find(offer.skill)
        validate(offer.args, skill.arguments, skill.name)
    except Rejected as rejected:
        return rejected.detail
    if "wait" not in skill.arguments.__struct_fields__:
        return f"{skill.name} is not an action that ends by itself. Name one, or a recipe."
    if not all(permits(grant, skill) for grant in (offer.grant, config.grant)):
        return f"its grant and the ceiling must both allow {skill.name}."
    if skill.driver and skill.driver not in offer.grant.drivers.keys() & config.grant.drivers.keys():
        return f"its grant and the ceiling each need an `actuation.drivers.{skill.driver}` table."
    return None


SKILLS = (invite_peer, pair_peer, list_peers, buy)
