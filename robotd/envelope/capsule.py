"""The grant file format (version 1): a lex-robot capsule, plus keep-outs, the head and approvals."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import Mismatch, child, printable
from robotd.envelope.grant import (
    GENTLE_DPS,
    MAX_DRIVERS,
    ArmGrant,
    BaseGrant,
    Box,
    Budget,
    DriverLimit,
    Grant,
    HeadGrant,
    KeepOut,
    Range,
)

# These sizes are choices. They bound what one grant can cost the control loop, a message or a log line.
MAX_KEEP_OUTS = 256
MAX_SKILLS = 256
MAX_LIMBS = 8
MAX_NAME_CHARS = 128
MAX_LIMITS = MAX_NAMES = 64  # of one driver, and in one of its lists
_HUGE = 1e9  # Endless for any robot, yet far from overflowing when squared.

Place = Annotated[float, Meta(ge=-_HUGE, le=_HUGE)]
Amount = Annotated[float, Meta(ge=0, le=_HUGE)]
Count = Annotated[int, Meta(ge=0)]
Skills = Annotated[tuple[str, ...], Meta(max_length=MAX_SKILLS)]

_LIMB = r"[a-z][a-z0-9_]{0,47}", "lower-case letters, digits and underscores, such as `left`"
_SKILL = r"\*|[A-Za-z][A-Za-z0-9_.-]{0,63}", 'a skill\'s name, such as `move_arm`, or "*" for all'


class _Ends(Struct):
    min: Place
    max: Place


_Range = _Ends | tuple[Place, Place]
_Limit = Place | _Ends | Annotated[tuple[Place | str, ...], Meta(max_length=MAX_NAMES)]
_Limits = Annotated[dict[str, _Limit], Meta(max_length=MAX_LIMITS)]


class _Arm(Struct):
    workspace_m: tuple[_Range, _Range, _Range]
    max_velocity_mps: Amount
    max_force_n: Amount
    max_joint_speed_dps: Annotated[float, Meta(ge=1, le=_HUGE)] = GENTLE_DPS


class _Gripper(Struct):
    max_grip_force_n: Amount


class _Base(Struct):
    floor_area_m: tuple[_Range, _Range]
    max_speed_mps: Amount
    require_claims: bool = False


class _Bases(Struct):
    base: _Base | None = None


class _Head(Struct):
    pan_deg: _Range
    tilt_deg: _Range
    max_speed_dps: Amount


class _KeepOut(Struct):
    name: str
    frame: Literal["robot", "floor"]
    box_m: tuple[_Range, _Range, _Range]


class _Actuation(Struct):
    skills: Skills = ()
    arms: Annotated[dict[str, _Arm], Meta(max_length=MAX_LIMBS)] = {}
    grippers: Annotated[dict[str, _Gripper], Meta(max_length=MAX_LIMBS)] = {}
    bases: _Bases = msgspec.field(default_factory=_Bases)
    head: _Head | None = None
    keep_out: Annotated[tuple[_KeepOut, ...], Meta(max_length=MAX_KEEP_OUTS)] = ()
    approval: Skills = ()
    drivers: Annotated[dict[str, _Limits], Meta(max_length=MAX_DRIVERS)] = {}


class _Budget(Struct):
    wall_clock_secs: Annotated[float, Meta(ge=0)] | None = None
    max_commands: Count | None = None
    max_money_cents: Count | None = None
    max_api_calls: Count | None = None


class _Goal(Struct):
    description: str | None = None
    done_signal: Any = None


class _Sandbox(Struct):
    filesystem: Any = None
    network: Any = None
    exec: Any = None


class _Capsule(Struct):
    version: Literal[1] = 1
    actuation: _Actuation | None = None
    budget: _Budget | None = None
    goal: _Goal | None = None
    grant: _Sandbox = msgspec.field(default_factory=_Sandbox)
    isolation_floor: str | None = None
    egress: list[str] | None = None


def load_grant(path: str | os.PathLike[str]) -> Grant:
    """Read a capsule file, JSON or TOML. The grant takes the file's name. Raises SetupError."""
    name = printable(Path(path).stem)[:MAX_NAME_CHARS].strip() or "grant"
    return _resolve(files.load(path, _Capsule, "grant"), name, files.describe("grant", path))


def grant_from_capsule(document: object, name: str) -> Grant:
    """Check decoded JSON by the same rules as a file. Raises SetupError."""
    label = f'grant "{printable(name)}"'
    return _resolve(files.convert(document, _Capsule, label), name, label)


def to_capsule(grant: Grant) -> dict[str, Any]:
    """Plain JSON that loads back as this grant, less its name and the keys that are not enforced."""
    actuation: dict[str, Any] = {
        "skills": sorted(grant.skills),
        "arms": {
            name: msgspec.to_builtins(arm) | {"workspace_m": _ranges(arm.workspace_m)}
            for name, arm in grant.arms.items()
        },
        "grippers": {name: {"max_grip_force_n": force} for name, force in grant.grippers.items()},
        "bases": {},
        "keep_out": [{"name": k.name, "frame": k.frame, "box_m": _ranges(k.box_m)} for k in grant.keep_out],
        "approval": sorted(grant.approval),
    }
    if base := grant.base:
        area = _ranges(base.floor_area_m)
        actuation["bases"]["base"] = {"floor_area_m": area, "max_speed_mps": base.max_speed_mps}
        if base.require_claims:
            actuation["bases"]["base"]["require_claims"] = True
    if head := grant.head:
        (pan,), (tilt,) = _ranges(head.pan_deg), _ranges(head.tilt_deg)
        actuation["head"] = {"pan_deg": pan, "tilt_deg": tilt, "max_speed_dps": head.max_speed_dps}
    if grant.drivers:
        actuation["drivers"] = {
            driver: {name: _written(limit) for name, limit in limits.items()}
            for driver, limits in grant.drivers.items()
        }
    capsule = {"version": 1, "actuation": actuation}
    if grant.budget:
        capsule["budget"] = msgspec.to_builtins(grant.budget)
    return capsule


