"""A dataset holds LeRobot's degrees, whatever the true zeros are."""

import pytest

from robotd.features.learning.recording.timeline import Timeline
from tests.dispatch.test_zeros import CROOKED, JOINTS, lerobots, robot_of


def test_a_rows_state_and_action_are_in_lerobots_degrees():
    robot, motors = (
        robot_of(CROOKED, True),
        [*(f"left_arm_{it}" for it in JOINTS), "head_motor_1", "head_motor_2"],
    )
    robot.enable()
    timeline, began_s = Timeline([f"{motor}.pos" for motor in motors], ()), robot.now_s
    for _ in range(3):
        robot.run(0.05)
        timeline.observe(robot.snapshot())
    row, wanted = timeline.row(began_s + 0.06, began_s + 0.1), [lerobots(robot, motor) for motor in motors]
    assert row.state == pytest.approx(wanted, abs=0.5) and row.action == pytest.approx(wanted, abs=1.5)
