"""SAFETY.md: limits below the token's grant. No key of it can add anything."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from robotd.apps.workspace.markdown import Block, Document, FileError
from robotd.client.results import Json
from robotd.common.schema import printable, suggest
from robotd.envelope.grant import EVERY_SKILL, ArmGrant, BaseGrant, Budget, Grant, KeepOut
from robotd.envelope.intersection import intersect

_Amount = Annotated[float, Meta(ge=0, le=1e9)]
_Count = Annotated[int, Meta(ge=0)]
_Place = Annotated[float, Meta(ge=-1e9, le=1e9)]
_Range = tuple[_Place, _Place]
_Names = Annotated[frozenset[str], Meta(max_length=256)]
_SPENT = {
    "max_commands": "commands",
    "wall_clock_secs": "seconds",
    "max_money_cents": "cents",
    "max_api_calls": "api_calls",
}


class Zone(Struct, frozen=True, order=True):
    name: Annotated[str, Meta(min_length=1, max_length=128)]
    frame: Literal["robot", "floor"]
    box_m: tuple[_Range, _Range, _Range]


class Safety(Struct, frozen=True, omit_defaults=True):
    """None leaves the token's own limit."""

    skills: _Names | None = None
    limbs: _Names | None = None
    forbid: _Names = frozenset()
    approval: _Names = frozenset()
    keep_out: frozenset[Zone] = frozenset()
    workspace_m: tuple[_Range, _Range, _Range] | None = None
    floor_area_m: tuple[_Range, _Range] | None = None
    max_arm_speed_mps: _Amount | None = None
    max_arm_force_n: _Amount | None = None
    max_grip_force_n: _Amount | None = None
    max_base_speed_mps: _Amount | None = None
    max_head_speed_dps: _Amount | None = None
    max_commands: _Count | None = None
    wall_clock_secs: _Amount | None = None
    max_money_cents: _Count | None = None
    max_api_calls: _Count | None = None

    def plain(self) -> Json:
        """Those that limit anything, as JSON."""
        limits = msgspec.json.decode(msgspec.json.encode(self))
        for key in {"skills", "limbs", "forbid", "approval", "keep_out"} & limits.keys():
            limits[key].sort(key=str)
        return {key: it for key, it in limits.items() if getattr(self, key) != getattr(Safety(), key)}


def read_safety(document: Document) -> tuple[Safety, Block]:
    """Raises FileError. There is one block, so that a file cut short cannot pass for a looser one."""
    if len(document.blocks) != 1 or document.unread:
        extra = [line for line, _ in document.unread] + [it.line_of("") - 1 for it in document.blocks[1:]]
        detail = "It must have exactly one fenced block, opened with ```yaml."
        raise FileError(detail, extra[0] if extra else 1)
    document.forbid_stray(Safety.__struct_fields__)
    block = document.blocks[0]
    safety = block.as_type(Safety)
    for key in [key for key, value in (block.value or {}).items() if value is None]:
        raise FileError(f"`{key}` has no value. Give one, or remove the line.", block.line_of(key))
    zones = [("keep_out", zone.box_m) for zone in safety.keep_out]
    for key, box in (("workspace_m", safety.workspace_m), ("floor_area_m", safety.floor_area_m), *zones):
        if any(low > high for low, high in box or ()):
            raise FileError(
                f"`{key}` has a range that runs backwards. Put the lower end first.", block.line_of(key)
            )
    return safety, block


