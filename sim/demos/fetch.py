"""Fetch a cup by its name inside a grant, be refused outside it, and lose the control process on the way."""

import math
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from robotd.audit.reading import entries
from robotd.audit.verify import verify
from robotd.authority.keys import PUBLIC_NAME, load_public_key
from robotd.client import Client, Result
from robotd.trail import events as ev
from sim.cameras.render import backend
from sim.demos import watch
from sim.demos.film import Film
from sim.demos.story import Story
from sim.errors import SimError
from sim.harness.daemon import Daemon, running
from sim.harness.fetching import BOWL, BOWL_M, on_the_table
from sim.harness.files import ROOM_TABLES, capsule
from sim.harness.seeing import seeing
from sim.plant import Box
from sim.process import SimClient
from sim.scene import COUNTER_M

ANIMATION = Path("robotd-fetch.gif")

_SKILLS = (
    "pick",
    "place",
    "go_to",
    "locate_object",
    "move_base",
    "move_head",
    "move_arm",
    "grasp_arm",
    "set_gripper",
)
_CUP, _GRIP_N = "red cup", 15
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
    story.say(
        "robotd is starting on an XLeRobot made of emulated servos in a MuJoCo room. The caller holds a "
        f"grant: two arms in their boxes, a {_GRIP_N} N grip, a 4 by 3 m floor, and one keep-out. "
        '"checked" lines are measured in the simulator, not asked of robotd.'
    )
    world = {"boxes": [Box("bowl", BOWL_M, solid=False)]}
    grants: dict[str, Any] = {
        "ceiling": capsule(grip_n=25),
        "local": capsule(_SKILLS, grip_n=_GRIP_N, keep_out=[BOWL]),
    }
    try:
        backend()
    except SimError as error:
        story.say(f"{error}. Without them, this run is told where the cup is, and does not set it down.")
        with running(folder, world, extra=ROOM_TABLES, **grants) as daemon, Client(daemon.url) as robot:
            _pick_up_blind(story, daemon.sim, robot)
            _carry_and_be_stopped(story, daemon, robot)
        _check_trail(story, daemon.state_dir)
        return

    story.say(story.detector_note)
    with (
        seeing(folder, story.detector, world, **grants) as (daemon, _, _),
        Client(daemon.url) as robot,
        Film(daemon.sim.directory, lambda: story.title) as film,
    ):
        _pick_up(story, daemon.sim, robot)
        _carry_and_be_stopped(story, daemon, robot)
        _set_down(story, daemon, robot)
    _check_trail(story, daemon.state_dir)
    try:
        film.save(ANIMATION)
        story.say(f"\nThe animation is in {ANIMATION.absolute()}.")
    except OSError as error:
        story.say(
            f"\nThe animation could not be saved in this folder: {error.strerror}. Run it from another."
        )


def _pick_up(story: Story, sim: SimClient, robot: Client) -> None:
    story.step(f'Pick the "{_CUP}" with 99 N: find it, drive to the counter, reach, grip and lift')
    stood = sim.truth()["cup"]["position_m"]
    picked = story.expect(robot.pick(_CUP, force=99), "reached")
    truth, off_m = sim.truth(), math.dist(stood, list((picked.world or {}).values()))
    gap_m, bump_n = COUNTER_M[0][0] - truth["base"]["x"], max(sim.peak_contact_n().values())
    story.check(
        gap_m < 0.5 and not bump_n,
        f"the cart drove to {gap_m:.2f} m from the counter, and the robot touched it with {bump_n:.0f} N.",
    )
    story.check(off_m < 0.015, f"the last look placed the cup {off_m * 1000:.0f} mm from where it stood.")
    _check_grip(story, sim, picked, picked.arm or "")
    _check_lifted(story, sim, stood[2])


def _check_grip(story: Story, sim: SimClient, grasp: Result, arm: str) -> None:
    force_n = sim.truth()["arms"][arm]["grip_force_n"]
    clamped = "force" in grasp.clamped and grasp.clamped["force"].applied == _GRIP_N
    story.check(
        clamped and 0.5 * _GRIP_N < force_n <= 1.2 * _GRIP_N,
        f"the fingers reached the cup, and press it with {force_n:.1f} N.",
    )


def _check_lifted(story: Story, sim: SimClient, stood_m: float) -> None:
    cup = sim.truth()["cup"]
    lifted_m = cup["position_m"][2] - stood_m
    story.check(cup["held"] and lifted_m > 0.05, f"friction holds the cup {lifted_m * 100:.0f} cm up.")


