"""The routes for tokens, leases and approvals."""

from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import asdict

from robotd.authority import leases, tokens
from robotd.authority.approvals import Question
from robotd.authority.budgets import MOTION, Spent
from robotd.authority.identity import OPERATOR
from robotd.authority.leases import LeaseInfo
from robotd.authority.records import Issued, TokenInfo
from robotd.common.errors import Refusal, SetupError
from robotd.dispatch.registry import Arguments
from robotd.dispatch.validation import validate
from robotd.envelope.capsule import grant_from_capsule
from robotd.envelope.explain import explain
from robotd.envelope.grant import Grant
from robotd.envelope.ready import ready_grant
from robotd.gateway.http.exchange import Exchange, Route, Services, json_response

_MAX_LIMBS = 32


class Issuing(Arguments, frozen=True, kw_only=True):
    subject: Annotated[
        str, Meta(min_length=1, max_length=tokens.MAX_SUBJECT_CHARS, description="Who will hold it.")
    ]
    grant: Annotated[
        str | dict[str, Any], Meta(description="A capsule, or a ready grant's name.", examples=["observer"])
    ]
    ttl_s: Annotated[float, Meta(gt=0, le=tokens.MAX_TTL_S, description="How long it lasts.")]
    rank: Literal["agent", "teleoperator"] = "agent"
    holder: Annotated[str, Meta(description="The thumbprint of a key to bind it to.")] | None = None


class TokenList(Struct, frozen=True):
    tokens: list[TokenInfo]


class TokenShown(TokenInfo, frozen=True):
    """`allows` says in words what it gets under today's ceiling, while it is in force."""

    spent: Spent
    allows: list[str]


class Revoked(Struct, frozen=True):
    revoked: list[str]


class Rotated(Struct, frozen=True):
    token: str


class Leasing(Arguments, frozen=True, kw_only=True):
    limbs: Annotated[list[str], Meta(min_length=1, max_length=_MAX_LIMBS, examples=[["left_arm"]])]
    ttl_s: Annotated[float, Meta(gt=0, le=leases.MAX_TTL_S)] = leases.DEFAULT_TTL_S


class LeaseList(Struct, frozen=True):
    leases: list[LeaseInfo]


class Deciding(Arguments, frozen=True, kw_only=True):
    approve: bool


class ApprovalList(Struct, frozen=True):
    approvals: list[Question]


async def _issue(exchange: Exchange) -> web.Response:
    asked, services, by = validate(exchange.body, Issuing, "/tokens"), exchange.services, exchange.caller
    grant = _grant(asked)
    try:
        services.check_grant(grant)
    except SetupError as error:
        raise Refusal("request.argument", f"No token was issued: {error}") from None
    services.trail.require()
    if not by.operator:
        services.delegations.spend(services.authority.tokens.family(by))
    issued = await services.authority.tokens.issue(
        by, asked.subject, grant, asked.ttl_s, asked.rank, asked.holder
    )
    return await handed_over(services, issued)


async def handed_over(services: Services, issued: Issued) -> web.Response:
    """A token that is not in the trail is never given out."""
    try:
        await services.trail.durable()
    except BaseException:
        services.authority.tokens.take_back(issued.id)
        raise
    return json_response(issued)


def require_own_token(exchange: Exchange) -> None:
    """Or a console that was revoked could have left itself a way back in. Raises Refusal."""
    if exchange.caller.id != OPERATOR:
        detail = f"A console may not use {exchange.request.path}. Send the token in operator.token."
        raise Refusal("operator.required", detail)


def _grant(asked: Issuing) -> Grant:
    if not (asked.subject.strip() and asked.subject.isprintable()):
        raise Refusal("request.argument", "`subject` must be printable and not blank. No token was issued.")
    try:
        if isinstance(asked.grant, str):
            return ready_grant(asked.grant)
        return grant_from_capsule(asked.grant, asked.subject)
    except SetupError as error:
        raise Refusal("request.argument", f"`grant`: {error} No token was issued.") from None


async def _tokens(exchange: Exchange) -> web.Response:
    return json_response(TokenList(exchange.services.authority.tokens.listing(exchange.caller)))


async def _token(exchange: Exchange) -> web.Response:
    authority = exchange.services.authority
    info = authority.tokens.show(exchange.caller, exchange.parameter)
    grant = authority.tokens.effective(info.id)
    allows = explain(grant) if grant else []
    return json_response(TokenShown(**asdict(info), spent=authority.budgets.spent(info.id), allows=allows))


