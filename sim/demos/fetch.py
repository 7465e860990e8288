"""Fetch a cup inside a grant, be refused outside it, and lose the control process on the way."""

import math
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from robotd.authority.keys import PUBLIC_NAME, load_public_key
from robotd.client import Client, Result
from robotd.trail import events as ev
from robotd.trail.reading import entries
from robotd.trail.verify import verify
from sim.demos import watch
from sim.demos.story import Story
from sim.harness.daemon import Daemon, running
from sim.harness.files import capsule
from sim.plant import Box
from sim.process import SimClient

_SKILLS = ("read_base", "move_arm", "grasp_arm", "set_gripper", "move_base")
_GRIP_N = 15
_BOWL_M = [[0.9, 1.2], [1.85, 2.15], [0.0, 0.3]]
_COUNTER, _TABLE = (2.0, 1.0, 0.0), (2.0, 2.0, math.pi / 2)
# In the left arm's frame, with the fingers level and the jaw opening sideways.
_RAISED, _BEFORE_CUP, _AT_CUP, _CARRYING = (
    (0.28, 0.07, 0.22),
    (0.355, 0.087, 0.15),
    (0.412, 0.1, 0.15),
    (0.33, 0.08, 0.24),
)
_PITCH_DEG, _ROLL_DEG = 0.0, -87.0


def play(story: Story, folder: Path) -> None:
    grant = capsule(
        _SKILLS, grip_n=_GRIP_N, keep_out=[{"name": "cat's bowl", "frame": "floor", "box_m": _BOWL_M}]
    )
    story.say(
        "robotd is starting on an XLeRobot made of emulated servos in a MuJoCo room. The caller holds a "
        f"grant: two arms in their boxes, a {_GRIP_N} N grip, a 4 by 3 m floor, and one keep-out. "
        '"checked" lines are measured in the simulator, not asked of robotd.'
    )
    world = {"boxes": [Box("bowl", _BOWL_M, solid=False)]}
    with (
        running(folder, world, ceiling=capsule(grip_n=25), local=grant) as daemon,
        Client(daemon.url) as robot,
    ):
        _pick_up(story, daemon.sim, robot)
        _carry(story, daemon.sim, robot)
        _be_refused(story, daemon.sim, robot)
        _lose_control(story, daemon, robot)
    _check_trail(story, daemon.state_dir)


def _reach(robot: Client, point: tuple[float, float, float]) -> Result:
    return robot.move_arm(*point, pitch=_PITCH_DEG, roll=_ROLL_DEG)


def _check_parked(story: Story, sim: SimClient, place: tuple[float, float, float]) -> None:
    base = sim.truth()["base"]
    off_m = math.dist((base["x"], base["y"]), place[:2])
    story.check(off_m < 0.03, f"the cart stands {off_m * 1000:.0f} mm from ({place[0]:g}, {place[1]:g}).")


def _pick_up(story: Story, sim: SimClient, robot: Client) -> None:
    story.step("Drive to the counter, raising the left arm on the way")
    drive = robot.job(robot.move_base(*_COUNTER, wait=False))
    _reach(robot, _RAISED).check()
    robot.set_gripper(64).check()
    story.expect(drive.wait(), "reached")
    _check_parked(story, sim, _COUNTER)

    story.step("Reach the cup")
    _reach(robot, _BEFORE_CUP).check()
    story.expect(_reach(robot, _AT_CUP), "reached")
    off_m = math.dist(sim.truth()["arms"]["left"]["gripper_m"], _AT_CUP)
    story.check(off_m < 0.01, f"the gripper is {off_m * 1000:.0f} mm from where it was sent.")

    story.step("Grip it with 99 N")
    grasp = story.expect(robot.grasp_arm(99), "reached")
    time.sleep(0.3)
    force_n = sim.truth()["arms"]["left"]["grip_force_n"]
    clamped = "force" in grasp.clamped and grasp.clamped["force"].applied == _GRIP_N
    story.check(
        clamped and 0.5 * _GRIP_N < force_n <= 1.2 * _GRIP_N,
        f"the fingers press the cup with {force_n:.1f} N.",
    )


def _carry(story: Story, sim: SimClient, robot: Client) -> None:
    story.step("Lift the cup")
    stood_m = sim.truth()["cup"]["position_m"][2]
    story.expect(_reach(robot, _CARRYING), "reached")
    cup = sim.truth()["cup"]
    lifted_m = cup["position_m"][2] - stood_m
    story.check(cup["held"] and lifted_m > 0.05, f"friction holds the cup {lifted_m * 100:.0f} cm up.")

    story.step("Back away, and carry it to the table at 2 m/s")
    robot.move_base(1.7, 1.0, reverse=True).check()
    drive, fastest_mps = watch.top_speed(sim, robot, robot.move_base(*_TABLE, speed=2, wait=False))
    story.expect(drive, "reached")
    allowed_mps = drive.clamped["speed"].applied if "speed" in drive.clamped else 0.0
    story.check(0 < fastest_mps <= 1.1 * allowed_mps, f"the base never passed {fastest_mps:.2f} m/s.")
    _check_parked(story, sim, _TABLE)


