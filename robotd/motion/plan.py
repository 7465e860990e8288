"""A checked motion, ready to hand to control, and the pieces that every kind of plan shares."""

from msgspec import Struct

from robotd.common.errors import Refusal
from robotd.envelope.bounds import Envelope, World
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Motion, Snapshot


class Clamp(Struct, frozen=True):
    requested: float
    applied: float
    limit: str  # who set it


class Plan(Struct, frozen=True):
    motion: Motion
    clamped: dict[str, Clamp]
    expected_s: float
    timeout_s: float
    force_n: float | None = None  # an arm's, where the caller asks for less than its grant
    doubt_m: float | None = None  # how far from its target the doubt in an arm's zeros may leave the gripper


def by_grant(grant: Grant) -> str:
    return f'grant "{grant.name}"'


def ungranted(limb: str, grant: Grant) -> Refusal:
    return Refusal("grant.limb", f"The {limb} is not in {by_grant(grant)}. Ask the operator for it.")


def clamp(clamped: dict[str, Clamp], name: str, requested: float | None, limits: dict[str, float]) -> float:
    """The least of a request and its limits, noted in `clamped` if it was cut. None asks for the most."""
    who = min(limits, key=limits.__getitem__)
    if limits[who] < 1e-6 and requested != 0:
        raise Refusal(
            "grant.amount", f"The {name} allowed by {who} is 0. Ask the operator for a wider grant."
        )
    if requested is None:
        return limits[who]
    if requested > limits[who]:
        clamped[name] = Clamp(requested, round(limits[who], 4), who)
    return min(requested, limits[who])


def positive(name: str, value: float | None) -> None:
    if value is not None and value <= 0:
        raise Refusal("motion.no_speed", f"A {name} of {value:g} would never arrive. Send one above 0.")


def world_of(snapshot: Snapshot) -> World:
    arms = {name: arm.reference_rad for name, arm in snapshot.arms.items()}
    return World(arms, snapshot.pose, loads={name: it.load for name, it in snapshot.arms.items() if it.load})


def refused(envelope: Envelope, key: str, subject: str, advice: str) -> Refusal:
    refusal = envelope.refusal(key, subject)
    return Refusal(refusal.code, f"{refusal.detail} Nothing moved. {advice}")
