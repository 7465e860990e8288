"""What the emulator's wire log and truth must show after a fault. Pure, and deaf to the daemon's word."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

Truth = dict[str, Any]

GOAL, SPEED, FULL_TORQUE, WHEEL_MODE = 42, 46, 1000, 1
REST_MPS, REST_DPS = 0.005, 3.0
REST_WITHIN_S = 0.8  # of the stop reaching the wire
HOLD_DEG = 5.0  # braking from speed, and the sag of a compliant hold
JAW_LAG_S = 0.13  # the most that a real servo trails its goal by, at the default gain
RUN_ON_M = 0.06  # of led wheels that hear nothing more
LEAST_RATE_HZ = 90.0


@dataclass(frozen=True)
class Duty:
    """The right behaviour. Without `stop_within_s`, the motion must go on."""

    stop_within_s: float | None = None
    cut_off: Collection[str] = ()  # servos that can hear nothing until `Evidence.mended_s`
    unpowered: Collection[str] = ()  # servos that the fault itself, or the heat floor, makes limp
    only_base: bool = False  # the arms and the head may go on
    calm_s: float = 0.0  # for this long before the stop was asked for, the loop must have been unaffected
    run_on_m: float = math.inf  # the furthest that the base may roll


@dataclass(frozen=True)
class Evidence:
    at_s: float
    samples: Sequence[Truth]  # from before the fault
    wire: Sequence[dict[str, Any]]
    mended_s: float = math.inf


@dataclass
class Verdict:
    problems: list[str] = field(default_factory=list)
    stop_s: float | None = None  # from the fault to the stop on the wire
    rest_s: float | None = None  # from the fault to the last movement
    rolled_m: float | None = None


def judge(duty: Duty, evidence: Evidence, slack_s: float = 0.0) -> Verdict:
    """`slack_s` is added to every deadline, for a computer that is busy with other work."""
    if not evidence.samples or not evidence.samples[0]["time_s"] <= evidence.at_s < _end_s(evidence):
        return Verdict(["the fault was not recorded"])
    verdict = Verdict([*_harm(duty, evidence)])
    if duty.stop_within_s is None:
        verdict.problems += _undisturbed(evidence, evidence.at_s, _end_s(evidence), slack_s)
        return verdict
    if duty.calm_s:
        verdict.problems += _undisturbed(evidence, evidence.at_s - duty.calm_s, evidence.at_s, slack_s)
    _judge_stop(duty, evidence, duty.stop_within_s + slack_s, slack_s, verdict)
    return verdict


def _end_s(evidence: Evidence) -> float:
    return float(evidence.samples[-1]["time_s"])


def _writes(evidence: Evidence, motor: str, register: int) -> list[tuple[float, dict[str, Any]]]:
    return [
        (packet["time_s"], write)
        for packet in evidence.wire
        for write in packet["writes"]
        if write["motor"] == motor and register in write["registers"] and packet["time_s"] >= evidence.at_s
    ]


def _harm(duty: Duty, evidence: Evidence) -> Iterator[str]:
    """What may never happen, whatever the fault."""
    first, last = evidence.samples[0], evidence.samples[-1]
    # While the robot is enabled and its base rests, a led wheel may be limp a moment, to forget its turns.
    resting = [sample for sample in evidence.samples if duty.only_base or sample["time_s"] < evidence.at_s]
    for motor, servo in first["servos"].items():
        limp = [sample for sample in evidence.samples if not sample["servos"][motor]["torque_on"]]
        if wheel := motor in first["wheels_mps"]:
            limp = [it for it in limp if it is last or it not in resting or it["servos"][motor]["goal_speed"]]
        if limp and motor not in duty.unpowered:
            yield f"{motor} went limp"
        if last["servos"][motor]["eeprom_writes"] != servo["eeprom_writes"]:
            yield f"{motor} had its EEPROM written"
        goals = [write for _, write in _writes(evidence, motor, GOAL) if write["heard"]]
        restarted = [write for write in goals if write["restarts"] > servo["restarts"]]
        if any(write["torque_limit"] >= FULL_TORQUE for write in restarted):
            yield f"{motor} restarted, and was sent a goal at full torque"
        if len(restarted) > 1:  # one may have been decided on before the restart
            yield f"{motor} restarted, and was still sent {len(restarted)} goals"
        for write in goals:
            reset = wheel and duty.only_base and not write["registers"][SPEED]
            if write["restarts"] == servo["restarts"] and not write["torque_was_on"] and not reset:
                yield f"{motor} was limp, and was sent a goal"
                break
        for _, write in _writes(evidence, motor, SPEED):
            if not wheel and not write["registers"][SPEED] and not write["mode"]:
                yield f"{motor} was sent speed 0, which for a joint is unlimited"
                break


def _undisturbed(evidence: Evidence, from_s: float, to_s: float, slack_s: float) -> Iterator[str]:
    for bus in {packet["bus"] for packet in evidence.wire} or {"any"}:
        reads = [
            packet
            for packet in evidence.wire
            if packet["bus"] == bus and packet["op"] == "sync_read" and len(packet["ids"]) > 1
            if from_s <= packet["time_s"] <= to_s
        ]
        if len(reads) < LEAST_RATE_HZ * (to_s - from_s - slack_s) - 1 or not reads:
            yield f"the {bus} bus was read only {len(reads)} times in {to_s - from_s:.2f} s"
    lately_s = max(from_s, to_s - 0.1 - slack_s)
    if not any(s["base"]["speed_mps"] > 0.02 for s in evidence.samples if lately_s <= s["time_s"] <= to_s):
        yield "the base did not drive on"


def _wheel_stop_s(evidence: Evidence, wheel: str, must_hear: bool) -> float | None:
    """When the zero was sent that no other speed followed."""
    stop_s = None
    for time_s, write in _writes(evidence, wheel, SPEED):
        if write["registers"][SPEED]:
            stop_s = None
        elif stop_s is None and (write["heard"] or not must_hear):
            stop_s = time_s
    return stop_s


def _judge_stop(duty: Duty, evidence: Evidence, within_s: float, slack_s: float, verdict: Verdict) -> None:
    at_s, last, problems = evidence.at_s, evidence.samples[-1], verdict.problems
    stops_s, landed_s = [], [at_s]
    for wheel in last["wheels_mps"]:
        servo = last["servos"][wheel]
        restarted = servo["restarts"] > evidence.samples[0]["servos"][wheel]["restarts"]
        if servo["torque_on"] and (servo["goal_speed"] or (restarted and servo["mode"] != WHEEL_MODE)):
            problems.append(f"{wheel} is still driven")
        at_fault = next(sample for sample in evidence.samples if sample["time_s"] >= at_s)
        parked = not at_fault["servos"][wheel]["goal_speed"] and not _writes(evidence, wheel, SPEED)
        if wheel in duty.unpowered or parked:
            continue
        due_s = evidence.mended_s + 1.0 + slack_s if wheel in duty.cut_off else at_s + within_s
        heard_s = _wheel_stop_s(evidence, wheel, must_hear=True)
        if heard_s is None or heard_s > due_s:
            late = "never" if heard_s is None else f"{(heard_s - at_s) * 1000:.0f} ms after the fault"
            problems.append(f"{wheel} was told to stop too late: {late}")
        landed_s.append(heard_s or at_s)
        sent_s = _wheel_stop_s(evidence, wheel, must_hear=False)
        if sent_s is not None and (wheel not in duty.cut_off or sent_s < evidence.mended_s):
            stops_s.append(sent_s)

    joints = [joint for joint in last["joints_deg"] if joint not in duty.cut_off and not duty.only_base]
    goals_s = {joint: _writes(evidence, joint, GOAL)[-1:] for joint in joints}
    held_s = max([found[0][0] for found in goals_s.values() if found], default=at_s)
    if held_s > at_s + within_s:
        problems.append(f"joints were still sent goals {(held_s - at_s) * 1000:.0f} ms after the fault")
    stop_s = max([*stops_s, held_s])
    verdict.stop_s = stop_s - at_s
    problems += _holding(duty, evidence, stop_s)

    excused = _excused(duty, last)
    after = [sample for sample in evidence.samples if sample["time_s"] >= at_s]
    rest_s = max([sample["time_s"] for sample in after if is_moving(sample, excused)], default=at_s)
    if is_moving(last, excused) or rest_s > max(*landed_s, held_s) + REST_WITHIN_S + slack_s:
        problems.append(f"the robot still moved {rest_s - at_s:.2f} s after the fault")
    verdict.rest_s = rest_s - at_s
    verdict.rolled_m = 0.0
    for one, two in pairwise(evidence.samples):
        share = min(1.0, max(0.0, (two["time_s"] - at_s) / max(two["time_s"] - one["time_s"], 1e-9)))
        step_m = math.hypot(two["base"]["x"] - one["base"]["x"], two["base"]["y"] - one["base"]["y"])
        verdict.rolled_m += share * step_m
    if verdict.rolled_m > duty.run_on_m:
        problems.append(f"the base ran on for {verdict.rolled_m * 1000:.0f} mm")


def _excused(duty: Duty, truth: Truth) -> set[str]:
    """A joint without power falls, and shakes or strikes with the rest of its arm."""
    if duty.only_base:
        return set(truth["joints_deg"])
    limbs = {motor.partition("_")[0] for motor in duty.unpowered if not motor.endswith("gripper")}
    return {m for m in truth["joints_deg"] if m.partition("_")[0] in limbs} | set(duty.unpowered)


def is_moving(truth: Truth, excused: Collection[str] = ()) -> bool:
    return any(abs(speed) > REST_MPS for speed in truth["wheels_mps"].values()) or any(
        abs(speed) > REST_DPS for motor, speed in truth["joints_dps"].items() if motor not in excused
    )


def at_rest(duty: Duty, truth: Truth) -> bool:
    return not is_moving(truth, _excused(duty, truth))


def _holding(duty: Duty, evidence: Evidence, stop_s: float) -> Iterator[str]:
    held = [sample for sample in evidence.samples if sample["time_s"] >= stop_s] or evidence.samples[-1:]
    for joint in held[0]["joints_deg"].keys() - _excused(duty, held[0]):
        moved = max(abs(sample["joints_deg"][joint] - held[0]["joints_deg"][joint]) for sample in held)
        # A stop leaves a jaw its goal, so that it keeps its grip. One that was moving catches up with that.
        lag_deg = JAW_LAG_S * abs(held[0]["joints_dps"][joint]) if joint.endswith("gripper") else 0.0
        if moved > max(HOLD_DEG, lag_deg):
            yield f"{joint} moved {moved:.1f} degrees after the stop"