def _be_refused(story: Story, sim: SimClient, robot: Client) -> None:
    asks: list[tuple[str, Callable[[], Result], str]] = [
        ("Drive to a point outside the floor area", lambda: robot.move_base(4.3, 2.0), "grant.floor_area"),
        ("Reach a point outside the arm's box", lambda: robot.move_arm(0.3, 0.1, -0.05), "grant.workspace"),
        ("Drive to a legal point, through the keep-out", lambda: robot.move_base(0.3, 2.0), "grant.keep_out"),
        ("Turn the head, a skill that was not granted", lambda: robot.move_head(40, 0), "grant.skill"),
    ]
    for title, ask, code in asks:
        story.step(title)
        head_deg = sim.truth()["joints_deg"]["head_motor_1"]
        result, moved_m, wheel_speeds = watch.without_motion(sim, ask)
        story.expect(result, "denied", code)
        turned_deg = abs(sim.truth()["joints_deg"]["head_motor_1"] - head_deg)
        story.check(
            moved_m < 0.005 and not wheel_speeds and turned_deg < 0.5,
            f"{wheel_speeds} wheel speeds on the wire; nothing shifted over {moved_m * 1000:.1f} mm.",
        )


def _lose_control(story: Story, daemon: Daemon, robot: Client) -> None:
    story.step("Drive off, and kill the control process with SIGKILL")
    sim, control = daemon.sim, daemon.pids()["control"]
    drive = robot.job(robot.move_base(2.0, 1.0, reverse=True, wait=False))
    watch.await_speed(sim, 0.1)
    time.sleep(0.5)
    before, killed_s = sim.truth(), time.monotonic()
    os.kill(control, signal.SIGKILL)
    rest_s = watch.await_rest(sim) - killed_s
    story.expect(drive.wait(30), "killed")
    zero_s = min(at_s for at_s, _, speed in watch.wheel_writes(sim, killed_s) if not speed) - killed_s
    after = sim.truth()
    rolled_m = math.hypot(*(after["base"][axis] - before["base"][axis] for axis in "xy"))
    story.check(
        zero_s < 0.15 and rolled_m < 0.05,
        f"the guardian's stop was on the wire after {zero_s * 1000:.0f} ms. From "
        f"{before['base']['speed_mps']:.2f} m/s the wheels stopped in {rest_s * 1000:.0f} ms and "
        f"{rolled_m * 1000:.0f} mm.",
    )
    dropped_m = abs(before["cup"]["position_m"][2] - after["cup"]["position_m"][2])
    story.check(
        after["cup"]["held"] and dropped_m < 0.01,
        f"the cup is still held, with {after['arms']['left']['grip_force_n']:.1f} N, within "
        f"{dropped_m * 1000:.1f} mm of its height.",
    )

    story.step("Try to drive on")
    result, moved_m, wheel_speeds = watch.without_motion(sim, lambda: robot.move_base(*_TABLE))
    story.expect(result, "denied", "state.stopped")
    story.check(moved_m < 0.005 and not wheel_speeds, "the robot stays where it stopped.")


def _check_trail(story: Story, state_dir: Path) -> None:
    story.step("Check the trail, with only its files and the public key")
    verdict = verify(state_dir, load_public_key(state_dir / PUBLIC_NAME))
    faults = [finding.detail for finding in (*verdict.problems.first, *verdict.violations.first)]
    story.check(
        verdict.ok and not (verdict.unsigned or verdict.lost),
        "; ".join(faults)
        or f"{verdict.events} events are intact, {verdict.unsigned} of them unsigned and {verdict.lost} "
        f"lost. The referee finds all {verdict.actions} actions legal.",
    )
    events = [entry.event for entry in entries(state_dir)]
    ends = [event for event in events if isinstance(event, ev.Outcome)]
    stops = [it.code for it in events if isinstance(it, ev.StateChanged) and it.state == "stopped"]
    story.check(
        any(end.grip == "held" for end in ends)
        and (len(ends), ends[-1].outcome, stops[:1]) == (verdict.actions, "killed", ["control.died"]),
        "it holds the grip on the cup, how each action ended, and the death of control.",
    )
