import pytest

from robotd.authority.leases import limbs_of
from robotd.common.errors import SetupError
from robotd.envelope.capsule import grant_from_capsule, to_capsule
from robotd.envelope.explain import explain
from robotd.envelope.grant import Grant
from robotd.envelope.intersection import intersect
from robotd.envelope.ready import READY_FOLDER, READY_GRANTS, ready_grant


def test_ready_grants_name_their_skills_and_hold_the_rest_pose():
    assert {path.stem for path in READY_FOLDER.iterdir()} == set(READY_GRANTS)
    for grant in map(ready_grant, READY_GRANTS):
        assert "*" not in grant.skills
        for arm in grant.arms.values():
            for point in [(0.105, 0.03, 0.295), (0.105, -0.03, 0.295)]:
                assert all(arm.workspace_m[i] < point[i] < arm.workspace_m[i + 3] for i in range(3))


def test_the_observer_cannot_move_and_the_tabletop_cannot_drive():
    observer, tabletop, household, _ = map(ready_grant, READY_GRANTS)
    assert limbs_of(observer) == []
    assert set(limbs_of(household)) - set(limbs_of(tabletop)) == {"base"}
    with pytest.raises(SetupError, match="tabletop"):
        ready_grant("../grants/tabletop")


def test_only_teleop_gives_the_speed_of_a_hand_and_it_says_who_that_is_for():
    teleop, household = ready_grant("teleop"), ready_grant("household")
    assert not any(map(teleop.allows, ("run_policy", "pick", "place", "teach_replay")))
    assert grant_from_capsule(to_capsule(teleop), "teleop") == teleop
    assert "max_joint_speed_dps" not in str(to_capsule(household))
    assert intersect(teleop, household).arms["left"].max_joint_speed_dps == 60
    warned = [name for name in READY_GRANTS if "person who watches" in " ".join(explain(ready_grant(name)))]
    assert warned == ["teleop"]


def test_a_joint_speed_is_explained_as_what_it_gives():
    capsule = to_capsule(ready_grant("teleop"))
    capsule["actuation"]["arms"]["left"]["max_joint_speed_dps"] = 1000
    words = " ".join(explain(grant_from_capsule(capsule, "g")))
    assert "left arm's joints and jaw may turn at up to 220 degrees" in words


def test_a_grant_is_explained_in_words():
    actuation = {
        "skills": ["move_base", "move_arm"],
        "approval": ["move_base", "move_head"],
        "arms": {
            "left": {"workspace_m": [[0, 1], [2, 3], [4, 5]], "max_velocity_mps": 0.1, "max_force_n": 8}
        },
        "grippers": {"left": {"max_grip_force_n": 6}},
        "bases": {"base": {"floor_area_m": [[0, 4], [-1, 3]], "max_speed_mps": 0.2}},
        "head": {"pan_deg": [-45, 50], "tilt_deg": [-10, 60], "max_speed_dps": 30},
        "keep_out": [{"name": "stove", "frame": "floor", "box_m": [[3, 4], [0, 1], [0, 2]]}],
    }
    budget = {"max_commands": 1, "wall_clock_secs": 90, "max_money_cents": 0}
    assert explain(grant_from_capsule({"actuation": actuation, "budget": budget, "egress": []}, "g")) == [
        "May call move_arm and move_base.",
        "Each call of move_base waits for the operator's yes.",
        "The left arm may move at up to 0.1 m/s and push with about 8 N, "
        "with its gripper within x 0 to 1 m, y 2 to 3 m and z 4 to 5 m of the arm's base.",
        "The left gripper may grip with about 6 N.",
        "The head may pan from -45 to 50 degrees and tilt from -10 to 60, at up to 30 degrees a second.",
        "The base may drive at up to 0.2 m/s, within x 0 to 4 m and y -1 to 3 m on the floor.",
        "No other limb may move.",
        'Must keep out of "stove", fixed in the room: x 3 to 4 m, y 0 to 1 m and z 0 to 2 m.',
        "May spend at most 1 action, 90 seconds of motion and 0 cents.",
        "robotd does not enforce egress.",
        "May always stop the robot, and end its own motions.",
    ]
    assert explain(Grant("empty"))[:2] == ["May call no skill.", "No limb may move."]
    assert "later versions" in explain(Grant("all", frozenset("*")))[0]
