"""What `GET /skills` says of a caller's limits, and the advice that a client draws from it."""

import msgspec

from robotd.authority.identity import Caller
from robotd.client.advice import allowed, describe
from robotd.envelope.capsule import grant_from_capsule
from robotd.gateway.catalog import built_in
from robotd.gateway.http.openapi import skill_list
from sim.harness.files import capsule

ZONES = [{"name": f"zone {n}", "frame": "floor", "box_m": [[n, n + 0.1], [0, 1], [0, 1]]} for n in range(10)]


def listed(*names, **more):
    asked = capsule(names, grip_n=7, base_mps=0.11, keep_out=ZONES) | {"budget": {"max_commands": 3}}
    grant = msgspec.structs.replace(grant_from_capsule(asked, "test"), **more)
    return msgspec.to_builtins(skill_list(built_in().granted(grant), Caller("test", grant)))["skills"]


def test_a_skill_is_described_with_the_limits_of_the_limbs_that_it_moves():
    skills = listed("grasp_arm", "move_base", "apply_action", "observe", approval=frozenset(["apply_action"]))
    words = {skill["name"]: describe(skill) for skill in skills}
    assert "7 N" in words["grasp_arm"] and "0.11 m/s" not in words["grasp_arm"]
    assert "0.11 m/s" in words["move_base"] and "7 N" not in words["move_base"]
    assert all(part in words["apply_action"] for part in ("7 N", "0.11 m/s", "zone 7", "2 more", "3 actions"))
    assert [name for name in words if "operator's yes" in words[name]] == ["apply_action"]
    assert words["observe"] == built_in().find("observe").summary


def test_a_refusal_is_answered_with_what_would_be_allowed():
    skills = listed("move_arm", "move_head", head=None)
    assert allowed(skills, "sweep_all", "skill.unknown") == ["May call move_arm, move_head, stop_motion."]
    assert "x 0.05 to 0.47 m" in allowed(skills, "move_to", "grant.workspace")[0]
    assert allowed(skills, "move_head", "grant.limb")[0] == "No head is granted."
    assert "pan, tilt, speed (optional)" in allowed(skills, "move_head", "request.argument")[0]
    assert allowed(skills, "move_arm", "state.stopped") == []
