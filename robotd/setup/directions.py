"""Which way each motor turns, as the owner sees it, and how hard a gripper really grips."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from firmware_limits.floors import JAW_LEVER_M, TICKS_PER_DEGREE
from robotd.body.description import Description, Motor
from robotd.control.force import FRICTION_NM
from robotd.setup.jog import JOINT_EFFORT, PROBE_EFFORT, Jog
from robotd.setup.owner import Owner
from robotd.setup.report import Report

_NUDGE_TICKS = 160  # 14 degrees
_WHEEL_SPEED, _WHEEL_S = 700, 1.5
_GRIP_N, _N_PER_GRAM = 10.0, 0.00981
# The question, then what the model's positive and negative directions look like.
_ARM = (
    ("Did the whole arm turn to its own right, or left?", "right", "left"),
    ("Did the upper arm swing forward, or back?", "forward", "back"),
    ("Did the elbow bend further, or straighten?", "bend", "straighten"),
    ("With the forearm level, did the fingers tip down, or up?", "down", "up"),
    (
        "Seen from the wrist, looking along the fingers, which way did the hand turn?",
        "anticlockwise",
        "clockwise",
    ),
    ("Did the jaw open, or close?", "open", "close"),
)
_HEAD = (
    ("Did the head turn to its own left, or right?", "left", "right"),
    ("Did the head tilt down, or up?", "down", "up"),
)
_TWO_WHEELS = ("Did the top of that wheel go toward the robot's front, or its back?", "front", "back")
_OMNIWHEEL = (
    "Facing that wheel from outside the robot, which way did it turn?",
    "clockwise",
    "anticlockwise",
)
_OTHER = {"again": "show it again", "other": "something else moved, or nothing did"}


@dataclass
class Corrections:
    signs: dict[str, int] = field(default_factory=dict)
    drive_modes: dict[str, int] = field(default_factory=dict)
    wheel_ids: dict[Motor, Motor] = field(default_factory=dict)  # the wheel asked for, to the one that turned


def _wording(robot: Description, motor: Motor) -> tuple[str, str, str]:
    for arm in robot.arms.values():
        if motor.name in arm.motors:
            return _ARM[arm.motors.index(motor.name)]
    if robot.head and motor.name in robot.head.motors:
        return _HEAD[robot.head.motors.index(motor.name)]
    return _OMNIWHEEL if robot.base and robot.base.kind == "omni" else _TWO_WHEELS


def _ask(owner: Owner, robot: Description, motor: Motor) -> str:
    question, positive, negative = _wording(robot, motor)
    options = {positive: "", negative: ""} | _OTHER
    answer = owner.choose(f"direction.{motor.name}", f"{motor.name}: {question}", options)
    return {positive: "+", negative: "-"}.get(answer, answer)


def _judge(report: Report, motor: Motor, found: int, configured: int, correct: Callable[[], None]) -> None:
    if found == configured:
        report.add(f"direction.{motor.name}", "ok", f"{motor.name} turns the right way.")
    else:
        correct()
        report.add(f"direction.{motor.name}", "note", f"{motor.name} is mirrored, and is now corrected.")


def check_joint(jog: Jog, owner: Owner, report: Report, motor: Motor, fixes: Corrections) -> None:
    effort = PROBE_EFFORT if motor.role == "gripper" else JOINT_EFFORT
    answer = "again"
    while answer == "again":
        owner.say(f"\nWatch {motor.name}.")
        owner.pause()
        start = jog.look(motor).position
        went = jog.move(motor, jog.inward(motor, _NUDGE_TICKS), effort)
        if abs(went) >= _NUDGE_TICKS / 4:
            answer = _ask(owner, jog.config.description, motor)
        else:
            options = {"again": "try again: I have freed it", "other": "give up on this joint"}
            question = f"{motor.name} moved only {abs(went) / TICKS_PER_DEGREE:.0f} degrees. Is it blocked?"
            answer = owner.choose(f"blocked.{motor.name}", question, options)
        jog.move(motor, start, effort)
    if answer == "other":
        detail = f"{motor.name} did not move as asked. Check its horn, and that it has id {motor.id}."
        report.add(f"direction.{motor.name}", "fail", detail)
        return
    sign = 1 if (answer == "+") == (went > 0) else -1
    if motor.role == "gripper":
        configured = -1 if jog.config.calibration[motor.name].drive_mode else 1
        _judge(report, motor, sign, configured, lambda: fixes.drive_modes.update({motor.name: int(sign < 0)}))
    else:
        _judge(report, motor, sign, motor.sign, lambda: fixes.signs.update({motor.name: sign}))


def check_wheels(jog: Jog, owner: Owner, report: Report, fixes: Corrections) -> None:
    robot = jog.config.description
    places = {wheel.name.removeprefix("base_").removesuffix("_wheel"): wheel for wheel in jog.wheels}
    seen: dict[Motor, tuple[Motor, int]] = {}
    for wheel in jog.wheels:
        jog.energise(wheel)
        answer = "again"
        while answer == "again":
            owner.say("\nWatch the wheels.")
            owner.pause()
            went = jog.spin(wheel, _WHEEL_SPEED, _WHEEL_S)
            question = "Which wheel turned? Left and right are the robot's own."
            answer = owner.choose(f"wheel.{wheel.id}", question, dict.fromkeys(places, "") | _OTHER)
            if turned := places.get(answer):
                answer = _ask(owner, robot, turned)
        if turned and answer != "other" and went > 0:
            seen[wheel] = (turned, 1 if answer == "+" else -1)
        else:
            detail = f"The wheel with id {wheel.id} did not turn as asked. Check that it is free."
            report.add(f"direction.{wheel.name}", "fail", detail)
    _judge_wheels(report, seen, len(jog.wheels), fixes)


def _judge_wheels(
    report: Report, seen: Mapping[Motor, tuple[Motor, int]], count: int, fixes: Corrections
) -> None:
    if len({turned for turned, _ in seen.values()}) < count:
        if len(seen) == count:
            report.add(
                "wheel_ids", "fail", "The same wheel was named twice, so no wheel was corrected. Try again."
            )
        return
    fixes.wheel_ids = {asked: turned for asked, (turned, _) in seen.items() if asked != turned}
    if fixes.wheel_ids:
        report.add("wheel_ids", "note", "The wheels had each other's ids, and are given their own.")
    for turned, sign in seen.values():
        _judge(report, turned, sign, turned.sign, lambda: fixes.signs.update({turned.name: sign}))  # noqa: B023


def weigh_grip(jog: Jog, owner: Owner, report: Report, jaw: Motor, mirrored: bool) -> float | None:
    """How many times harder than estimated the gripper presses. None if that was not shown."""
    axis, code = jog.axes[jaw], f"grip_force.{jaw.name}"
    shut, wide = axis.allowed[::-1] if mirrored else axis.allowed
    force_n = min(_GRIP_N, jog.config.floors.max_grip_force_n)
    jog.move(jaw, round(shut + 0.6 * (wide - shut)), PROBE_EFFORT)
    owner.wait(
        f"scale.place.{jaw.name}",
        f"Zero the scale, and hold its edge between the fingertips of {jaw.name}, one on the pan and one "
        "underneath. Keep your own fingers clear: it will close.",
    )
    # The effort that the daemon gives a grasp of this force.
    effort = axis.variant.duty_for_torque(force_n * JAW_LEVER_M - FRICTION_NM / 2, axis.voltage_v)
    try:
        jog.move(jaw, shut, min(effort, PROBE_EFFORT))
        if abs(axis.position - shut) < 60:
            report.add(code, "warn", f"{jaw.name} closed on nothing, so its force was not measured.")
            return None
        jog.move(jaw, shut, effort)
        grams = owner.number(
            f"scale.grams.{jaw.name}", "How many grams does the scale show?", 50, 10000, None
        )
    except BaseException:
        jog.send(jaw, jog.gate.hold(axis, 0))  # a stop leaves a grip alone, and this one is only a trial
        raise
    jog.move(jaw, round(shut + 0.6 * (wide - shut)), PROBE_EFFORT)
    ratio = grams * _N_PER_GRAM / force_n
    detail = f"Asked for {force_n:g} N, {jaw.name} pressed with {grams * _N_PER_GRAM:.1f} N."
    report.add(code, "ok" if 0.8 <= ratio <= 1.1 else "note", detail)
    return ratio
