"""One SO-101 following a hand: straight on the bus as LeRobot's follower does, or through the real tick."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from firmware_limits import writes
from robotd.body.so101 import JOINTS
from robotd.envelope.capsule import to_capsule
from robotd.envelope.ready import ready_grant
from sim.found import Found
from sim.harness.hand import START_DEG, Series, tips_m
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream
from sim.rig import Rig, Variation
from sim.servo import registers as reg

RATE_HZ, STEP_S = 30, 0.01
_SETTLING_S = 1.0
_EXACT = Found(exact=True, residual_deg=0.0)  # so that both are told the same true angles

Motion = Callable[[Series], Series]  # for each time, five joints in degrees and the jaw from 0 to 100


@dataclass(frozen=True)
class Run:
    """`angles` has a row for each of `times_s`: the five true joints in degrees, and the jaw's percent."""

    times_s: Series
    angles: Series
    frames: int = 0
    limited: Sequence[str] = ()  # the code of each frame that was


def _world(motion: Motion, variation: Variation | None) -> dict[str, Any]:
    start = dict(zip(JOINTS, motion(np.zeros(1))[0, :5].tolist(), strict=False))
    return {"start_joints_deg": start, "found": _EXACT, "variation": variation}


def _angles(rig: Rig) -> list[float]:
    angles = [math.degrees(rig.servo(name).shaft.angle_rad) for name in JOINTS]
    low, high = rig.joint("gripper").range_ticks
    return [*angles[:5], 100 * (rig.joint("gripper").ticks(angles[5]) - low) / (high - low)]


def _frames(motion: Motion, seconds: float, jitter_s: float) -> list[tuple[float, float, list[float]]]:
    """When each comes, when it was sent, and what it holds. One that another has overtaken is dropped."""
    sent_s, chance = np.arange(-_SETTLING_S, seconds, 1 / RATE_HZ), random.Random(0)
    kept: list[tuple[float, float, list[float]]] = []
    rows = zip(sent_s.tolist(), motion(np.maximum(sent_s, 0)).tolist(), strict=True)
    for frame in sorted((at_s + chance.uniform(0, jitter_s), at_s, row) for at_s, row in rows):
        if not kept or frame[1] > kept[-1][1]:
            kept.append(frame)
    return kept


def bare(motion: Motion, seconds: float, variation: Variation | None = None, jitter_s: float = 0.0) -> Run:
    """With the settings that LeRobot writes as it connects. Each goal is on the wire the moment it comes."""
    rig = Rig("so101", **_world(motion, variation))
    joints, (low, high) = rig.layout.joints, rig.joint("gripper").range_ticks

    def write(address: int, values: Sequence[float]) -> None:
        rows = {it.id: reg.encode(address, round(value)) for it, value in zip(joints, values, strict=True)}
        rig.buses["main"].exchange(writes.sync_write(address, rows))

    for address, value in ((reg.P_GAIN, 16), (reg.ACCELERATION_CAP, 254), (reg.ACCELERATION, 254)):
        write(address, [value] * 6)
    write(reg.TORQUE_LIMIT, [1000] * 5 + [500])
    times_s, angles = np.arange(0, seconds, STEP_S), []
    events = [(due_s, row) for due_s, _, row in _frames(motion, seconds, jitter_s)]
    for due_s, row in sorted(events + [(at_s, []) for at_s in times_s.tolist()]):
        rig.step(max(0.0, due_s + _SETTLING_S - rig.time_s))
        if row:
            ticks = [joint.ticks(angle) for joint, angle in zip(joints[:5], row, strict=False)]
            write(reg.GOAL, [*ticks, low + (high - low) * row[5] / 100])
        else:
            angles.append(_angles(rig))
    return Run(times_s, np.array(angles))


def governed(
    motion: Motion, seconds: float, variation: Variation | None = None, jitter_s: float = 0.0
) -> Run:
    """Under the ready grant `teleop`. A frame waits for the next tick, and for that tick's read."""
    robot = Lockstep("so101", ceiling=to_capsule(ready_grant("teleop")), **_world(motion, variation))
    robot.enable()
    zero_s, keys = robot.now_s + _SETTLING_S, [f"{name}.pos" for name in JOINTS]
    frames, times_s, angles, limited, count = _frames(motion, seconds, jitter_s), [], [], [], 0
    while (now_s := robot.now_s - zero_s) < seconds - 1e-6:
        if now_s > -1e-6:
            times_s.append(now_s)
            angles.append(_angles(robot.rig))
        due = [frame for frame in frames[:8] if frame[0] <= now_s + 1e-6]
        if not due:
            robot.step()
            continue
        del frames[: len(due)]
        _, sent_s, row = due[-1]
        limits = stream(robot, dict(zip(keys, row, strict=True)), age_s=now_s - sent_s).limits
        count += sent_s >= 0
        limited += list(limits.values())[:1] if sent_s >= 0 else []
    return Run(np.array(times_s), np.array(angles), count, limited)


def with_jaw(arm: Motion) -> Motion:
    return lambda times_s: np.column_stack([arm(times_s), np.full(len(times_s), 20.0)])


def opening(times_s: Series) -> Series:
    """The jaw is told at once, after 0.1 s, to go from shut to 80% open."""
    return np.array([[*START_DEG, 80.0 * (at_s > 0.1 - 1e-6)] for at_s in times_s])


def off_m(run: Run, motion: Motion, delay_s: float = 0.0) -> Series:
    """At each moment, the gripper's distance from where the hand was this long before."""
    wanted = tips_m(motion(run.times_s - delay_s)[:, :5])
    return np.asarray(np.linalg.norm(tips_m(run.angles[:, :5]) - wanted, axis=1))


def lag_s(run: Run, motion: Motion) -> float:
    """The delay of the hand that best matches the joints."""
    delays_s = np.arange(-0.05, 0.6, 0.002)
    errors = [np.mean((motion(run.times_s - it)[:, :5] - run.angles[:, :5]) ** 2) for it in delays_s]
    return float(delays_s[np.argmin(errors)])


def overshoot_deg(run: Run, motion: Motion) -> float:
    """The furthest that a joint went outside all that it had been told in the last 0.4 s."""
    told = np.array([motion(run.times_s - back_s)[:, :5] for back_s in np.arange(0, 0.41, 0.02)])
    angles = run.angles[:, :5]
    return float(np.maximum(angles - told.max(axis=0), told.min(axis=0) - angles).max())