def check_names(
    safety: Safety, block: Block, skills: Sequence[Json], recipes: set[str], grant: Grant
) -> None:
    """Raises FileError for a name that the token lacks, since a typo must not lift a limit."""
    names = {name for skill in skills for name in (skill["name"], *skill["aliases"])}
    limbs = {f"{arm}_arm" for arm in grant.arms} | {f"{arm}_gripper" for arm in grant.grippers}
    limbs |= {f"{name}_driver" for name in grant.drivers}
    for key, given, known in (
        ("skills", safety.skills, names - recipes),
        ("forbid", safety.forbid, names - recipes),
        ("approval", safety.approval, names | {EVERY_SKILL}),
        ("limbs", safety.limbs, limbs | {"head", "base"}),
    ):
        for name in sorted((given or frozenset()) - known):
            why = f"which this token lacks. {suggest(name, sorted(known))}"
            if name in recipes and key != "limbs":
                why = "which is a recipe. Name its steps instead."
            raise FileError(f"`{key}` names `{printable(name)}`, {why}", block.line_of(key))


def tighter(a: Safety, b: Safety) -> Safety:
    """What both allow."""

    def overlap(one: Sequence[Any], other: Sequence[Any]) -> tuple[Any, ...]:
        return tuple((max(x[0], y[0]), min(x[1], y[1])) for x, y in zip(one, other, strict=True))

    rules: dict[str, Callable[[Any, Any], Any]] = {
        **dict.fromkeys(("skills", "limbs"), frozenset.intersection),
        **dict.fromkeys(("forbid", "approval", "keep_out"), frozenset.union),
        **dict.fromkeys(("workspace_m", "floor_area_m"), overlap),
    }
    merged = {}
    for key, one in asdict(a).items():
        other = getattr(b, key)
        merged[key] = other if one is None else one if other is None else rules.get(key, min)(one, other)
    return Safety(**merged)


def narrowed(grant: Grant, safety: Safety, skills: Sequence[Json]) -> Grant:
    """`grant` within `safety`, but for its budget. `skills` are those that the grant allows today."""
    canonical = {alias: skill["name"] for skill in skills for alias in skill["aliases"]}

    def named(names: frozenset[str]) -> frozenset[str]:
        return frozenset(canonical.get(name, name) for name in names)

    def moves(limb: str) -> bool:
        return safety.limbs is None or limb in safety.limbs

    def most(limit: float | None) -> float:
        return math.inf if limit is None else limit

    allowed = grant.skills if safety.skills is None else named(safety.skills)
    if safety.forbid and EVERY_SKILL in allowed:
        allowed = frozenset(skill["name"] for skill in skills)
    arm = ArmGrant(
        _bounds(safety.workspace_m, 3), most(safety.max_arm_speed_mps), most(safety.max_arm_force_n), math.inf
    )
    base = BaseGrant(_bounds(safety.floor_area_m, 2), most(safety.max_base_speed_mps))
    head = grant.head and replace(grant.head, max_speed_dps=most(safety.max_head_speed_dps))
    limits = Grant(
        name=grant.name,
        skills=allowed - named(safety.forbid),
        arms={side: arm for side in grant.arms if moves(f"{side}_arm")},
        grippers={side: most(safety.max_grip_force_n) for side in grant.grippers if moves(f"{side}_gripper")},
        base=base if moves("base") else None,
        head=head if moves("head") else None,
        keep_out=tuple(KeepOut(it.name, it.frame, _bounds(it.box_m, 3)) for it in sorted(safety.keep_out)),
        approval=named(safety.approval),
        drivers={name: it for name, it in grant.drivers.items() if moves(f"{name}_driver")},
    )
    return intersect(grant, limits)


def budget_left(safety: Safety, spent: Mapping[str, float]) -> Budget | None:
    """Counted from all that the token has spent, so that neither an edit nor a restart renews it."""
    limits = {key: limit for key in _SPENT if (limit := getattr(safety, key)) is not None}
    left: dict[str, Any] = {key: max(0, limit - spent[_SPENT[key]]) for key, limit in limits.items()}
    return Budget(**left) if left else None


def _bounds(ranges: Sequence[_Range] | None, axes: int) -> Any:
    lows, highs = zip(*(ranges or [(-math.inf, math.inf)] * axes), strict=True)
    return (*lows, *highs)
