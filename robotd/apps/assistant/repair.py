"""Mending a recipe that no longer fits the skills. Only the steps at fault change, and never an `expect`."""

import difflib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tomlkit

from robotd.apps.assistant.model import Model, Proposed
from robotd.apps.assistant.plans import Blocked, Setback
from robotd.apps.assistant.robot import Robot
from robotd.client import Rejected
from robotd.client.results import Json
from robotd.common.chat_model import ModelError

_MOST_FAULTS = 8


@dataclass(frozen=True)
class Repair:
    """`replaces` is the installed recipe's digest, and `trial` what robotd said of its dry run."""

    name: str
    replaces: str
    text: str
    diff: str
    trial: str


def propose(robot: Robot, setback: Setback, model: Model | None) -> Repair:
    """A change that has passed a dry run. Nothing is installed. Raises Blocked."""
    assert setback.inside
    name, fault, detail = setback.inside["recipe"], setback.inside, setback.detail
    arguments = setback.step.arguments if setback.step.skill == name else {}
    try:
        installed = robot.client.recipe(name)
        document = tomlkit.parse(installed["text"])
        for _ in range(_MOST_FAULTS):
            _mend(document, fault, detail, robot, model)
            text = tomlkit.dumps(document)
            trial = robot.client.try_recipe(text, arguments)
            fault, detail = trial.get("step") or {}, trial["detail"]
            if trial["outcome"] == "accepted":
                lines = installed["text"].splitlines(), text.splitlines()
                diff = difflib.unified_diff(*lines, f"a/{name}.toml", f"b/{name}.toml", lineterm="")
                return Repair(name, installed["digest"], text, "\n".join(diff), detail)
            if trial.get("code") != "recipe.schema" or fault.get("recipe") != name:
                break
    except Rejected as rejected:
        detail = rejected.detail
    except ModelError as error:
        detail = str(error)
    raise Blocked(f"No repair of {name} passed a dry run. {detail}")


def _mend(document: Any, fault: Json, detail: str, robot: Robot, model: Model | None) -> None:
    """Edits the file's own text, so that its comments and layout stay."""
    table, index = re.findall(r"\w+", fault["at"])
    step = document[table][int(index)]
    old = Proposed(str(step["skill"]), step.unwrap().get("args", {}))
    new = _by_rule(old, fault.get("argument"), robot) or (model and model.mend(robot.skills, old, detail))
    if not new or new == old:
        raise Blocked(f"The planner knows no repair for this. Edit the recipe by hand. {detail}")
    if new.skill != old.skill:
        step["skill"] = new.skill
    if new.arguments != old.arguments:
        step["args"] = _inline(new.arguments)


def _inline(value: Any) -> Any:
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(_inline(item) for item in value if item is not None)
        return array
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(item) for key, item in value.items() if item is not None})
    return table


def _by_rule(step: Proposed, argument: str | None, robot: Robot) -> Proposed | None:
    """A near miss of a name, or a number in quotes. It drops no argument, and invents no value."""
    skill, given = robot.skills.get(robot.own_name(step.skill)), step.arguments
    if skill is None:
        near = difflib.get_close_matches(step.skill, robot.skills, 1)
        return Proposed(near[0], given) if near else None
    if argument not in given or argument is None:
        return None
    takes = [it for it in skill["arguments"].get("properties", ()) if it not in ("wait", "dry_run")]
    if argument not in takes:
        free = [it for it in takes if it not in given]
        near = [it for it in free if it in argument.lower().split("_")]
        near = near or difflib.get_close_matches(argument.lower(), free, 1)
        renamed = {near[0] if near and key == argument else key: value for key, value in given.items()}
        return Proposed(step.skill, renamed) if len(near) == 1 else None
    with suppress(ValueError, TypeError, RecursionError):
        if isinstance(value := json.loads(given[argument], parse_constant=str), int | float):
            return Proposed(step.skill, given | {argument: value})
    return None
