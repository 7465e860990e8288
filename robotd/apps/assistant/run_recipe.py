"""A run that worked, as a recipe: its actions, with a reading that checks what they left."""

from collections.abc import Iterator, Sequence
from typing import Any

from robotd import recipes
from robotd.apps.assistant.folder import RunRecord
from robotd.apps.assistant.plans import Blocked, Step
from robotd.apps.assistant.robot import LETTING_GO, Robot
from robotd.common.arguments import Parameter
from robotd.common.errors import SetupError
from robotd.common.schema import printable
from robotd.recipes import Expectation, Recipe

# The argument of a skill that becomes a parameter, if the run gave it only one value.
_PARAMETERS = {
    ("pick", "name"): ("thing", "What to pick up."),
    ("place", "surface"): ("surface", "Where to set it down."),
}
# For a skill, the reading that shows its effect: what each field's name begins with, and how near it must be.
_READINGS = {
    "move_arm": ("read_arm_pose", "", dict.fromkeys("xyz", 0.02)),
    "move_base": ("read_base", "", dict.fromkeys("xy", 0.1)),
    "go_to": ("read_base", "", dict.fromkeys("xy", 0.1)),
    "move_head": ("observe", "head.", {"pan": 3.0, "tilt": 3.0}),
}


def recipe_text(name: str, record: RunRecord, robot: Robot) -> str:
    """Raises Blocked."""
    if record.verdict != "done":
        raise Blocked(f"Run {record.run} is {record.verdict}, and only one that is done can be saved.")
    if not record.steps:
        raise Blocked(f"Run {record.run} did nothing, or took several attempts. Save one that works at once.")
    parameters, steps = _parameterised(record.steps)
    if not (checks := tuple(_checks(steps, robot))):
        raise Blocked("No reading can check how that run ended. Write the recipe, and its check, by hand.")
    summary = printable(" ".join(record.goal.split()), 280)[:300]
    try:
        text = recipes.dumps(
            Recipe(
                version=1, name=name, summary=summary, parameters=parameters, steps=(*steps,), checks=checks
            )
        )
        recipes.parse(text, "The recipe")
    except SetupError as error:
        raise Blocked(str(error)) from None
    return text


def _parameterised(done: Sequence[Step]) -> tuple[dict[str, Parameter], list[recipes.Step]]:
    parameters, arguments = {}, [recipes.literal(step.arguments) for step in done]
    for (skill, argument), (name, description) in _PARAMETERS.items():
        if len(values := {step.arguments[argument] for step in done if step.skill == skill}) == 1:
            parameters[name] = Parameter(type="string", description=description, default=values.pop())
            for step, given in zip(done, arguments, strict=True):
                if step.skill == skill:
                    given[argument] = f"${name}"
    return parameters, [
        recipes.Step(skill=step.skill, id=f"pick_{number}" if step.skill == "pick" else None, args=given)
        for number, (step, given) in enumerate(zip(done, arguments, strict=True), 1)
    ]


def _checks(steps: Sequence[recipes.Step], robot: Robot) -> Iterator[recipes.Step]:
    def check(skill: str, args: dict[str, Any], *expect: Expectation) -> recipes.Step:
        return recipes.Step(skill=skill, args=args, expect=expect)

    moves = [step for step in steps if robot.moves(step.skill)]
    picks = [step for step in moves if step.skill == "pick"]
    if picks and not any(step.skill in LETTING_GO for step in moves[moves.index(picks[-1]) :]):
        yield check(
            "read_arm_pose", {"arm": f"${picks[-1].id}.arm"}, Expectation(field="grip", equals="held")
        )
    if not moves:
        return
    skill, given = moves[-1].skill, moves[-1].args
    arm = {"arm": given["arm"]} if given.get("arm") else {}
    if skill == "place" and picks:
        looking = {"name": picks[-1].args["name"], "surface": given["surface"]}
        yield check("locate_object", looking, Expectation(field="surface", equals=given["surface"]))
    elif skill in ("grasp_arm", "release_arm"):
        grip = "held" if skill == "grasp_arm" and given.get("force") != 0 else "empty"
        yield check("read_arm_pose", arm, Expectation(field="grip", equals=grip))
    elif skill in _READINGS:
        reading, prefix, nearness = _READINGS[skill]
        target = given | dict(zip("xy", robot.places.get(given.get("place", ""), ()), strict=False))
        if all(target.get(name) is not None for name in nearness):
            near = (Expectation(field=prefix + it, near=target[it], within=nearness[it]) for it in nearness)
            yield check(reading, arm, *near)