async def _revoke(exchange: Exchange) -> web.Response:
    ids = await exchange.services.authority.tokens.revoke(exchange.caller, exchange.parameter)
    return await _revoked(exchange, ids)


async def _revoke_all(exchange: Exchange) -> web.Response:
    return await _revoked(exchange, await exchange.services.authority.tokens.revoke_all(exchange.caller))


async def _revoked(exchange: Exchange, ids: list[str]) -> web.Response:
    try:
        await exchange.services.trail.durable()
    except Refusal as refusal:
        raise Refusal(refusal.code, f"The revocation is in force and saved. {refusal.detail}") from None
    return json_response(Revoked(ids))


async def _rotate(exchange: Exchange) -> web.Response:
    validate(exchange.body, Arguments, "/operator/rotate")
    require_own_token(exchange)
    token = await exchange.services.authority.rotate_operator()
    await exchange.services.dispatch.written()
    return json_response(Rotated(token))


async def _leases(exchange: Exchange) -> web.Response:
    return json_response(LeaseList(exchange.services.authority.leases.listing()))


async def _lease(exchange: Exchange) -> web.Response:
    asked, authority = _leasing(exchange), exchange.services.authority
    exchange.services.trail.require()
    if not exchange.caller.operator:
        exchange.services.leasings.spend(authority.tokens.family(exchange.caller), len(asked.limbs))
    authority.leases.acquire(exchange.caller, asked.limbs, asked.ttl_s)
    held = _own(exchange)
    await exchange.services.dispatch.written()
    return held


async def _renew(exchange: Exchange) -> web.Response:
    asked = _leasing(exchange)
    exchange.services.authority.leases.renew(exchange.caller, asked.limbs, asked.ttl_s)
    return _own(exchange)


async def _release(exchange: Exchange) -> web.Response:
    exchange.services.authority.leases.release(exchange.caller.id, [exchange.parameter])
    return _own(exchange)


def _leasing(exchange: Exchange) -> Leasing:
    """One who can no longer pay for a motion may not keep others from the limb."""
    asked = validate(exchange.body, Leasing, "/leases")
    exchange.services.authority.budgets.check(exchange.caller, MOTION)
    return asked


def _own(exchange: Exchange) -> web.Response:
    held = exchange.services.authority.leases.listing()
    return json_response(LeaseList([lease for lease in held if lease.holder == exchange.caller.id]))


async def _approvals(exchange: Exchange) -> web.Response:
    return json_response(ApprovalList(exchange.services.authority.approvals.listing()))


async def _decide(exchange: Exchange) -> web.Response:
    approve = validate(exchange.body, Deciding, "/approvals").approve
    question = exchange.services.authority.approvals.decide(exchange.caller, exchange.parameter, approve)
    await exchange.services.dispatch.written()
    return json_response(question)


ROUTES = (
    Route("POST", "/tokens", "holder", _issue, "Issue a token, no wider than your own.", Issued, Issuing),
    Route("GET", "/tokens", "holder", _tokens, "Your token, and those below it.", TokenList),
    Route(
        "DELETE", "/tokens", "holder", _revoke_all, "Revoke all that you can list.", Revoked, limited=False
    ),
    Route("GET", "/tokens/{id}", "holder", _token, "What a token allows and has spent.", TokenShown),
    Route("DELETE", "/tokens/{id}", "holder", _revoke, "Revoke it, and those below.", Revoked, limited=False),
    Route("POST", "/operator/rotate", "operator", _rotate, "Replace the operator's token.", Rotated),
    Route("GET", "/approvals", "operator", _approvals, "The calls that wait for a yes.", ApprovalList),
    Route("POST", "/approvals/{id}", "operator", _decide, "Approve or refuse one.", Question, Deciding),
)


def lease_routes(moving: tuple[str, ...]) -> tuple[Route, ...]:
    """For a caller who may use one of the `moving` skills."""
    return (
        Route(
            "GET", "/leases", "caller", _leases, "Who holds each limb.", LeaseList, needs=(*moving, "observe")
        ),
        Route("POST", "/leases", "caller", _lease, "Keep limbs between motions.", LeaseList, Leasing, moving),
        Route("POST", "/leases/renew", "caller", _renew, "Keep them for longer.", LeaseList, Leasing, moving),
        Route("DELETE", "/leases/{limb}", "caller", _release, "Give up your lease on a limb.", LeaseList),
    )