def _written(limit: DriverLimit) -> object:
    forms = {"range": {"min": limit.low, "max": limit.high}, "max": limit.high}
    return forms.get(limit.kind, sorted(limit.names or ()))


def _ranges(bounds: Sequence[float]) -> list[dict[str, float]]:
    axes = len(bounds) // 2
    return [{"min": bounds[i], "max": bounds[axes + i]} for i in range(axes)]


def _resolve(capsule: _Capsule, name: str, label: str) -> Grant:
    given = capsule.actuation or _Actuation()
    sandbox = {f"grant.{key}": value for key, value in msgspec.structs.asdict(capsule.grant).items()}
    sandbox |= {"isolation_floor": capsule.isolation_floor, "egress": capsule.egress}
    try:
        _check_names(given.skills, "actuation.skills", *_SKILL)
        _check_names(given.approval, "actuation.approval", *_SKILL)
        _check_names(given.arms, "actuation.arms", *_LIMB)
        _check_names(given.grippers, "actuation.grippers", *_LIMB)
        _check_names(given.drivers, "actuation.drivers", *_LIMB)
        return Grant(
            name=_label(name, "its name"),
            skills=frozenset(given.skills),
            arms={limb: _arm(arm, f"actuation.arms.{limb}") for limb, arm in given.arms.items()},
            grippers={limb: gripper.max_grip_force_n for limb, gripper in given.grippers.items()},
            base=_base(given.bases.base) if given.bases.base else None,
            head=_head(given.head) if given.head else None,
            keep_out=tuple(dict.fromkeys(_keep_out(k, index) for index, k in enumerate(given.keep_out))),
            budget=Budget(**msgspec.structs.asdict(capsule.budget)) if capsule.budget else None,
            approval=frozenset(given.approval),
            not_enforced=tuple(key for key, value in sandbox.items() if value is not None),
            drivers={name: _limits(it, f"actuation.drivers.{name}") for name, it in given.drivers.items()},
        )
    except Mismatch as error:
        raise SetupError(f"{label}: {error}") from None


def _check_names(names: Iterable[str], key: str, pattern: str, wanted: str) -> None:
    for name in names:
        if not re.fullmatch(pattern, name):
            raise Mismatch(f'`{key}` names "{printable(name)}". Use {wanted}.')


def _label(text: str, what: str) -> str:
    # Joiners and the non-breaking space are ordinary in emoji, Persian and French.
    visible = re.sub("[\xa0\u200c\u200d]", " ", text)
    if not (visible.strip() and visible.isprintable() and len(text) <= MAX_NAME_CHARS):
        raise Mismatch(f'{what} is "{printable(text)}". Use 1 to {MAX_NAME_CHARS} printable characters.')
    return text


def _range(given: _Range, key: str) -> Range:
    low, high = (given.min, given.max) if isinstance(given, _Ends) else given
    if low > high:
        raise Mismatch(f"`{key}` has min {low:g} above max {high:g}. Put the lower end first.")
    return low, high


def _box(given: Sequence[_Range], key: str) -> Box:
    (x0, x1), (y0, y1), (z0, z1) = (_range(ends, child(key, axis)) for axis, ends in enumerate(given))
    return x0, y0, z0, x1, y1, z1


def _arm(arm: _Arm, key: str) -> ArmGrant:
    box = _box(arm.workspace_m, f"{key}.workspace_m")
    return ArmGrant(box, arm.max_velocity_mps, arm.max_force_n, arm.max_joint_speed_dps)


def _base(base: _Base) -> BaseGrant:
    key = "actuation.bases.base.floor_area_m"
    (x0, x1), (y0, y1) = (_range(ends, child(key, axis)) for axis, ends in enumerate(base.floor_area_m))
    return BaseGrant((x0, y0, x1, y1), base.max_speed_mps, base.require_claims)


def _head(head: _Head) -> HeadGrant:
    pan = _range(head.pan_deg, "actuation.head.pan_deg")
    return HeadGrant(pan, _range(head.tilt_deg, "actuation.head.tilt_deg"), head.max_speed_dps)


def _limits(given: dict[str, _Limit], key: str) -> dict[str, DriverLimit]:
    _check_names(given, key, *_LIMB)
    return {name: _limit(limit, f"{key}.{name}") for name, limit in given.items()}


def _limit(given: _Limit, key: str) -> DriverLimit:
    match given:
        case float():
            return DriverLimit(high=given)
        case _Ends(low, high) | (float(low), float(high)):
            return DriverLimit(*_range((low, high), key))
        case tuple() if all(isinstance(name, str) for name in given):
            return DriverLimit(names=frozenset(_label(str(name), f"a name in `{key}`") for name in given))
    raise Mismatch(f"`{key}` is no kind of limit. Give one number, [low, high] or a list of names.")


def _keep_out(given: _KeepOut, index: int) -> KeepOut:
    key = f"actuation.keep_out[{index}]"
    return KeepOut(_label(given.name, f"`{key}.name`"), given.frame, _box(given.box_m, f"{key}.box_m"))
