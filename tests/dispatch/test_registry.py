"""One declaration per skill, and what derives from it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from robotd.client import Client
from robotd.dispatch.registry import Registry
from robotd.envelope.grant import Grant
from robotd.envelope.intersection import intersect
from robotd.gateway.catalog import built_in, built_in_routes, unknown_skills
from robotd.gateway.http.openapi import document

ROOT = Path(__file__).parents[2]

READER_THAT_MOVES = """
from robotd.dispatch.handles import Hands, Senses
from robotd.dispatch.registry import Arguments, Moving, actuate, sense
from robotd.dispatch.replies import Report

@actuate()
async def honest(hands: Hands, args: Moving) -> Report:
    return await hands.move(lambda planner, grant, now: planner.head_to(grant, now, 0, 0))

@sense
async def tries(senses: Senses, args: Arguments) -> Report:
    await senses.move(lambda planner, grant, now: planner.head_to(grant, now, 0, 0))  # rejected
    return Report("reached", "")

@sense  # rejected
async def asks_for_hands(hands: Hands, args: Arguments) -> Report:
    return Report("reached", "")
"""


def grant(*skills):
    return Grant("test", frozenset(skills))


@pytest.mark.heavy
def test_mypy_rejects_a_sense_skill_that_moves(tmp_path):
    source = tmp_path / "reader.py"
    source.write_text(READER_THAT_MOVES)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        f"--cache-dir={tmp_path}",
        str(source),
    ]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    marked = [number for number, line in enumerate(READER_THAT_MOVES.split("\n"), 1) if "# rejected" in line]
    assert [int(number) for number in re.findall(r"reader\.py:(\d+): error", output)] == marked, output


def test_an_alias_and_its_skill_are_one_permission():
    both = intersect(
        built_in().canonical(grant("move_to", "grasp")), built_in().canonical(grant("move_arm_ee"))
    )
    assert [skill.name for skill in built_in().granted(both)] == ["move_arm", "stop_motion"]


def test_a_skill_that_robotd_lacks_is_a_warning_with_a_guess():
    first, second = unknown_skills(built_in(), grant("*", "grasp", "move_arn", "juggle"), None)
    assert first.endswith("`juggle`, which robotd lacks.")
    assert second.endswith("Did you mean `move_arm`?")


def test_two_skills_cannot_share_a_name():
    with pytest.raises(ValueError, match="move_arm"):
        Registry(
            [
                built_in().find("move_arm"),
                type(built_in().find("grasp"))("move_arm", "", dict, dict, (), None),
            ]
        )


def test_openapi_describes_every_route_and_skill():
    api = document(built_in_routes(), tuple(built_in()))
    paths = {route.path for route in built_in_routes()} - {"/skill/{name}"}
    paths |= {f"/skill/{name}" for skill in built_in() for name in (skill.name, *skill.aliases)}
    assert set(api["paths"]) == paths
    assert set(re.findall(r'"\$ref": "([^"]+)"', json.dumps(api))) == {"#/components/responses/Problem"}
    names = [operation["operationId"] for path in api["paths"].values() for operation in path.values()]
    assert len(set(names)) == len(names)
    arguments = api["paths"]["/skill/move_arm"]["post"]["requestBody"]["content"]["application/json"][
        "schema"
    ]
    assert (arguments["required"], arguments["additionalProperties"]) == (["x", "y", "z"], False)


def test_the_client_has_a_method_for_each_skill():
    assert [skill.name for skill in built_in() if not callable(getattr(Client, skill.name, None))] == []
