"""The skills of a robot that has an arbiter."""

from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from robotd.common.errors import Refusal
from robotd.dispatch.clearance import no_arbiter
from robotd.dispatch.handles import Hands, Senses, Signs
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import Arguments, actuate, inform, sense
from robotd.dispatch.replies import Report
from robotd.envelope.refusals import unknown_pose
from robotd.features.fleet import protocol as p
from robotd.features.fleet.claims import LONGEST_S, Claims, Held
from robotd.features.fleet.footprint import Cells, Point, bounds, bounds_in_words
from robotd.features.navigation.layout import named
from robotd.features.navigation.room import Room
from robotd.motion.plan import by_grant
from robotd.skills.driving import MoveBase, move_base

_Pair = Annotated[list[float], Meta(min_length=2, max_length=2)]
_Path = Annotated[list[_Pair], Meta(min_length=1, max_length=32, description="[x, y] for each move_base.")]
_Goal = Annotated[list[float], Meta(min_length=2, max_length=3, description="[x, y] or [x, y, heading].")]
_Area = Annotated[
    list[_Pair], Meta(min_length=2, max_length=2, description="Ranges of x and y for the robot's centre.")
]


class Where(Arguments, frozen=True, kw_only=True):
    path: _Path | None = None
    route_to: Annotated[str, Meta(max_length=128, description="A place, as for go_to.")] | _Goal | None = None
    area_m: _Area | None = None
    duration_s: Annotated[float, Meta(ge=2, le=LONGEST_S, description="How long the claim lasts.")] = 120.0


class Which(Arguments, frozen=True, kw_only=True):
    claim: Annotated[str, Meta(max_length=64, description="As claim_floor gave it.")]


class ClaimReport(Report, frozen=True, kw_only=True):
    claim: str | None = None
    ends_in_s: float | None = None
    conflicts: tuple[p.Conflict, ...] = ()


class LiveClaim(Struct, frozen=True):
    """`claim` is null for another caller's."""

    claim: str | None
    bounds_m: tuple[Point, Point]
    ends_in_s: float


class FloorReading(Struct, frozen=True, omit_defaults=True):
    """`standing` is whether the floor under the robot is claimed. `free` answers a path, route or area."""

    ok: bool
    name: str
    standing: bool
    claims: list[LiveClaim]
    detail: str | None = None
    free: bool | None = None
    conflicts: tuple[p.Conflict, ...] = ()


@inform
async def claim_floor(signs: Signs, args: Where, claims: Claims | None, room: Room) -> ClaimReport:
    """Reserve floor from now, so that no other robot enters it. Give one of `path`, `route_to` and
    `area_m`. It is all or nothing, and never waits. Release it when you have driven."""
    claims = _required(claims)
    cells = await _cells(signs, args, claims, room)
    if cells is None:
        raise _one_of()
    answer = await claims.claim(signs.caller, cells, args.duration_s)
    if isinstance(answer, Held):
        detail = f"Claimed {len(cells)} cells, within {bounds_in_words(cells)}."
        report = ClaimReport("reached", detail, claim=answer.id, ends_in_s=_left_s(claims, answer))
        return await _recorded(signs, report)
    if not (answer.conflicts and answer.taken):
        raise Refusal("claim.too_many", "The arbiter holds as many claims as it allows. Try again later.")
    other, where = answer.conflicts[0], bounds_in_words(answer.taken)
    code, advice = "claim.taken", "Ask again in a moment, or take another way."
    if other.parked:
        code = "claim.parked"
        advice = (
            "It stands there. Take another way; or, if it waits for you too, the one with the later name "
            f'steps aside: "{max(other.name, claims.name)}".'
        )
    detail = f'"{other.name}" holds floor within {where}. Nothing was claimed. {advice}'
    return await _recorded(signs, ClaimReport("denied", detail, code, conflicts=answer.conflicts))


@inform
async def release_floor(signs: Signs, args: Which, claims: Claims | None) -> Report:
    """Give a claim back. A drive that needs it is braked first, and the robot keeps where it stands."""
    if await _required(claims).release(signs.caller, args.claim):
        return Report("reached", "The claim is given back, but for the floor that the robot is on.")
    return Report("accepted", "The claim has ended. Its cells are freed as soon as that can be done safely.")


@sense
async def check_floor(senses: Senses, args: Where, claims: Claims | None, room: Room) -> FloorReading:
    """This robot's claims and, given what claim_floor takes, whether that is free. It reserves nothing."""
    claims, caller = _required(claims), senses.caller
    cells = await _cells(senses, args, claims, room)
    found = None if cells is None else await claims.check(cells, args.duration_s)
    live = [
        LiveClaim(it.id if caller.operator or it.owner == caller.id else None, bounds(it.cells), left_s)
        for it in claims.live.values()
        if (left_s := _left_s(claims, it)) > 0
    ]
    problem = claims.problem and f"The floor under the robot may not be claimed. {claims.problem}"
    free, conflicts = (found.free, found.conflicts) if found else (None, ())
    return FloorReading(True, claims.name, not problem, live, problem, free, conflicts)


@actuate(moves="base")
async def move_base_claimed(hands: Hands, args: MoveBase) -> Report:
    """As move_base, but only over floor that claim_floor has reserved. It halts before the claim ends."""
    hands.require_claim()
    return await move_base.handler(hands, args)


async def _recorded(signs: Signs, report: ClaimReport) -> ClaimReport:
    async def concluded() -> Report:
        return report

    await signs.attend(concluded(), lambda _: None, True)
    return report


async def _cells(senses: Senses, args: Where, claims: Claims, room: Room) -> Cells | None:
    given = sum(it is not None for it in (args.path, args.route_to, args.area_m))
    if not given:
        return None
    if given > 1:
        raise _one_of()
    grant, now = senses.caller.grant, senses.snapshot()
    if grant.base is None:
        raise Refusal("grant.limb", f"The base is not in {by_grant(grant)}. Ask the operator for it.")
    if not now.pose.known:
        raise unknown_pose()
    if args.area_m:
        (x0, x1), (y0, y1) = args.area_m
        if x0 > x1 or y0 > y1:
            raise Rejected(400, "request.argument", "`area_m` is [[least x, most x], [least y, most y]].")
        points = [(x0, y0), (x1, y1)]
    elif args.path:
        points = [(x, y) for x, y in args.path]
    else:
        goal = named("place", args.route_to, room.places) if isinstance(args.route_to, str) else args.route_to
        assert goal
        route = partial(room.floor(grant, now).route, goal[0], goal[1], goal[2] if goal[2:] else None)
        points = [(leg.x, leg.y) for leg in await room.think(route)]
    left, bottom, right, top = grant.base.floor_area_m
    for x, y in points:
        if not (left <= x <= right and bottom <= y <= top):
            detail = (
                f"({x:g}, {y:g}) is outside the floor area of {by_grant(grant)}. Choose a point inside it."
            )
            raise Refusal("grant.floor_area", detail)
    if args.area_m:
        return claims.footprint.area(now.pose, (*points[0], *points[1]))
    return claims.footprint.path(now.pose, points)


def _required(claims: Claims | None) -> Claims:
    """None is for an arbiter that could not be set up."""
    if claims is None:
        raise no_arbiter()
    return claims


def _one_of() -> Rejected:
    return Rejected(400, "request.argument", "Give exactly one of `path`, `route_to` and `area_m`.")


def _left_s(claims: Claims, held: Held) -> float:
    return max(0.0, int(10 * (held.ends_s - claims.clock())) / 10)


SKILLS = (claim_floor, release_floor, check_floor, move_base_claimed)
