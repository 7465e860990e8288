"""What two grants both allow."""

from collections.abc import Callable, Mapping
from typing import TypeVar, cast

from robotd.envelope.grant import ArmGrant, BaseGrant, Budget, DriverLimit, Grant, HeadGrant

_T = TypeVar("_T")
_Amount = TypeVar("_Amount", int, float)
_Bounds = TypeVar("_Bounds", bound=tuple[float, ...])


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
    return ArmGrant(
        box,
        min(a.max_velocity_mps, b.max_velocity_mps),
        min(a.max_force_n, b.max_force_n),
        min(a.max_joint_speed_dps, b.max_joint_speed_dps),
    )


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
