"""How a browser becomes the owner's console: the operator makes a code, and the browser trades it."""

from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from robotd.authority import pairing, tokens
from robotd.authority.records import Issued
from robotd.common.errors import Refusal
from robotd.dispatch.ports import Rejected
from robotd.dispatch.rates import Allowances
from robotd.dispatch.registry import Arguments
from robotd.dispatch.validation import validate
from robotd.gateway.http.exchange import Exchange, Route, json_response
from robotd.gateway.http.locality import is_foreign
from robotd.gateway.http.tokens import handed_over, require_own_token
from robotd.trail.events import Operated

# A choice: long enough to forget the pairing, short enough that a lost phone does not last for ever.
CONSOLE_TTL_S = 30 * 86400.0


class Pairing(Arguments, frozen=True, kw_only=True):
    ttl_s: Annotated[float, Meta(gt=0, le=pairing.MAX_TTL_S)] = pairing.DEFAULT_TTL_S
    screen: Annotated[bool, Meta(description="Also show it on the robot's screen.")] = False


class Offered(Struct, frozen=True):
    code: str
    link: str
    expires_in_s: float


class SigningIn(Arguments, frozen=True, kw_only=True):
    code: Annotated[str, Meta(max_length=64, description="From `POST /pair`.")]
    name: Annotated[str, Meta(min_length=1, max_length=tokens.MAX_SUBJECT_CHARS)] = "console"


class WrongCodes:
    """How many may be tried from one address, and from all. Both are choices."""

    def __init__(self) -> None:
        self._own = Allowances(0.1, 5.0, "wrong codes", "rate.pairing")
        self._all = Allowances(1.0, 30.0, "wrong codes", "rate.pairing")

    def count(self, address: str) -> None:
        """Raises Rejected."""
        self._own.spend(address)
        self._all.spend("")


async def _pair(exchange: Exchange) -> web.Response:
    asked, services = validate(exchange.body, Pairing, "/pair"), exchange.services
    require_own_token(exchange)
    offer = services.authority.pairing.offer(asked.ttl_s, asked.screen)
    services.trail.append(Operated("pair", {"ttl_s": asked.ttl_s, "screen": asked.screen}))
    return json_response(Offered(offer.code, offer.link(services.config.public_url), asked.ttl_s))


async def _sign_in(exchange: Exchange, wrong_codes: WrongCodes) -> web.Response:
    services, request = exchange.services, exchange.request
    if is_foreign(request.headers):
        raise Rejected(403, "pair.foreign", "Another site's page cannot sign in. Open the robot's own.")
    asked = validate(exchange.body, SigningIn, "/sessions")
    tokens.check_subject(asked.name, "name")
    services.trail.require()
    try:
        services.authority.pairing.redeem(asked.code)
    except Refusal:
        # Only wrong codes are limited, or whoever guessed could keep the owner out.
        wrong_codes.count(request.remote or "")
        raise
    return await handed_over(services, await services.authority.sign_in(asked.name, CONSOLE_TTL_S))


ROUTES = (
    Route("POST", "/pair", "operator", _pair, "Make a one-time code for the console.", Offered, Pairing),
    Route(
        "POST",
        "/sessions",
        "anyone",
        _sign_in,
        "Trade that code for a token.",
        Issued,
        SigningIn,
        limited=False,
    ),
)
