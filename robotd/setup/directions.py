"""Which way each motor turns, as the owner sees it.

One wrong key must change nothing. So an answer that differs from the config counts only when the next one,
about a move the other way, agrees with it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from firmware_limits.floors import TICKS_PER_DEGREE
from robotd.body.description import Description, Motor
from robotd.setup.jog import JOINT_EFFORT, PROBE_EFFORT, Jog
from robotd.setup.owner import Owner
from robotd.setup.report import Report

T = TypeVar("T")

_NUDGE_TICKS = 160  # 14 degrees
_WHEEL_SPEED, _WHEEL_S = 700, 1.5
_SHOWINGS = 4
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


def _confirmed(owner: Owner, configured: T, show: Callable[[bool], T | None]) -> T | None:
    """What two showings in a row say, the config counting as the first. `show` is told to go backward."""
    last = configured
    for showing in range(_SHOWINGS):
        if showing:
            owner.say("That differs from what was expected. Watch again: this time it goes the other way.")
        if (seen := show(showing % 2 == 1)) is None or seen == last:
            return seen
        last = seen
    owner.say("Those answers do not agree with each other.", "warn")
    return None


def _tell(report: Report, motor: Motor, mirrored: bool) -> None:
    if mirrored:
        report.add(f"direction.{motor.name}", "note", f"{motor.name} is mirrored, as two moves have shown.")
    else:
        report.add(f"direction.{motor.name}", "ok", f"{motor.name} turns the right way.")


def check_joint(jog: Jog, owner: Owner, report: Report, motor: Motor, fixes: Corrections) -> bool:
    """Returns whether its direction is now known."""
    gripper = motor.role == "gripper"
    effort = PROBE_EFFORT if gripper else JOINT_EFFORT
    start, away = jog.look(motor).position, jog.inward(motor, _NUDGE_TICKS)

    def show(backward: bool) -> int | None:
        here, there = (away, start) if backward else (start, away)
        while True:
            owner.say(f"\nWatch {motor.name}.")
            owner.pause()
            went = jog.move(motor, there, effort)
            if abs(went) >= _NUDGE_TICKS / 4:
                answer = _ask(owner, jog.config.description, motor)
            else:
                options = {"again": "try again: I have freed it", "other": "give up on this joint"}
                moved = f"{motor.name} moved only {abs(went) / TICKS_PER_DEGREE:.0f} degrees."
                answer = owner.choose(f"blocked.{motor.name}", f"{moved} Is it blocked?", options)
            if answer != "again":
                return None if answer == "other" else 1 if (answer == "+") == (went > 0) else -1
            jog.move(motor, here, effort)

    configured = (-1 if jog.config.calibration[motor.name].drive_mode else 1) if gripper else motor.sign
    sign = _confirmed(owner, configured, show)
    jog.move(motor, start, effort)
    if sign is None:
        detail = f"{motor.name} did not move as asked. Check its horn, and that it has id {motor.id}."
        report.add(f"direction.{motor.name}", "fail", detail)
        return False
    _tell(report, motor, sign != configured)
    if sign != configured and gripper:
        fixes.drive_modes[motor.name] = int(sign < 0)
    elif sign != configured:
        fixes.signs[motor.name] = sign
    return True


def _show_wheel(jog: Jog, owner: Owner, report: Report, wheel: Motor, speed: int) -> tuple[Motor, int] | None:
    """The wheel that this id turns, and its sign."""
    places = {each.name.removeprefix("base_").removesuffix("_wheel"): each for each in jog.wheels}
    answer = "again"
    while answer == "again":
        owner.say("\nWatch the wheels.")
        owner.pause()
        went = jog.spin(wheel, speed, _WHEEL_S)
        question = "Which wheel turned? Left and right are as you see them from behind the robot."
        answer = owner.choose(f"wheel.{wheel.id}", question, dict.fromkeys(places, "") | _OTHER)
        if turned := places.get(answer):
            answer = _ask(owner, jog.config.description, turned)
    if turned and answer != "other" and went * speed > 0:
        return turned, 1 if (answer == "+") == (went > 0) else -1
    detail = f"The wheel with id {wheel.id} did not turn as asked. Check that it is free."
    report.add(f"direction.{wheel.name}", "fail", detail)
    return None


def check_wheels(jog: Jog, owner: Owner, report: Report, fixes: Corrections) -> None:
    """All of them are corrected, or none."""
    for wheel in jog.wheels:
        jog.energise(wheel)

    def show(backward: bool) -> dict[Motor, tuple[Motor, int]] | None:
        seen = {}
        for wheel in jog.wheels[:: -1 if backward else 1]:
            if not (found := _show_wheel(jog, owner, report, wheel, _WHEEL_SPEED * (-1 if backward else 1))):
                return None
            seen[wheel] = found
        return seen

    seen = _confirmed(owner, {wheel: (wheel, wheel.sign) for wheel in jog.wheels}, show)
    if not seen or len({turned for turned, _ in seen.values()}) < len(jog.wheels):
        report.add(
            "wheel_ids", "fail", "The wheels were not all told apart, so none was corrected. Try again."
        )
        return
    fixes.wheel_ids = {asked: turned for asked, (turned, _) in seen.items() if asked != turned}
    if fixes.wheel_ids:
        report.add("wheel_ids", "note", "The wheels had each other's ids, and are given their own.")
    for turned, sign in seen.values():
        _tell(report, turned, sign != turned.sign)
        if sign != turned.sign:
            fixes.signs[turned.name] = sign
