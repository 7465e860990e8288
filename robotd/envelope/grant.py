"""A grant: what a caller may do. Whatever it does not name is denied."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, cast

import msgspec

Box = tuple[float, float, float, float, float, float]  # x0, y0, z0, x1, y1, z1, ends included
Area = tuple[float, float, float, float]  # x0, y0, x1, y1
Range = tuple[float, float]

EVERY_SKILL = "*"
MAX_DRIVERS = 16  # a choice: each is two processes

_T = TypeVar("_T")
_Amount = TypeVar("_Amount", int, float)
_Bounds = TypeVar("_Bounds", bound=tuple[float, ...])


class ArmGrant(msgspec.Struct, frozen=True):
    """`workspace_m` bounds the gripper frame, in the arm's own base frame."""

    workspace_m: Box
    max_velocity_mps: float
    max_force_n: float


class BaseGrant(msgspec.Struct, frozen=True, omit_defaults=True):
    floor_area_m: Area
    max_speed_mps: float
    require_claims: bool = False


class HeadGrant(msgspec.Struct, frozen=True):
    pan_deg: Range
    tilt_deg: Range
    max_speed_dps: float


class KeepOut(msgspec.Struct, frozen=True):
    name: str
    frame: Literal["robot", "floor"]
    box_m: Box


class DriverLimit(msgspec.Struct, frozen=True, omit_defaults=True):
    """A range has both ends, a maximum only `high`, and a list only `names`."""

    low: float | None = None
    high: float | None = None
    names: frozenset[str] | None = None

    @property
    def kind(self) -> Literal["range", "max", "names"]:
        return "names" if self.high is None else "max" if self.low is None else "range"


class Budget(msgspec.Struct, frozen=True, omit_defaults=True):
    """None is no limit; zero allows nothing."""

    wall_clock_secs: float | None = None
    max_commands: int | None = None
    max_money_cents: int | None = None
    max_api_calls: int | None = None


class Grant(msgspec.Struct, frozen=True):
    """`grippers` holds each one's greatest grip in newtons.

    `approval` names the skills that need a person's yes, and `not_enforced` the capsule's sandbox keys.
    """

    name: str
    skills: frozenset[str] = frozenset()
    arms: dict[str, ArmGrant] = {}
    grippers: dict[str, float] = {}
    base: BaseGrant | None = None
    head: HeadGrant | None = None
    keep_out: tuple[KeepOut, ...] = ()
    budget: Budget | None = None
    approval: frozenset[str] = frozenset()
    not_enforced: tuple[str, ...] = ()
    drivers: dict[str, dict[str, DriverLimit]] = {}  # a number that it leaves out is the manifest's

    def allows(self, skill: str) -> bool:
        return skill in self.skills or EVERY_SKILL in self.skills

    def needs_approval(self, skill: str) -> bool:
        return skill in self.approval or EVERY_SKILL in self.approval

    def to_capsule(self) -> dict[str, Any]:
        """Plain JSON that loads back as this grant, less its name and the keys that are not enforced."""
        from robotd.envelope.capsule import write_capsule

        return write_capsule(self)


def load_grant(path: str | os.PathLike[str]) -> Grant:
    """Read a capsule file, JSON or TOML. The grant takes the file's name. Raises SetupError."""
    # Late, so that the control process, which is handed its grants, never loads the file readers.
    from robotd.envelope.capsule import load_capsule

    return load_capsule(path)


def grant_from_capsule(obj: object, name: str) -> Grant:
    """Check decoded JSON by the same rules as a file. Raises SetupError."""
    from robotd.envelope.capsule import read_capsule

    return read_capsule(obj, name)


def intersect(a: Grant, b: Grant) -> Grant:
    """What both grants allow. A limb is dropped if either lacks it or their bounds do not meet."""
    return Grant(
        name=" & ".join(dict.fromkeys(f"{a.name} & {b.name}".split(" & "))) if a.name != b.name else a.name,
        skills=frozenset(skill for skill in a.skills | b.skills if a.allows(skill) and b.allows(skill)),
        arms=_shared(a.arms, b.arms, _arm),
        grippers=_shared(a.grippers, b.grippers, min),
        base=_base(a.base, b.base) if a.base and b.base else None,
        head=_head(a.head, b.head) if a.head and b.head else None,
        keep_out=tuple(dict.fromkeys(a.keep_out + b.keep_out)),
        budget=_budget(a.budget, b.budget) if a.budget and b.budget else a.budget or b.budget,
        approval=a.approval | b.approval,
        not_enforced=tuple(dict.fromkeys(a.not_enforced + b.not_enforced)),
        drivers=_shared(a.drivers, b.drivers, _driver),
    )


def _shared(a: Mapping[str, _T], b: Mapping[str, _T], both: Callable[[_T, _T], _T | None]) -> dict[str, _T]:
    limbs = {name: both(a[name], b[name]) for name in a if name in b}
    return {name: limb for name, limb in limbs.items() if limb is not None}


def _common(a: _Bounds, b: _Bounds) -> _Bounds | None:
    """The overlap of two sets of bounds, each given as its low ends and then its high ends."""
    axes = len(a) // 2
    lows = [max(a[i], b[i]) for i in range(axes)]
    highs = [min(a[axes + i], b[axes + i]) for i in range(axes)]
    if any(lows[i] > highs[i] for i in range(axes)):
        return None
    return cast(_Bounds, (*lows, *highs))


def _arm(a: ArmGrant, b: ArmGrant) -> ArmGrant | None:
    box = _common(a.workspace_m, b.workspace_m)
    if box is None:
        return None
    return ArmGrant(box, min(a.max_velocity_mps, b.max_velocity_mps), min(a.max_force_n, b.max_force_n))


def _base(a: BaseGrant, b: BaseGrant) -> BaseGrant | None:
    area = _common(a.floor_area_m, b.floor_area_m)
    if area is None:
        return None
    return BaseGrant(area, min(a.max_speed_mps, b.max_speed_mps), a.require_claims or b.require_claims)


def _head(a: HeadGrant, b: HeadGrant) -> HeadGrant | None:
    pan, tilt = _common(a.pan_deg, b.pan_deg), _common(a.tilt_deg, b.tilt_deg)
    if pan is None or tilt is None:
        return None
    return HeadGrant(pan, tilt, min(a.max_speed_dps, b.max_speed_dps))


def _driver(a: dict[str, DriverLimit], b: dict[str, DriverLimit]) -> dict[str, DriverLimit] | None:
    limits = {}
    for name, limit in (b | a).items():
        if name in a and name in b and limit.kind != b[name].kind:
            return None
        ours, theirs = a.get(name, DriverLimit()), b.get(name, DriverLimit())
        low = max((end for end in (ours.low, theirs.low) if end is not None), default=None)
        high = _least(ours.high, theirs.high)
        if high is None:
            limits[name] = DriverLimit(names=(ours.names or frozenset()) & (theirs.names or frozenset()))
        elif low is None or low <= high:
            limits[name] = DriverLimit(low, high)
        else:
            return None
    return limits


def _budget(a: Budget, b: Budget) -> Budget:
    return Budget(
        _least(a.wall_clock_secs, b.wall_clock_secs),
        _least(a.max_commands, b.max_commands),
        _least(a.max_money_cents, b.max_money_cents),
        _least(a.max_api_calls, b.max_api_calls),
    )


def _least(a: _Amount | None, b: _Amount | None) -> _Amount | None:
    return min((limit for limit in (a, b) if limit is not None), default=None)
