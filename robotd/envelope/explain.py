"""A grant in plain words, for the person who is about to hand it out."""

from collections.abc import Sequence

from robotd.envelope.grant import BRISKEST_DPS, EVERY_SKILL, GENTLE_DPS, Budget, DriverLimit, Grant, KeepOut

# ISO/TS 15066 allows an arm of 1 kg about 0.26 m/s at a face.
ONLY_WATCHED = "That is for a person who watches the arm: 0.8 m/s is three times what a face tolerates."


def explain(grant: Grant) -> list[str]:
    """One sentence a line. Give it the grant within the ceiling to say what a caller really gets."""
    if EVERY_SKILL in grant.skills:
        lines = ["May call every skill, including any added in later versions."]
    else:
        lines = [f"May call {_listed(sorted(grant.skills))}." if grant.skills else "May call no skill."]
    if EVERY_SKILL in grant.approval:
        lines.append("Every call waits for the operator's yes.")
    elif asking := sorted(filter(grant.allows, grant.approval)):
        lines.append(f"Each call of {_listed(asking)} waits for the operator's yes.")
    limbs = explain_limbs(grant)
    lines += limbs
    lines.append("No other limb may move." if limbs else "No limb may move.")
    lines += [_explain_driver(name, limits) for name, limits in grant.drivers.items()]
    lines += map(explain_keep_out, grant.keep_out)
    lines.append(explain_budget(grant.budget or Budget()))
    if grant.not_enforced:
        lines.append(f"robotd does not enforce {_listed(grant.not_enforced)}.")
    return [*lines, "May always stop the robot, and end its own motions."]


def explain_keep_out(zone: KeepOut) -> str:
    fixed = "fixed in the room" if zone.frame == "floor" else "carried with the robot"
    return f'Must keep out of "{zone.name}", {fixed}: {_bounds(zone.box_m)}.'


def explain_limbs(grant: Grant) -> list[str]:
    lines = [
        f"The {name} arm may move at up to {arm.max_velocity_mps:g} m/s and push with about "
        f"{arm.max_force_n:g} N, with its gripper within {_bounds(arm.workspace_m)} of the arm's base."
        for name, arm in grant.arms.items()
    ]
    lines += [
        _explain_joint_speed(name, arm.max_joint_speed_dps)
        for name, arm in grant.arms.items()
        if arm.max_joint_speed_dps != GENTLE_DPS
    ]
    lines += [
        f"The {name} gripper may grip with about {force:g} N." for name, force in grant.grippers.items()
    ]
    if head := grant.head:
        lines.append(
            f"The head may pan from {_span(*head.pan_deg)} degrees and tilt from {_span(*head.tilt_deg)}, "
            f"at up to {head.max_speed_dps:g} degrees a second."
        )
    if base := grant.base:
        lines.append(
            f"The base may drive at up to {base.max_speed_mps:g} m/s, within {_bounds(base.floor_area_m)} "
            "on the floor."
        )
        if base.require_claims:
            lines.append("It may drive only over floor that the robot has claimed from its fleet's arbiter.")
    return lines


def _explain_joint_speed(arm: str, dps: float) -> str:
    line = f"The {arm} arm's joints and jaw may turn at up to {min(dps, BRISKEST_DPS):g} degrees a second."
    return f"{line} {ONLY_WATCHED}" if dps > GENTLE_DPS else line


def explain_budget(budget: Budget) -> str:
    limits = [
        f"{amount:.15g} {one if amount == 1 else many}"
        if isinstance(amount, float)
        else f"{amount} {one if amount == 1 else many}"
        for amount, one, many in (
            (budget.max_commands, "action", "actions"),
            (budget.wall_clock_secs, "second of motion", "seconds of motion"),
            (budget.max_money_cents, "cent", "cents"),
            (budget.max_api_calls, "call to an outside service", "calls to outside services"),
        )
        if amount is not None
    ]
    return f"May spend at most {_listed(limits)}." if limits else "Has no budget, so spending is not limited."


def _explain_driver(driver: str, limits: dict[str, DriverLimit]) -> str:
    said = []
    for name, limit in limits.items():
        if limit.high is None:
            said.append(f"{name} only {' or '.join(sorted(limit.names))}" if limit.names else f"no {name}")
        elif limit.low is None:
            said.append(f"{name} at most {limit.high:g}")
        else:
            said.append(f"{name} from {_span(limit.low, limit.high)}")
    return f"May use the driver {driver} within its own limits{f', with {_listed(said)}' if said else ''}."


def _span(low: float, high: float) -> str:
    return f"{low:g} to {high:g}"


def _bounds(bounds: Sequence[float]) -> str:
    axes = len(bounds) // 2
    return _listed([f"{'xyz'[i]} {_span(bounds[i], bounds[axes + i])} m" for i in range(axes)])


def _listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]
