"""Words for a model, from the daemon's list of skills: what one does, and what to try after a refusal."""

from collections.abc import Sequence

from robotd.client.results import Json

_NO_SUCH_SKILL = ("grant.skill", "skill.unknown")
_PAST_A_LIMIT = ("grant.", "budget.", "collision.", "route.blocked", "arm.out_of_reach", "floor.joint_range")


def describe(skill: Json) -> str:
    """One entry of `Client.skills()`, with this caller's limits."""
    asks = ["Each call waits for the operator's yes."] if skill.get("needs_approval") else []
    return " ".join([skill["summary"], *skill.get("limits", ()), *asks])


def has_advice(code: str) -> bool:
    """Whether it is worth fetching the skills for `allowed`."""
    return code.startswith((*_NO_SUCH_SKILL, "request.argument", *_PAST_A_LIMIT))


def allowed(skills: Sequence[Json], name: str, code: str) -> list[str]:
    """What would be allowed, after a call of `name` ended with `code`. Empty if no limit was the cause."""
    skill = next((it for it in skills if name in (it["name"], *it["aliases"])), None)
    if code in _NO_SUCH_SKILL:
        return [f"May call {', '.join(it['name'] for it in skills)}."]
    if skill and code == "request.argument":
        schema = skill["arguments"]
        needed = schema.get("required", ())
        words = [key if key in needed else f"{key} (optional)" for key in schema.get("properties", ())]
        return [f"{skill['name']} takes {', '.join(words) or 'no arguments'}."]
    return list(skill.get("limits", ())) if skill and code.startswith(_PAST_A_LIMIT) else []