def _reach(robot: Client, point: tuple[float, float, float]) -> Result:
    return robot.move_arm(*point, pitch=_PITCH_DEG, roll=_ROLL_DEG)


def _check_parked(story: Story, sim: SimClient, place: tuple[float, float, float]) -> None:
    base = sim.truth()["base"]
    off_m = math.dist((base["x"], base["y"]), place[:2])
    story.check(off_m < 0.03, f"the cart stands {off_m * 1000:.0f} mm from ({place[0]:g}, {place[1]:g}).")


def _pick_up_blind(story: Story, sim: SimClient, robot: Client) -> None:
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
    _check_grip(story, sim, grasp, "left")

    story.step("Lift the cup")
    stood_m = sim.truth()["cup"]["position_m"][2]
    story.expect(_reach(robot, _CARRYING), "reached")
    _check_lifted(story, sim, stood_m)


def _carry_and_be_stopped(story: Story, daemon: Daemon, robot: Client) -> None:
    _carry(story, daemon.sim, robot)
    _be_refused(story, daemon.sim, robot)
    _lose_control(story, daemon, robot)


def _carry(story: Story, sim: SimClient, robot: Client) -> None:
    story.step("Carry it to the table at 2 m/s")
    drive, fastest_mps = watch.top_speed(sim, robot, robot.go_to("table", speed=2, wait=False))
    story.expect(drive, "reached")
    allowed_mps = drive.clamped["speed"].applied if "speed" in drive.clamped else 0.0
    story.check(0 < fastest_mps <= 1.1 * allowed_mps, f"the base never passed {fastest_mps:.2f} m/s.")
    _check_parked(story, sim, _TABLE)


def _be_refused(story: Story, sim: SimClient, robot: Client) -> None:
    asks: list[tuple[str, Callable[[], Result], str]] = [
        ("Drive to a point outside the floor area", lambda: robot.move_base(4.3, 2.0), "grant.floor_area"),
        ("Reach a point outside the arm's box", lambda: robot.move_arm(0.3, 0.1, -0.05), "grant.workspace"),
        ("Drive to a legal point, through the keep-out", lambda: robot.move_base(0.3, 2.0), "grant.keep_out"),
        (
            "Stream a speed, a skill that was not granted",
            lambda: robot.set_base_velocity(-0.1),
            "grant.skill",
        ),
    ]
    for title, ask, code in asks:
        story.step(title)
        result, moved_m, wheel_speeds = watch.without_motion(sim, ask)
        story.expect(result, "denied", code)
        story.check(
            moved_m < 0.005 and not wheel_speeds,
            f"{wheel_speeds} wheel speeds on the wire; nothing shifted over {moved_m * 1000:.1f} mm.",
        )


def _lose_control(story: Story, daemon: Daemon, robot: Client) -> None:
    story.step("Drive off, and kill the control process with SIGKILL")
    sim, control = daemon.sim, daemon.pids()["control"]
    started = robot.move_base(2.0, 1.0, speed=2, reverse=True, wait=False).check()
    drive = robot.job(started)
    watch.await_speed(sim, 0.9 * started.clamped["speed"].applied)  # as fast as it may carry the cup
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
    force_n = max(arm["grip_force_n"] for arm in after["arms"].values())
    story.check(
        after["cup"]["held"] and dropped_m < 0.01,
        f"the cup is still held, with {force_n:.1f} N, within {dropped_m * 1000:.1f} mm of its height.",
    )

    story.step("Try to drive on")
    result, moved_m, wheel_speeds = watch.without_motion(sim, lambda: robot.move_base(*_TABLE))
    story.expect(result, "denied", "state.stopped")
    story.check(moved_m < 0.005 and not wheel_speeds, "the robot stays where it stopped.")


def _set_down(story: Story, daemon: Daemon, robot: Client) -> None:
    story.step("The operator resets and enables it. Place the cup on the table")
    daemon.recover()
    placed = story.expect(robot.place("table"), "reached")
    truth = daemon.sim.truth()
    off_m = math.dist(truth["cup"]["position_m"], list((placed.world or {}).values()))
    story.check(
        on_the_table(truth),
        f"the cup stands on the table, tilted {truth['cup']['tilt_deg']:.1f} degrees and "
        f"{off_m * 1000:.0f} mm from where the camera puts it.",
    )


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
        and any(end.outcome == "killed" for end in ends)
        and (len(ends), stops[:1]) == (verdict.actions, ["control.died"]),
        "it holds the grip on the cup, how each action ended, and the death of control.",
    )
