"""What a run says at its end about the frames that were held back."""

import pytest

from robotd.client import LimitedFrames, Result
from robotd.envelope.grant import BRISKEST_DPS


def run_of(*groups):
    run = LimitedFrames()
    for count, limits in groups:
        for _ in range(count):
            run.add(Result("accepted", "", limits=limits))
    return run


def test_a_run_that_was_limited_on_at_most_5_percent_says_nothing():
    assert LimitedFrames().summary() is None
    assert run_of((95, {}), (5, {"left_arm": "stream.speed", "head": "stream.speed"})).summary() is None


@pytest.mark.parametrize(
    ("limb", "code", "said"),
    [
        ("right_arm", "stream.speed", "`actuation.arms.right.max_joint_speed_dps`"),
        ("left_gripper", "stream.speed", "`actuation.arms.left.max_joint_speed_dps`"),
        ("left_arm", "grant.workspace", "`actuation.arms.left.workspace_m`"),
        ("head", "stream.speed", "`actuation.head.max_speed_dps`"),
        ("base", "grant.floor_area", "`actuation.bases.base.floor_area_m`"),
        ("left_arm", "collision.body", "no grant lifts"),
    ],
)
def test_one_that_was_limited_on_more_names_the_key_that_would_lift_it(limb, code, said):
    summary = run_of((94, {}), (6, {limb: code})).summary()
    assert "6% of the 100 frames" in summary and said in summary


def test_advice_on_an_arms_speed_promises_no_more_than_a_grant_can_give():
    run = run_of((10, {"left_arm": "stream.speed"}))
    assert f"over {BRISKEST_DPS:g} degrees a second" in run.summary()
    assert run.summary("ask for it").endswith("stream.speed on 100%: ask for it.")


def test_a_rare_cause_is_left_out_unless_all_are_rare():
    rare = [(3, {"head": "grant.head"}), (4, {"left_arm": "arm.contact"})]
    assert "pan_deg" not in run_of(*rare, (93, {"left_arm": "stream.speed"})).summary()
    assert all(key in run_of(*rare, (93, {})).summary() for key in ("pan_deg", "max_force_n"))


def test_dropped_frames_are_told_apart_from_limited_ones():
    run = run_of((9, {}))
    run.add(Result("denied", "", "stream.late"))
    assert run.summary().startswith("10% of the 10 frames came too late") and not run.limited
