"""What is recorded, against the emulator's encoders, on the real tick and the simulator's clock."""

import math

import numpy as np
import pytest

from robotd.common.errors import Refusal
from robotd.control.samples import sample
from robotd.features.learning.keys import keys_by_part
from robotd.features.learning.recording.dataset import Episode
from robotd.features.learning.recording.messages import Begin, End
from robotd.features.learning.recording.timeline import Timeline
from sim.harness.encoders import compare, ticks_of
from sim.harness.files import BRISK, capsule
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream
from tests.dispatch.test_zeros import CROOKED, START, lerobots
from tests.features.learning.recording.kit import rows_of

FPS = 30


def watched(robot):
    """Gives the keys, and a timeline that is handed each tick as the loop would hand it."""
    robot.enable()
    keys = tuple(key for part in keys_by_part(robot.robot.body).values() for key in part)
    past = Timeline(robot.robot, keys, ())
    robot.watchers.append(lambda inputs, _: past.observe(sample(robot.robot, robot.state, inputs.now_s)))
    robot.run(0.05)
    return keys, past


def rows(past, began_s):
    frame = 0
    while row := past.row(began_s + frame / FPS, began_s + (frame + 1) / FPS):
        yield row
        frame += 1


@pytest.mark.parametrize(("speeds", "least_dps"), [({}, 50), (BRISK, 150)])
def test_a_dataset_is_within_a_fifth_of_a_degree_and_10_ms_of_the_encoders(tmp_path, speeds, least_dps):
    robot = Lockstep(
        ceiling=capsule(**speeds), physics=False, found=CROOKED, zeros=True, start_joints_deg=START
    )
    encoders = []
    keys, past = watched(robot)
    advance = robot.rig.advance

    def finely(dt_s):
        for _ in range(slices := math.ceil(dt_s / 0.002)):
            advance(dt_s / slices)
            encoders.append((robot.now_s, ticks_of(robot.rig.truth())))

    robot.rig.advance = finely
    moved = ("left_arm_wrist_roll", "right_arm_wrist_flex", "left_arm_shoulder_pan", "head_motor_1")
    start = {motor: lerobots(robot, motor) for motor in moved}
    robot.run(0.02)
    began_s = robot.now_s
    for frame in range(45):  # to and fro, as hard as the grant lets it
        stream(robot, {f"{motor}.pos": at + (25 if frame // 15 % 2 else -25) for motor, at in start.items()})
        robot.run(0.02)
    with Episode(Begin(str(tmp_path), "xlerobot", "Wave.", FPS, keys, {}, 0)) as episode:
        for row in rows(past, began_s):
            episode.add(row)
        episode.save(End("1:a", "2:b"), lambda: None)

    match = compare(tmp_path, 0, began_s, encoders, robot.rig.calibration())
    assert match.top_speed_dps > least_dps and len(rows_of(tmp_path)["index"]) >= 39 and not past.doubtful
    assert abs(match.lag_s) <= 0.01 and match.at_that_lag_deg <= 0.2, match


def test_the_action_is_what_control_commanded_a_frame_later_after_its_limits():
    robot, references = Lockstep(physics=False), []
    keys, past = watched(robot)
    robot.watchers.append(
        lambda it, _: references.append((it.now_s, robot.snapshot().arms["left"].reference_rad))
    )
    began_s = robot.now_s
    for _ in range(15):
        stream(robot, {"left_arm_wrist_roll.pos": 720, "left_arm_gripper.pos": 100, "x.vel": 0.05})
        robot.run(0.02)
    actions = [dict(zip(keys, row.action, strict=True)) for row in rows(past, began_s)]
    times_s, rolls = [it for it, _ in references], [math.degrees(angles[4]) for _, angles in references]
    wanted = np.interp(began_s + np.arange(1, len(actions) + 1) / FPS, times_s, rolls)
    assert [it["left_arm_wrist_roll.pos"] for it in actions] == pytest.approx(wanted, abs=0.1)
    assert wanted[-1] > wanted[0] + 10 and actions[-1]["x.vel"] == pytest.approx(0.05, abs=0.005)
    assert actions[0]["left_arm_gripper.pos"] + 5 < actions[-1]["left_arm_gripper.pos"]


def test_the_action_of_a_hand_that_is_followed_is_where_that_hand_was_and_not_ahead_of_it():
    robot, key = Lockstep("so101", ceiling=capsule(**BRISK), physics=False), "wrist_roll.pos"
    _, past = watched(robot)
    began_s, start = robot.now_s, lerobots(robot, "wrist_roll")

    def hand(time_s):
        return start + 30 * (1 - math.cos(4 * (time_s - began_s)))

    for _ in range(50):
        stream(robot, {key: hand(robot.now_s)})
        robot.run(0.02)
    actions = [row.action[4] for row in rows(past, began_s)]
    # At 120 degrees a second, the lead would be over 8 degrees.
    assert actions == pytest.approx([hand(began_s + frame / FPS) for frame in range(len(actions))], abs=2.5)


@pytest.mark.parametrize("mute_s", [0.08, 0.6])
def test_a_gap_in_a_servos_readings_is_counted_and_a_long_one_ends_the_episode(mute_s):
    robot = Lockstep("so101", physics=False)
    robot.enable()
    past = Timeline(robot.robot, keys_by_part(robot.robot.body)["left"], ())
    robot.watchers.append(lambda inputs, _: past.observe(sample(robot.robot, robot.state, inputs.now_s)))
    began_s = robot.now_s
    robot.run(0.1)
    robot.rig.inject("mute", motor="elbow_flex")
    robot.run(mute_s)
    robot.rig.clear()
    robot.run(0.1)
    if mute_s > 0.5:
        with pytest.raises(Refusal, match="no reading"):
            list(rows(past, began_s))
    else:
        assert len(list(rows(past, began_s))) == 8 and past.doubtful in (2, 3)
