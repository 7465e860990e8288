"""The part of a grant that bounds one skill, in words for whoever must choose its arguments."""

from msgspec.structs import replace

from robotd.dispatch.registry import ActuateSkill, Skill
from robotd.envelope.explain import explain_budget, explain_keep_out, explain_limbs
from robotd.envelope.grant import Grant

_MOST_KEEP_OUTS = 8  # a model reads these once for each skill


def limits(grant: Grant, skill: Skill) -> list[str]:
    """One sentence each. A skill that moves nothing has none."""
    if skill.explain:
        spends = grant.budget if isinstance(skill, ActuateSkill) else None
        return [*skill.explain(grant), *([explain_budget(spends)] if spends else [])]
    if not isinstance(skill, ActuateSkill):
        return []
    moves = skill.moves
    part = replace(
        grant,
        arms=grant.arms if moves in (None, "arm") else {},
        grippers=grant.grippers if moves in (None, "gripper") else {},
        base=grant.base if moves in (None, "base") else None,
        head=grant.head if moves in (None, "head") else None,
    )
    lines = explain_limbs(part) or [f"No {moves or 'limb'} is granted."]
    if moves not in ("head", "gripper"):
        lines += map(explain_keep_out, grant.keep_out[:_MOST_KEEP_OUTS])
        if (more := len(grant.keep_out) - _MOST_KEEP_OUTS) > 0:
            lines.append(f"Must keep out of {more} more, which read_grant lists.")
    return [*lines, explain_budget(grant.budget)] if grant.budget else lines
