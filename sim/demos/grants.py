"""Lend the robot, hand on less, take it back while it drives, and let a person take over."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robotd.audit.reading import entries
from robotd.audit.verify import verify
from robotd.client import Client, NotAllowed
from robotd.envelope.route import BRAKING_MPS2
from robotd.trail import events as ev
from sim.demos import watch
from sim.demos.story import Broken, Story
from sim.harness.daemon import Daemon, running
from sim.harness.files import Capsule, capsule
from sim.process import SimClient

_WHEEL = "base_left_wheel"
_STEERING_TICKS = 15  # tick/s: more than steering trims a wheel by, and far less than one tick of braking
_WHEEL_STEP = 50  # tick/s: what wheel speeds are rounded to
_CRUISE_MPS, _TICK_S = 0.12, 0.01
_POINT = (0.25, 0.1, 0.15)
_FOLDED = {"shoulder_lift": -100.0, "elbow_flex": 90.0, "wrist_flex": -85.0}


def play(story: Story, folder: Path) -> None:
    story.say(
        "robotd is starting on a simulated XLeRobot with no local grant, so every caller needs a token. "
        '"checked" lines are measured in the simulator, not asked of robotd.'
    )
    with running(folder) as daemon:
        _lend_and_take_back(story, daemon)
        _spend_nothing(story, daemon)
        _take_over(story, daemon)
    story.step("Have the trail refereed")
    verdict = verify(daemon.state_dir)
    story.check(verdict.ok, f"{verdict.events} events are intact, and {verdict.actions} actions were legal.")


@contextmanager
def _holder(daemon: Daemon, subject: str, grant: Capsule | str, rank: str = "agent") -> Iterator[Client]:
    with Client(daemon.url, daemon.client.issue_token(subject, grant, 600, rank=rank).token) as client:
        yield client


def _lend_and_take_back(story: Story, daemon: Daemon) -> None:
    sim = daemon.sim
    story.step("Issue an agent the ready grant `household` for ten minutes, and let it reach and fold")
    issued = daemon.client.issue_token("agent", "household", 600)
    with Client(daemon.url, issued.token) as agent:
        story.expect(agent.move_arm(*_POINT), "reached")
        off_m = math.dist(sim.truth()["arms"]["left"]["gripper_m"], _POINT)
        story.check(off_m < 0.01, f"the gripper is {off_m * 1000:.0f} mm from where it was sent.")
        story.expect(agent.move_arm_joints(_FOLDED), "reached")  # an arm that sticks out slows the base
        story.step("The agent hands on a token that can only drive, at 0.1 m/s, and asks a day for it")
        narrow = agent.issue_token("courier", capsule(["move_base"], base_mps=0.1), 86400)
    story.note(
        "issued:", f"{narrow.id}, for {narrow.expires_in_s:.0f} s: no longer than its parent.", "green"
    )

    with Client(daemon.url, narrow.token) as courier:
        result, moved_m, _ = watch.without_motion(sim, lambda: courier.move_arm(0.3, 0.0, 0.25))
        story.expect(result, "denied", "grant.skill")
        story.check(moved_m < 0.005, f"nothing shifted over {moved_m * 1000:.1f} mm.")
        drive = story.expect(courier.move_base(3.5, 1.0, speed=1, wait=False), "accepted")
        watch.await_speed(sim, 0.09)
        time.sleep(0.5)
        before = sim.truth()["base"]
        story.check(before["speed_mps"] < 0.11, f"asked for 1 m/s, it drives at {before['speed_mps']:.2f}.")

        story.step("Revoke the agent's token while the courier drives")
        missed = _missed_replies(daemon)
        daemon.client.revoke_token(issued.id)
        watch.await_rest(sim)
        story.expect(daemon.client.job(drive).wait(30), "killed", "token.revoked")
        ticks = ticks_to_brake(sim, revoked_at(daemon.state_dir, narrow.id))
        rolled_m = sim.truth()["base"]["x"] - before["x"]
        story.check(
            ticks <= 2 + _missed_replies(daemon) - missed,
            f"braking was on the wire by tick {ticks}; the cart rolled {rolled_m * 1000:.0f} mm.",
        )
        try:
            courier.move_base(2.0, 1.0)
        except NotAllowed as error:
            story.note(f"{error.status} ({error.code}):", error.detail, "yellow")
        else:
            raise Broken("the courier's token outlived its parent.")


def _spend_nothing(story: Story, daemon: Daemon) -> None:
    story.step("Drive with a budget of no actions")
    with _holder(daemon, "pauper", capsule() | {"budget": {"max_commands": 0}}) as pauper:
        result, moved_m, speeds = watch.without_motion(daemon.sim, lambda: pauper.move_base(2.0, 1.0))
    story.expect(result, "killed", "budget.commands")
    story.check(
        moved_m < 0.005 and not speeds,
        f"{speeds} wheel speeds on the wire; nothing shifted over {moved_m * 1000:.1f} mm.",
    )


def _take_over(story: Story, daemon: Daemon) -> None:
    story.step("A planner drives forward, and a teleoperator takes the base and backs it up")
    sim, began_s, missed = daemon.sim, time.monotonic(), _missed_replies(daemon)
    with (
        _holder(daemon, "planner", "household") as planner,
        _holder(daemon, "joystick", capsule(), "teleoperator") as person,
    ):
        drive = planner.job(planner.move_base(3.5, 1.0, speed=_CRUISE_MPS, wait=False))
        watch.await_speed(sim, 0.9 * _CRUISE_MPS)
        taken_s, furthest_m = time.monotonic(), 0.0
        with person.lease("base"):
            while (x := sim.truth()["base"]["x"]) > furthest_m - 0.05 and time.monotonic() < taken_s + 20:
                furthest_m = max(furthest_m, x)
                person.set_base_velocity(-0.1).check()
                time.sleep(0.05)
            story.expect(drive.wait(30), "killed", "lease.displaced")
            story.expect(planner.move_base(3.5, 1.0), "denied", "limb.busy")
            person.stop_motion()
    story.check(x <= furthest_m - 0.05, f"the cart backed {(furthest_m - x) * 100:.0f} cm for the person.")
    speeds = [speed for _, speed in _speeds(sim, began_s)]
    worst = max(abs(new - old) for old, new in itertools.pairwise(speeds))
    ramp = max(map(abs, speeds)) / _CRUISE_MPS * BRAKING_MPS2 * _TICK_S
    missed = _missed_replies(daemon) - missed
    story.check(
        worst <= ramp * (1 + missed) + _WHEEL_STEP,
        f"no jerk: a wheel swung between {min(speeds)} and {max(speeds)} tick/s in steps of at most {worst}, "
        + (f"as in any braking with {missed} late replies." if missed else "as in any braking."),
    )


def _missed_replies(daemon: Daemon) -> int:
    """A tick without the wheels' readings writes no speed, and the next one brakes for both."""
    return int(daemon.client.state()["buses"]["right"]["missed_replies"])


def _speeds(sim: SimClient, since_s: float) -> list[tuple[float, int]]:
    return [(at_s, speed) for at_s, motor, speed in watch.wheel_writes(sim, since_s) if motor == _WHEEL]


def revoked_at(state_dir: Path, token_id: str) -> float:
    return next(
        entry.t
        for entry in entries(state_dir)
        if isinstance(event := entry.event, ev.TokenChanged)
        and (event.change, event.id.rpartition("#")[2]) == ("revoked", token_id)
    )


def ticks_to_brake(sim: SimClient, moment_s: float) -> float:
    """How many ticks began between a moment and the first slower speed for a cruising wheel."""
    speeds = _speeds(sim, moment_s - 10)
    cruising = [abs(speed) for at_s, speed in speeds if at_s < moment_s][-1]
    slower = [at_s for at_s, speed in speeds if at_s >= moment_s and abs(speed) < cruising - _STEERING_TICKS]
    if not slower:
        return math.inf
    return sum(
        (packet["bus"], packet["op"]) == ("right", "sync_read") and packet["time_s"] < slower[0]
        for packet in sim.wire_log(moment_s)
    )
